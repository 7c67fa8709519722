"""The colours that each kind of map takes."""

from typing import Any

import matplotlib as mpl
import numpy as np
import xarray as xr
from matplotlib.colors import BoundaryNorm, ListedColormap, Normalize, PowerNorm

from xsdm.arrays import Array
from xsdm.common.schema import class_labels
from xsdm.report.style import BLUE, GREEN, GREY, ORANGE, PALETTE, YELLOW

_FIXED_CLASSES = {
    "presence": [GREY, GREEN],
    "range_change": [GREY, ORANGE, "#555555", BLUE, YELLOW],
    "habitat": [GREY, ORANGE, GREEN],
    "applicable": [ORANGE, BLUE],
}
"""These keep their colours, whichever of them occur."""
_TWO_CLASSES = {
    "presence": {0: "unsuitable", 1: "suitable"},
    "applicable": {0: "not applicable", 1: "applicable"},
}
_NEUTRAL_CLASSES = ("none", "suitable")
DIVERGING = ("mess", "shapley", "abundance_change")
_TOP = 0.995  # A few extreme cells must not take the whole scale.
_SKEWED = 8  # Times the median, from which the scale follows the square root.


def classes_of(layer: xr.DataArray) -> dict[float, str] | None:
    if "flag_meanings" in layer.attrs:
        labels = class_labels(layer.attrs)
        held = np.unique(layer.values[np.isfinite(layer.values)]).tolist()
        always = range({"range_change": 4, "habitat": 3}.get(str(layer.name), 0))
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
        return {"cmap": "RdBu", "norm": Normalize(-100, 100)}
    known = layer.values[np.isfinite(layer.values)]
    if layer.name == "suitability" or not known.size:
        return {"cmap": "viridis", "norm": Normalize(0, 1)}
    if layer.name in DIVERGING:
        reach = _top(np.abs(known))
        return {"cmap": "RdBu", "norm": Normalize(-reach, reach)}
    if layer.name == "abundance" and known.min() >= 0:
        top = _top(known)
        is_skewed = top > _SKEWED * np.median(known)
        return {"cmap": "viridis", "norm": PowerNorm(0.5 if is_skewed else 1, 0, top)}
    if layer.name in ("width", "dissimilarity"):
        return {"cmap": "viridis", "norm": Normalize(0, _top(known))}
    return {"cmap": "viridis", "norm": Normalize(known.min(), known.max())}


def _top(values: Array) -> float:
    return float(np.quantile(values, _TOP) or values.max() or 1)


def _class_colours(name: str, labels: list[str]) -> list[str] | Array:
    if len(labels) <= len(_FIXED_CLASSES.get(name, ())):
        return _FIXED_CLASSES[name][: len(labels)]
    neutral = [GREY] if name == "limiting_factor" and labels[-1] in _NEUTRAL_CLASSES else []
    count = len(labels) - len(neutral)
    if count > len(PALETTE):
        return np.asarray(mpl.colormaps["cividis"](np.linspace(0, 1, len(labels))))
    return [*PALETTE[:count], *neutral]
