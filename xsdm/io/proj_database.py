"""Shows the PROJ within rasterio's wheel where its database is, for every use of it.

rasterio tells only GDAL. For a GeoTIFF in units other than metres or feet, libgeotiff asks PROJ
directly for the unit's name, and prints "Cannot find proj.db" at each opening. The CRS is right all
the same. ``PROJ_DATA`` would cure it too, but would reach child processes that have another PROJ.
"""

import ctypes
import os
from contextlib import suppress

import rasterio._env


def show_proj_its_database() -> None:
    """Does nothing for other builds, which know the place."""
    with suppress(OSError, AttributeError):
        if folder := rasterio._env.PROJDataFinder().search_wheel():
            linked = ctypes.CDLL(rasterio._env.__file__)
            paths = (ctypes.c_char_p * 1)(os.fsencode(folder))
            # With no context, it sets the default one, of which each new context is a copy.
            linked.internal_proj_context_set_search_paths(None, len(paths), paths)
