"""Which of a classifier's two labels means presence."""

from collections.abc import Sequence

import numpy as np

from xsdm.arrays import Array
from xsdm.common.messages import listing
from xsdm.sites.response import Mark, mark_of


def presence_column(classes: Sequence[str | float | Array] | Array) -> int:
    """The position of presence among the labels, which is its column in ``predict_proba``."""
    if len(classes) != 2 or np.ndim(classes[0]):
        raise ValueError("The estimator must be a classifier of two classes: presence and not.")
    for column in 1, 0:
        if means_presence(classes[column], classes[1 - column]):
            return column
    raise ValueError(
        f"Cannot tell which of the estimator's classes, {listing(classes)}, means presence. Fit it "
        "with 1 at presences and 0 elsewhere."
    )


def means_presence(label: object, other: object) -> bool:
    """Whether, of two labels, the first is the one for presence."""
    try:
        return float(str(label)) > 0 >= float(str(other))
    except ValueError:
        marks = mark_of(label), mark_of(other)
    zeros = (Mark.ABSENT, Mark.BACKGROUND)
    if marks[0] in zeros or marks[1] == Mark.PRESENT:
        return False
    # One letter says little without its counterpart: "a" may just come before "b".
    is_one_word = max(len(str(label)), len(str(other))) > 1
    found = marks[0] == Mark.PRESENT, marks[1] in zeros
    return any(found) if is_one_word else all(found)
