"""Reading predictors and records; writing rasters."""
