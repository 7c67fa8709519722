"""The geometry of rasters, the blockwise path over them, and points on them."""
