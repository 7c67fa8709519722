"""Models on rasters: suitability, novelty, areas and change."""
