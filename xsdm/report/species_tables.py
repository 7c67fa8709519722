"""The tables of many species: for the page as text, and for a spreadsheet as numbers."""

from collections.abc import Hashable, Mapping

import numpy as np
import pandas as pd

from xsdm.fitting.model import Model
from xsdm.report.labels import rounded
from xsdm.report.series import amount_label
from xsdm.report.species_facts import Figures, SpeciesFacts
from xsdm.report.tables import Table

Species = Mapping[Hashable, SpeciesFacts]

_SCORES = {"auc": "AUC", "tss": "TSS", "cbi": "Boyce index"}
_COUNT_SCORES = {"deviance_explained": "Deviance explained", "spearman": "Rank correlation"}
_MOST_SCENARIO_COLUMNS = 3
_LARGE_PERCENT = 30


def species_sheet(
    species: Species, failures: Mapping[Hashable, str], *, has_km: bool
) -> pd.DataFrame:
    """A row for each species, fitted or not."""
    rows = {name: _numbers(facts, has_km) for name, facts in species.items()}
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("species")
    reasons = pd.Series(failures, name="failure", dtype=object).rename_axis("species")
    return table.join(reasons, how="outer")


def _numbers(facts: SpeciesFacts, has_km: bool) -> dict[Hashable, float]:
    model = facts.model
    row = dict(model.scores.items())
    amount = "total"
    if not model.training.family.is_count:
        row["threshold"] = model.threshold
        amount = "habitat_km2" if has_km else "habitat_cells"
    for prefix, figures in ("", facts.whole), ("study_area_", facts.study_area):
        if figures is not None:
            row[prefix + amount] = figures.amount
            changes = figures.change_percent.items()
            row |= {f"{prefix}change_percent_{name}": value for name, value in changes}
    return row


def species_table(species: Species, *, has_km: bool) -> Table:
    models = [facts.model for facts in species.values()]
    is_count = models[0].training.family.is_count
    columns = {
        "Species": list(map(str, species)),
        "Occupied sites" if is_count else "Presences": [f"{presences(m):,}" for m in models],
    }
    scores = pd.DataFrame([model.scores for model in models])
    for key, label in (_COUNT_SCORES if is_count else _SCORES).items():
        if key in scores and scores[key].count():
            columns[label] = ["" if np.isnan(score) else f"{score:z.2f}" for score in scores[key]]
    if not is_count:
        columns["Threshold"] = [rounded(model.threshold) for model in models]
    headlines = [facts.headline for facts in species.values() if facts.headline is not None]
    if headlines:
        label = amount_label(models[0], has_km=has_km)
        columns[label] = list(map(_amount, headlines))
        if any(facts.study_area for facts in species.values()):
            columns["On the whole map"] = [_amount(facts.whole) for facts in species.values()]
        columns |= _change_columns(_changes(species))
    return Table.of(columns, "")


def presences(model: Model) -> int:
    return int(model.training.y.sum())


def scenario_table(species: Species) -> Table | None:
    """How many species lose, and how many gain."""
    changes = _changes(species)
    if changes.empty:
        return None
    counts = {
        f"Lose {_LARGE_PERCENT}% or more": changes <= -_LARGE_PERCENT,
        "Change less": changes.abs() < _LARGE_PERCENT,
        f"Gain {_LARGE_PERCENT}% or more": changes >= _LARGE_PERCENT,
    }
    if changes.isna().any(axis=None):
        counts["Have none today"] = changes.isna()
    columns = {"Scenario": list(changes)}
    columns |= {label: [f"{n:,}" for n in found.sum()] for label, found in counts.items()}
    columns["Median change"] = [_percent(changes[name].dropna().quantile()) for name in changes]
    return Table.of(columns, "")


def _changes(species: Species) -> pd.DataFrame:
    """A row per species, and a column per scenario."""
    headlines = (facts.headline for facts in species.values())
    return pd.DataFrame([each.change_percent for each in headlines if each is not None])


def _change_columns(changes: pd.DataFrame) -> dict[str, list[str]]:
    columns = {f"Change: {name}": changes[name] for name in changes}
    if len(columns) > _MOST_SCENARIO_COLUMNS:
        columns = {"Change: lowest": changes.min(axis=1), "Change: highest": changes.max(axis=1)}
    return {label: list(map(_percent, values)) for label, values in columns.items()}


def _amount(figures: Figures | None) -> str:
    return "" if figures is None or np.isnan(figures.amount) else rounded(figures.amount)


def _percent(value: float) -> str:
    return "" if np.isnan(value) else f"{value:+z.0f}%"
