"""Resampling by the rules of GDAL's warper, in pieces that do not depend on the chunks."""
