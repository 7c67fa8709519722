"""Which of a classifier's two labels means presence."""

import re
from collections.abc import Sequence

import numpy as np

from xsdm.common.messages import listing
from xsdm.scorers.base import Array

_PRESENCE = re.compile(
    r"presences?|present|pres|occurrences?|occ|occupied|detected|detection|observed|seen|found"
    r"|suitable|yes|true|positive"
)
_ABSENCE = re.compile(
    rf"(pseudo)?(absences?|absent|abs)|background|bg|no|false|negative|(no|not|non|un)"
    rf"({_PRESENCE.pattern})"
)
_LETTERS = {("a", "p"), ("n", "y"), ("f", "t")}  # Absence, then presence.


def presence_column(classes: Sequence[str | float | Array] | Array) -> int:
    """The position of presence among the labels, which is its column in ``predict_proba``."""
    if len(classes) != 2 or np.ndim(classes[0]):
        raise ValueError("The estimator must be a classifier of two classes: presence and not.")
    for column in 1, 0:
        if _means_presence(str(classes[column]).lower(), str(classes[1 - column]).lower()):
            return column
    raise ValueError(
        f"Cannot tell which of the estimator's classes, {listing(classes)}, means presence. Fit it "
        "with 1 at presences and 0 elsewhere."
    )


def _means_presence(label: str, other: str) -> bool:
    try:
        return float(label) > 0 >= float(other)
    except ValueError:
        label, other = (re.sub(r"[\W_]", "", text) for text in (label, other))
    if _ABSENCE.fullmatch(label) or _PRESENCE.fullmatch(other):
        return False
    return bool(
        _PRESENCE.fullmatch(label) or _ABSENCE.fullmatch(other) or (other, label) in _LETTERS
    )
