"""The tables of a report, as rows of text."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from xsdm.fitting.model import Model
from xsdm.report.labels import quantity, rounded, sentence
from xsdm.report.map_facts import Areas, MapFacts
from xsdm.report.method_texts import is_used
from xsdm.report.series import amount_label
from xsdm.report.shown_steps import Shown

_MOST_ROWS = 40
_MEANINGS = {
    "auc": (
        "AUC",
        "The chance that a presence outscores another site. 0.5 is chance, 1 is perfect.",
    ),
    "tss": ("TSS", "Sensitivity plus specificity minus 1. 0 is chance, 1 is perfect."),
    "cbi": (
        "Boyce index",
        "Whether presences grow denser as suitability rises. 0 is chance, 1 is best.",
    ),
    "sensitivity": (
        "Sensitivity",
        "The share of presences that lie in habitat mapped as suitable.",
    ),
    "specificity": ("Specificity", "The share of the other sites that lie outside it."),
    "brier": ("Brier score", "The mean squared error of the probabilities. 0 is perfect."),
    "deviance_explained": (
        "Deviance explained",
        "How much better it fits than one rate everywhere. 0 is no better, 1 is perfect.",
    ),
    "spearman": (
        "Rank correlation",
        "Whether it puts sites in the order of their counts per effort. 0 is chance, 1 is perfect.",
    ),
    "mae": ("Mean absolute error", "How far a site's count usually lies from the one expected."),
}


@dataclass(frozen=True)
class Table:
    """The first column names each row, and the rest are figures."""

    headings: list[str]
    rows: list[list[str]]
    title: str = ""

    @classmethod
    def of(cls, columns: dict[str, list[str]], title: str) -> "Table":
        return cls(list(columns), [list(row) for row in zip(*columns.values(), strict=True)], title)


def scores(model: Model) -> list[tuple[str, str, str, str]]:
    folds = model.fold_scores
    metrics = list(model.training.family.metrics)
    if model.provenance.get("probabilities"):
        metrics.append("brier")
    return [
        (
            _MEANINGS[key][0],
            f"{folds[key].mean():.2f}",
            f"{folds[key].min():.2f} to {folds[key].max():.2f}" if len(folds) > 1 else "pooled",
            _MEANINGS[key][1],
        )
        for key in metrics
        if key in folds and folds[key].count()
    ]


def sites(model: Model, dropped: dict[str, int]) -> Table:
    names = {}
    if model.training.is_integrated:
        names = {"presences": "records"}
    elif model.training.family.is_count:
        names = {"presences": "sites with a count above 0", "absences": "sites with a count of 0"}
    rows = [
        [
            f"{'Used' if is_used(what) else 'Left out when fitting'}: {names.get(what, what)}",
            f"{count:,}",
        ]
        for what, count in model.counts.items()
        if count
    ]
    rows += [[f"Dropped before fitting: {why}", f"{count:,}"] for why, count in dropped.items()]
    return Table(["Sites", "Count"], rows)


def coefficients(model: Model) -> Table | None:
    table = model.tables.get("coefficients")
    if table is None:
        return None
    rows = [
        [str(term), f"{estimate:.4g}", f"{error:.2g}"]
        for term, estimate, error in table[["estimate", "standard_error"]].itertuples()
    ]
    return Table(["Term", "Estimate", "Standard error"], rows)


def amounts(facts: MapFacts) -> Table | None:
    """Of one map, its classes; of several, each one's habitat or total."""
    areas = facts.headline
    model = facts.atlas.model
    share = f"Share of the {facts.where}"
    if facts.grid.crs is None:
        return None
    if areas.amount.size > 1:
        return _by_step(facts, share)
    if areas.classes is None:
        return None
    classes = areas.classes.reset_index().set_index("class")
    rows = [[name, f"{row.km2:,.0f}", f"{row.percent:.1f}%"] for name, row in classes.iterrows()]
    return Table([sentence(quantity(model)), "km²", share], rows)


def _by_step(facts: MapFacts, share: str) -> Table:
    areas = facts.headline
    model = facts.atlas.model
    is_count = model.training.family.is_count
    steps = Shown.of(areas.amount, areas.amount.dims, most=_MOST_ROWS)
    steps = facts.atlas.shown if steps.note else steps
    rows = []
    for positions in steps.each(areas.amount.dims):
        amount = areas.amount.isel(positions).item()
        mean = (areas.amount / areas.mapped).isel(positions).item()
        figures = (
            [rounded(amount), rounded(mean)] if is_count else [f"{amount:,.0f}", f"{mean:.1%}"]
        )
        rows.append([steps.title(positions), *(figures if pd.notna(mean) else ["no data", ""])])
    last = f"Mean {quantity(model)}" if is_count else share
    return Table(["Step", amount_label(model, has_km=True), last], rows, sentence(steps.note))


def changes(facts: MapFacts, limits: pd.DataFrame | None) -> list[Table]:
    """``limits`` are those of the headline's net change."""
    if facts.grid.crs is None or facts.whole.change is None:
        return []
    if facts.study_area is None:
        return [_change(facts, facts.whole, limits, "")]
    return [
        _change(facts, facts.study_area, limits, "Within the study area"),
        _change(facts, facts.whole, None, "Over the whole map"),
    ]


def scenarios_text(facts: MapFacts) -> str:
    names = scenario_names(facts)
    count = 0 if facts.whole.change is None else len(facts.whole.change)
    text = "; ".join(names) + (f"; among {count:,} in all" if count > len(names) else "")
    return text and f"{text}. The species {facts.atlas.choices.reach}"


def scenario_names(facts: MapFacts) -> pd.Series:
    """Of the rows of the table of change that the page has room for, by their position."""
    change = facts.atlas.change
    if change is None:
        return pd.Series(dtype=object)
    dims = list(facts.atlas.shown_change.chosen)
    steps = Shown.of(change, dims, most=_MOST_ROWS)
    shape = [change.sizes[dim] for dim in dims]
    return pd.Series(
        {
            np.ravel_multi_index(tuple(each.values()), shape) if dims else 0: steps.title(each)
            or "Future"
            for each in steps.each(dims)
        }
    )


def _change(facts: MapFacts, areas: Areas, limits: pd.DataFrame | None, title: str) -> Table:
    assert areas.change is not None
    names = scenario_names(facts)
    change = areas.change.iloc[names.index]
    if facts.atlas.model.training.family.is_count:
        amounts = {"Total now": "current", "Total then": "future", "No future data": "unknown"}
        text = rounded
    else:
        amounts = {"Loss, km²": "loss", "Stable, km²": "stable", "Gain, km²": "gain"}
        amounts["No future data, km²"] = "unknown"
        text = "{:,.0f}".format
    if not change["unknown"].any():
        amounts.popitem()
    columns = {"Scenario": list(names)}
    columns |= {heading: list(map(text, change[key])) for heading, key in amounts.items()}
    columns["Net change"] = [
        f"{net:+z.0f}%" if pd.notna(net) else "No range today" for net in change["change_percent"]
    ]
    if limits is not None:
        columns["90% interval"] = [
            f"{lower:+z.0f}% to {upper:+z.0f}%" if pd.notna(lower) else ""
            for lower, upper in limits.reindex(change.index).to_numpy()
        ]
    columns["Area extrapolated"] = [f"{novel:.0f}%" for novel in change["novel"]]
    return Table.of(columns, title)
