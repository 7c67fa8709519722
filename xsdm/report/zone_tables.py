"""The report's tables of zones."""

import numpy as np
import pandas as pd

from xsdm.report.labels import quantity, rounded
from xsdm.report.map_facts import MapFacts
from xsdm.report.series import amount_label
from xsdm.report.tables import Table, scenario_names
from xsdm.report.zone_facts import ZoneFacts

_MOST_ZONES = 30
_MOST_SCENARIO_COLUMNS = 4


def held_table(facts: MapFacts, zones: ZoneFacts) -> Table:
    """What all the zones hold together, now and in each scenario."""
    atlas = facts.atlas
    dims = zones.held["amount"].dims
    listed = []
    for positions in atlas.shown.each(dims):
        held = zones.held.isel(positions)
        label = atlas.shown.title(positions) or "Present"
        listed.append((label, [held[name].item() for name in ("amount", "inside", "percent")]))
    if (change := zones.held_change) is not None:
        if atlas.model.place is not None and not dims:
            now = change.iloc[0][["current", "current_protected", "current_percent"]]
            listed.append(("Present, potential", list(now)))
        later = change[["future", "future_protected", "future_percent"]].to_numpy()
        listed += [(name, list(later[row])) for row, name in scenario_names(facts).items()]
    texts = [
        [label, rounded(amount), rounded(inside), "" if np.isnan(share) else f"{share:.1f}%"]
        for label, (amount, inside, share) in listed
    ]
    return Table(
        ["When", amount_label(atlas.model.potential, has_km=True), "In the zones", "Share"], texts
    )


def zone_table(facts: MapFacts, zones: ZoneFacts) -> Table | None:
    """Those that hold most. Along steps, the figures are means over them."""
    if zones.present is None:
        return None
    model = facts.atlas.model
    steps = [dim for dim in zones.present.dims if dim != "zone"]
    table = zones.present.mean(steps).to_dataframe().reset_index()
    shown = table.sort_values("amount", ascending=False, kind="stable")[:_MOST_ZONES]
    columns = {
        "Zone": list(map(str, shown["zone"])),
        "Mapped, km²": list(map(rounded, shown["area_km2"])),
        f"Mean {quantity(model)}": [
            "" if np.isnan(mean) else f"{mean:.2f}" for mean in shown["mean"]
        ],
        amount_label(model, has_km=True): list(map(rounded, shown["amount"])),
    }
    if zones.change is not None:
        net = zones.change["change_percent"].to_numpy().reshape(len(table), -1)[shown.index]
        for heading, values in _net_columns(pd.DataFrame(net), scenario_names(facts)).items():
            columns[heading] = ["" if np.isnan(each) else f"{each:+z.0f}%" for each in values]
    notes = ["Means over the steps."] if steps else []
    if len(shown) < len(table):
        notes.append(f"These are the {len(shown)} of {len(table):,} zones that hold most.")
    if zones.change is not None:
        notes.append("A zone that holds nothing today has no change in per cent.")
    return Table.of(columns, " ".join(notes))


def _net_columns(net: pd.DataFrame, names: pd.Series) -> dict[str, pd.Series]:
    """``net`` has a column for each scenario."""
    if net.shape[1] <= _MOST_SCENARIO_COLUMNS:
        return {f"Change: {name}": net[position] for position, name in names.items()}
    return {"Change: lowest": net.min(axis=1), "Change: highest": net.max(axis=1)}
