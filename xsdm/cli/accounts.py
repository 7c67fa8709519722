"""Every row that a run left out, with its reason."""

from collections.abc import Hashable, Mapping

import pandas as pd

from xsdm.cli.inputs import Cleaned
from xsdm.common.messages import listing
from xsdm.fitting.model import Model

_REASONS = {
    "sharing a cell": "in the same cell as another record",
    "with missing predictors": "missing predictors",
}


def left_out(
    table: Cleaned, models: Mapping[Hashable, Model], *, first: int = 0, is_wide: bool = False
) -> pd.DataFrame:
    """By cleaning and by the fits. ``first`` is the fits' number for the table's first row.

    A row of a wide table speaks of every species, and may be left out for only some.
    """
    reasons = pd.concat({name: model.left_out for name, model in models.items()}).replace(_REASONS)
    found = reasons.rename_axis(["species", "row"]).reset_index(name="reason")
    found["row"] -= first
    found = found[found["row"].between(0, len(table.kept) - 1)]
    if is_wide:
        found = _once_each(found, len(models))
    later = table.kept.iloc[found["row"]].assign(reason=found["reason"].to_numpy())
    return pd.concat([table.dropped, later]).sort_index()


def _once_each(found: pd.DataFrame, species: int) -> pd.DataFrame:
    rows = []
    for row, own in found.groupby("row"):
        which = f" for {listing(own['species'], len(own))}" if len(own) < species else ""
        rows.append((row, "; ".join(own["reason"].unique()) + which))
    return pd.DataFrame(rows, columns=["row", "reason"]).astype({"row": int})
