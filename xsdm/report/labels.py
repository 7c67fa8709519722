"""The words for a model's predictors and for what it predicts."""

from collections.abc import Hashable

from xsdm.arrays import Array
from xsdm.common.names import standard_name
from xsdm.fitting.model import Model
from xsdm.prepare.bioclim import LONG_NAMES
from xsdm.report.style import with_unit


def predictor_label(model: Model, name: Hashable) -> str:
    unit = model.provenance.get("units", {}).get(name)
    standard = standard_name(name)
    if standard in LONG_NAMES:
        return with_unit(f"{standard}: {LONG_NAMES[standard].lower()}", unit)
    return with_unit(name, unit)


def class_names(model: Model, name: Hashable, values: Array) -> list[str]:
    labels = dict(model.provenance.get("classes", {}).get(name, []))
    return [
        value if isinstance(value, str) else labels.get(value, f"{value:g}").replace("_", " ")
        for value in values
    ]


def effort_unit(model: Model) -> str:
    """What a count is counted per."""
    return f"unit of {model.provenance['effort']}" if "effort" in model.provenance else "site"


def quantity(model: Model) -> str:
    """What its predictions are, as it reads within a sentence."""
    if model.training.family.is_count:
        return f"count per {effort_unit(model)}"
    return "probability of presence" if model.provenance.get("probabilities") else "suitability"


def has_place_set_aside(model: Model) -> bool:
    """Whether it is the ``potential`` of a spatial model."""
    return model.place is None and model.provenance["model"].startswith("Spatial(")


def map_label(model: Model) -> str:
    if model.place is not None:
        return sentence(f"{quantity(model)}, given the place")
    return sentence(("potential " if has_place_set_aside(model) else "") + quantity(model))


def sentence(text: object) -> str:
    """With a capital first, and the rest as it is."""
    words = str(text)
    return words[:1].upper() + words[1:]


def share(percent: float) -> str:
    """Never 0%, which a sample of cells cannot show."""
    return "less than 1%" if percent < 1 else f"{percent:.0f}%"


def rounded(number: float) -> str:
    """To three figures, and never as a power of ten."""
    short = float(f"{number:.3g}")
    if abs(short) >= 100 or not short:
        return f"{short:,.0f}"
    return f"{short:.12f}".rstrip("0").rstrip(".")
