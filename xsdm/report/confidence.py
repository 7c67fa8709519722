"""How sure a report's maps are: where the model applies, and what its refits say."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import xarray as xr

from xsdm.explain.bands import band
from xsdm.fitting.model import Model
from xsdm.grid.blockwise import score_stack
from xsdm.grid.stack import Stack
from xsdm.project.interval import area_interval, interval
from xsdm.project.predict import predict
from xsdm.report.amounts import lazy_totals, percent
from xsdm.report.atlas import on_grid_of
from xsdm.report.map_facts import MapFacts, Sample
from xsdm.scorers.base import Scorer

LEVEL = 0.9


@dataclass(frozen=True)
class Applicability:
    """On the lattice of each view."""

    present: dict[str, xr.DataArray]
    future: dict[str, xr.DataArray]
    outside_percent: float
    future_outside_percent: float | None
    """Of the headline's area, at the worst of the steps or scenarios that are shown."""

    @classmethod
    def of(cls, facts: MapFacts, scorer: Scorer) -> "Applicability":
        def applicable(cells: xr.Dataset) -> xr.DataArray:
            stack = Stack.of(cells)
            schema = facts.atlas.model.schema
            _, is_applicable = score_stack(stack, schema, scorer, "applicability", 2)
            return stack.wrap(is_applicable, "applicable", categorical=1)

        samples = facts.samples.items()
        present = {view: applicable(own.present) for view, own in samples}
        future = {view: applicable(own.future) for view, own in samples if own.future is not None}
        sample = facts.samples[facts.view]
        later = _outside_percent(future[facts.view], sample) if future else None
        return cls(present, future, _outside_percent(present[facts.view], sample), later)


def _outside_percent(applicable: xr.DataArray, sample: Sample) -> float:
    shares = percent(lazy_totals(_within(1 - applicable, sample)))
    return float(shares.fillna(0).max())


def _within(layer: xr.DataArray, sample: Sample) -> xr.DataArray:
    return layer if sample.inside is None else layer.where(on_grid_of(layer, sample.inside))


def interval_maps(
    model: Model, cells: xr.Dataset, level: float, *, check_units: bool = True
) -> dict[str, xr.DataArray]:
    """The interval's ``width``; and but for counts, the three classes of ``habitat``."""
    model = model.potential
    threshold = None if model.training.family.is_count else model.threshold
    ends = interval(cells, model, level=level, threshold=threshold, check_units=check_units)
    width = ends["upper"].copy(data=ends["upper"].values - ends["lower"].values).rename("width")
    maps = {"width": width.assign_attrs(long_name=f"Width of the {level:.0%} interval")}
    if threshold is not None:
        maps["habitat"] = ends["habitat"].assign_attrs(long_name=f"With {level:.0%} intervals")
    return maps


@dataclass(frozen=True)
class Intervals:
    """Of the headline's figures."""

    maps: dict[str, xr.DataArray]
    amount: tuple[float, float] | None
    """Of the habitat or the total, unless that is a series or in cells."""
    change_percent: pd.DataFrame | None
    """``lower`` and ``upper``, for the scenarios that are shown."""

    @classmethod
    def of(cls, facts: MapFacts, table: pd.DataFrame | None = None) -> "Intervals":
        """``table`` is from ``area_interval``.

        Without one, the intervals of the lattice are moved to lie about the whole grid's figures.
        """
        model = facts.atlas.model
        sample = facts.samples[facts.view]
        drawn = facts.samples[facts.drawn_view].present
        maps = interval_maps(model, drawn, LEVEL, check_units=False)
        if facts.atlas.shown.count > 1 or facts.grid.crs is None:
            return cls(maps, None, None)
        if table is None:
            table = _measured(model.potential, sample, facts.atlas.choices.dispersal)
        amount = None
        if model.place is None:  # The refits say nothing of the term for place.
            ends = table.query("quantity in ('area', 'current')").iloc[0]
            scale = facts.headline.amount.item() / ends["estimate"] if ends["estimate"] else 1
            amount = ends["lower"] * scale, ends["upper"] * scale
        change = facts.headline.change
        if change is None:
            return cls(maps, amount, None)
        if table.index.nlevels == 1:  # The only future has no label here, and 0 in the change.
            table = pd.concat({0: table}, names=["scenario"])
        later = table.xs("change_percent", level="quantity")
        if later.index.nlevels > 1:
            later = later.reorder_levels(change.index.names)
        shift = change["change_percent"].reindex(later.index) - later["estimate"]
        return cls(maps, amount, later[["lower", "upper"]].add(shift, axis=0).clip(lower=-100))


def _measured(model: Model, sample: Sample, dispersal: str | float) -> pd.DataFrame:
    """``area_interval``; for counts, a table like it of the totals."""
    if not model.training.family.is_count:
        return area_interval(
            sample.present,
            model,
            future=sample.future,
            level=LEVEL,
            mask=sample.inside,
            dispersal=dispersal,
            check_units=False,
        )
    before = _within(_refit_maps(model, sample.present), sample)
    totals = lazy_totals(before)[0]
    parts = {"current": band(totals, LEVEL, (0, np.inf))}
    if sample.future is not None:
        after = _refit_maps(model, sample.future)
        shares = 100 * lazy_totals(after - on_grid_of(after, before))[0] / totals
        shares = shares if shares.ndim > 1 else shares.expand_dims("scenario")
        parts["change_percent"] = band(shares, LEVEL, (-100, np.inf))
    table = xr.concat(map(xr.Dataset, parts.values()), pd.Index(list(parts), name="quantity"))
    return pd.DataFrame(table.to_dataframe())


def _refit_maps(model: Model, cells: xr.Dataset) -> xr.DataArray:
    models = dict(enumerate(replace(model, scorer=each) for each in (model.scorer, *model.refits)))
    return predict(cells, models, dim="refit", check_units=False)
