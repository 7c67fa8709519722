"""From raw records and layers to what a model learns from."""
