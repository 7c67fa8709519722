"""The one table of sites that every model learns from, and how it is put together."""
