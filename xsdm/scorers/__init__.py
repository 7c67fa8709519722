"""Lowered models: trees of plain arrays, and the Numba kernels that evaluate them."""
