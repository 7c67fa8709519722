"""The map of limiting factors, with few enough classes to tell apart."""

import numpy as np
import xarray as xr

from xsdm.fitting.model import Model
from xsdm.project.explanations import limiting_factor
from xsdm.project.predict import predict

_MOST_NAMED = 7  # As many as there are colours.


def limiting_map(model: Model, cells: xr.Dataset, *, check_units: bool = True) -> xr.DataArray:
    """The commonest first, and the rarest as one class. Habitat, if there is any, is the last."""
    names = [str(name) for name in model.predictors]
    found = limiting_factor(cells, model, check_units=check_units)
    codes = found.values.copy()
    labels = [*names, "none", "suitable"]
    if not model.training.family.is_count:
        is_habitat = predict(cells, model, check_units=False) >= np.float32(model.threshold)
        codes[is_habitat.values] = len(names) + 1
    is_known = ~np.isnan(codes)
    counts = np.bincount(codes[is_known].astype(int), minlength=len(labels))
    ranked = [k for k in np.argsort(-counts[:-2], kind="stable") if counts[k]]
    is_count = model.training.family.is_count
    # Where habitat is the last class, the few poor cells that nothing limits are "other".
    has_others = len(ranked) > _MOST_NAMED or (not is_count and counts[-2] > 0)
    named = ranked[: _MOST_NAMED - has_others]
    last = len(names) if is_count else len(names) + 1
    shown = [*(labels[k] for k in named), "other", labels[last]]
    numbers = np.full(len(labels), len(named))
    numbers[named] = range(len(named))
    numbers[last] = len(shown) - 1
    codes[is_known] = numbers[codes[is_known].astype(int)]
    return found.copy(data=codes).assign_attrs(
        long_name="Limited by",
        flag_values=list(range(len(shown))),
        flag_meanings=" ".join("_".join(label.split()) for label in shown),
        class_names=shown,
    )
