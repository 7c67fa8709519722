"""Records in the formats of a GIS."""

import json
from pathlib import Path

import geopandas as gpd
import pandas as pd

from xsdm.common.messages import listing, refusal

SUFFIXES = (".gpkg", ".shp", ".geojson", ".json", ".fgb", ".kml", ".gml")


def read_vector(source: str | bytes, suffix: str, layer: str | None) -> pd.DataFrame:
    """The one layer of a file, given its path or its content; a plain table if it has no shapes."""
    from pyogrio.errors import DataLayerError, DataSourceError

    try:
        layers = gpd.list_layers(source).dropna()["name"]
        if layer is None and len(layers) > 1:
            raise refusal(
                f"It has the layers {listing(layers)}.",
                python="Choose one with layer=....",
                command_line="Choose one with --layer.",
            )
        frame = gpd.read_file(source, layer=layer or next(iter(layers), None))
    except (DataSourceError, DataLayerError) as error:
        raise ValueError(str(error)) from error
    if suffix in (".geojson", ".json"):
        content = source if isinstance(source, bytes) else Path(source).read_bytes()
        _check_all_features_read(content, len(frame))
    return frame


def single_points(frame: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """A row for each point of a multi-point. Rows without any stay, with no geometry."""
    frame = frame.reset_index(drop=True)
    frame.loc[frame.geometry.is_empty, frame.geometry.name] = None
    if not (frame.geom_type == "MultiPoint").any():
        return frame
    return pd.concat([frame.explode(), frame[frame.geometry.isna()]]).sort_index(kind="stable")


def _check_all_features_read(content: bytes, read: int) -> None:
    """GDAL passes over a feature that it does not recognise, without a word."""
    text = content.decode("utf-8-sig", "replace").lstrip("\x1e \t\r\n")
    # Only the first value, since a sequence of features has one on each line.
    document, _ = json.JSONDecoder(strict=False).raw_decode(text)
    features = document.get("features") if isinstance(document, dict) else None
    if not isinstance(features, list) or len(features) <= read:
        return
    odd = [
        number
        for number, feature in enumerate(features, 1)
        if not isinstance(feature, dict) or feature.get("type") != "Feature"
    ]
    raise ValueError(
        f"Only {read:,} of its {len(features):,} features can be read. Each needs "
        f'"type": "Feature"; check feature {listing(odd, 5)}.'
    )
