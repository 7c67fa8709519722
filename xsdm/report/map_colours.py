"""The colours that each kind of map takes."""

from typing import Any

import matplotlib as mpl
import numpy as np
import xarray as xr
from matplotlib.colors import (
    BoundaryNorm,
    LinearSegmentedColormap,
    ListedColormap,
    Normalize,
    PowerNorm,
)

from xsdm.arrays import Array
from xsdm.common.schema import class_labels
from xsdm.report.style import (
    BLUE,
    GREEN,
    GREY,
    MUTED,
    ORANGE,
    PALETTE,
    PURPLE,
    SKY,
    VERMILION,
    YELLOW,
)

_ramp = LinearSegmentedColormap.from_list
# None holds white, which is kept for no data. Each side darkens steadily, and so prints in grey.
RISING = _ramp("xsdm_rising", [GREY, "#A9DB8A", "#4FBC76", "#21918C", "#3B528B", "#440154"])
_BOTH_WAYS = _ramp("xsdm_both_ways", ["#7F2704", "#E6802B", GREY, "#4A9BCF", "#08306B"])
_SIMILARITY = _ramp(
    "xsdm_similarity", [(0, "#5A0F02"), (0.5, "#E8701A"), (0.5, "#D3E3F0"), (1, "#08407F")]
)
_STABLE = "#555555"
_FIXED_CLASSES = {
    "presence": [GREY, GREEN],
    "range_change": [GREY, ORANGE, _STABLE, BLUE, YELLOW],
    "agreement": [
        "#BF4A00",
        ORANGE,
        "#F8D9A0",
        _STABLE,
        "#A6D4F7",
        "#4A9FE0",
        "#0050C8",
        GREY,
        YELLOW,
    ],
    "habitat": [GREY, ORANGE, GREEN],
    "applicable": [ORANGE, BLUE],
}
"""These keep their colours, whichever of them occur."""
_TWO_CLASSES = {
    "presence": {0: "unsuitable", 1: "suitable"},
    "applicable": {0: "not applicable", 1: "applicable"},
}
_LIMITS = ORANGE, BLUE, YELLOW, PURPLE, SKY, VERMILION, _STABLE
_UNLIMITED = ("none", "suitable")
_SHARES = ("share", "loss", "stable", "gain", "unknown")
_DIVERGING = ("shapley", "abundance_change", "richness_change")
_AMOUNTS = ("abundance", "richness", "weighted_richness")
_TOP = 0.995  # A few extreme cells must not take the whole scale.
_SKEWED = 8  # Times the median, from which the scale follows the square root.


def classes_of(layer: xr.DataArray) -> dict[float, str] | None:
    if "flag_meanings" in layer.attrs:
        labels = class_labels(layer.attrs)
        held = np.unique(layer.values[np.isfinite(layer.values)]).tolist()
        always = range({"range_change": 4, "habitat": 3, "agreement": 8}.get(str(layer.name), 0))
        shown = sorted({*held, *always})
        if "class_names" in layer.attrs:  # A user's own, whose underscores are not spaces.
            return {value: layer.attrs["class_names"][int(value)] for value in shown}
        return {value: labels.get(value, f"{value:g}").replace("_", " ") for value in shown}
    if layer.name in _TWO_CLASSES:
        return {float(value): text for value, text in _TWO_CLASSES[str(layer.name)].items()}
    if layer.attrs.get("categorical") or layer.dtype == bool:
        values = np.unique(layer.values.astype(float))
        return {value: f"{value:g}" for value in values[np.isfinite(values)]}
    return None


def colouring_of(layer: xr.DataArray, classes: dict[float, str] | None) -> dict[str, Any]:
    """Keywords of ``imshow``."""
    if classes:
        edges = [value - 1e-6 for value in classes] + [max(classes) + 1]
        cmap = ListedColormap(_class_colours(str(layer.name), list(classes.values())))
        return {"cmap": cmap, "norm": BoundaryNorm(edges, len(classes))}
    if layer.name == "mess":
        return {"cmap": _SIMILARITY, "norm": Normalize(-100, 100)}
    known = layer.values[np.isfinite(layer.values)]
    is_share = layer.name in _SHARES and ((known >= 0) & (known <= 1)).all()
    if layer.name == "suitability" or is_share or not known.size:
        return {"cmap": RISING, "norm": Normalize(0, 1)}
    # The few richest cells are what a map of richness is for.
    kept = 1.0 if layer.name in ("richness", "richness_change") else _TOP
    if layer.name in _DIVERGING:
        reach = _top(np.abs(known), kept)
        return {"cmap": _BOTH_WAYS, "norm": Normalize(-reach, reach)}
    if layer.name in _AMOUNTS and known.min() >= 0:
        top = _top(known, kept)
        is_skewed = top > _SKEWED * np.median(known) and layer.name != "richness"
        return {"cmap": RISING, "norm": PowerNorm(0.5 if is_skewed else 1, 0, top)}
    if layer.name in ("width", "dissimilarity"):
        return {"cmap": "viridis", "norm": Normalize(0, _top(known))}
    return {"cmap": "viridis", "norm": Normalize(known.min(), known.max())}


def _top(values: Array, kept: float = _TOP) -> float:
    return float(np.quantile(values, kept) or values.max() or 1)


def _class_colours(name: str, labels: list[str]) -> list[str] | Array:
    if len(labels) <= len(_FIXED_CLASSES.get(name, ())):
        return _FIXED_CLASSES[name][: len(labels)]
    count = len(labels)
    if name == "limiting_factor" and labels[-1] in _UNLIMITED and count <= len(_LIMITS) + 1:
        return [*_LIMITS[: count - 1], GREEN]  # As habitat is on every map.
    if count > len(MUTED):
        return np.asarray(mpl.colormaps["cividis"](np.linspace(0, 1, count)))
    return list((PALETTE if count <= len(PALETTE) else MUTED)[:count])
