"""One model's results as files. Every map, area and picture comes from one scoring of each cell."""

import tempfile
from collections.abc import Callable, Hashable
from functools import partial
from pathlib import Path

import pandas as pd
import xarray as xr

from xsdm.cli.stages import stage
from xsdm.common.parallel import meanwhile
from xsdm.fitting.model import Model
from xsdm.io.spreadsheet import write_csv
from xsdm.io.write import write
from xsdm.io.zones import Zones, ZoneSource
from xsdm.project.change_summaries import scenario_agreement
from xsdm.project.interval import interval, interval_with_areas
from xsdm.report.atlas import Atlas
from xsdm.report.borders import Borders
from xsdm.report.choices import Choices
from xsdm.report.home import mapped_model
from xsdm.report.map_facts import Areas, MapFacts, map_facts
from xsdm.report.page import Report, render
from xsdm.report.pictures import model_pictures
from xsdm.report.zone_facts import ZoneFacts

_NOVELTY = ["mess", "limiting", "distance"]


def save_model_results(
    model: Model,
    env: xr.Dataset,
    future: xr.Dataset | None,
    out: Path,
    *,
    title: str,
    dropped: pd.DataFrame,
    zones: ZoneSource | Zones | None = None,
    by: Hashable | None = None,
    dispersal: str | float = "unlimited",
    borders: ZoneSource | Borders | None = None,
    records: bool = True,
) -> tuple[MapFacts, pd.DataFrame | None]:
    """The result is what was measured, and the table of ``zones.csv``.

    The lazy maps of the facts' atlas can no longer be computed.
    """
    choices = Choices.of(records=records, dispersal=dispersal, zones=zones, by=by, borders=borders)
    model.save(out / "model.xsdm")
    folds = model.fold_scores.rename(lambda fold: f"fold {fold + 1}").T
    scores = folds.assign(mean=model.scores)[["mean", *folds]]
    write_csv(scores.rename_axis("metric"), out / "scores.csv")
    model = mapped_model(model, is_home=True, records=records)
    with tempfile.TemporaryDirectory(dir=out) as scratch:
        stage(f"Mapping {title}".strip())
        with meanwhile(partial(model_pictures, model, records=records)) as pictures:
            # The distance to the nearest training site is 0 at each record.
            atlas = Atlas.of(model, env, future, choices=choices, distance=records)
            atlas = atlas.stored(Path(scratch))
            facts = map_facts(atlas)
            in_zones = ZoneFacts.of(atlas, choices.zones) if choices.zones else None
        is_count = model.training.family.is_count
        by_zone = _write_zones(in_zones, out, is_count=is_count) if in_zones else None
        limits = None
        if model.refits:
            limits = _write_intervals(facts, env, future, out, Path(scratch))
        stage("Writing the maps and the report")
        report = partial(
            render,
            model,
            pictures(),
            facts,
            dropped=dropped,
            title=title,
            zones=in_zones,
            area_intervals=limits,
        )
        with meanwhile(partial(_write_pages, report, facts, out)) as written:
            _write_rasters(atlas, out)
        written()
    return facts, by_zone


def _write_pages(rendered: Callable[[], Report], facts: MapFacts, out: Path) -> None:
    if facts.whole.change is not None:
        write_csv(_both_areas(facts, _change_table), out / "range_change.csv")
    if facts.whole.amount.size > 1:
        write_csv(_both_areas(facts, partial(_series_table, facts)), out / "series.csv")
    report = rendered()
    (out / f"{facts.atlas.prediction.name}.png").write_bytes(report.map)
    (out / "report.html").write_text(report.html, encoding="utf-8")


def _write_rasters(atlas: Atlas, out: Path) -> None:
    prediction = atlas.prediction
    novelty = [name for name in _NOVELTY if name in atlas.present]
    rasters: dict[str, xr.DataArray | xr.Dataset | None] = {
        f"{prediction.name}.zarr": prediction,
        f"{prediction.name}.tif": prediction,
        "presence.tif": atlas.habitat,
        "novelty.tif": atlas.present[novelty],
    }
    if atlas.study_area is not None and atlas.choices.records:
        rasters["study_area.tif"] = atlas.study_area.rename("study_area").assign_attrs(
            categorical=1
        )
    if atlas.future is not None and atlas.change is not None:
        rasters["future.tif"] = atlas.after
        rasters["future_novelty.tif"] = atlas.future[novelty]
        rasters[f"{atlas.change.name}.tif"] = atlas.change
        if dims := atlas.scenario_dims:
            rasters["agreement.tif"] = scenario_agreement(atlas.change, dims)
    for name, raster in rasters.items():
        if raster is not None:
            write(raster, out / name)


def _write_intervals(
    facts: MapFacts, env: xr.Dataset, future: xr.Dataset | None, out: Path, scratch: Path
) -> pd.DataFrame | None:
    """The result is the table, which is of the study area if there is one."""
    stage("Mapping the refits")
    model = facts.atlas.model
    threshold = None if model.training.family.is_count else model.threshold
    if threshold is None or facts.grid.crs is None:
        write(interval(env, model, threshold=threshold), out / "interval.tif")
        return None
    mask = None if facts.study_area is None else facts.atlas.study_area
    dispersal = facts.atlas.choices.dispersal
    maps, table = interval_with_areas(
        env, model, scratch / "refits", future=future, mask=mask, dispersal=dispersal
    )
    write(maps, out / "interval.tif")
    write_csv(table.assign(within=facts.where), out / "interval.csv")
    return table


def _write_zones(zones: ZoneFacts, out: Path, *, is_count: bool) -> pd.DataFrame | None:
    """With a future, a row for each scenario, and the present in every one."""
    amount, inside = ("total", "protected_total") if is_count else ("habitat_km2", "protected_km2")
    held = zones.held.rename(amount=amount, inside=inside, percent="protected_percent")
    if zones.held_change is not None:
        write_csv(zones.held_change, out / "protected.csv")
    elif held.dims:
        write_csv(held.to_dataframe(), out / "protected.csv")
    else:
        write_csv(held.expand_dims(when=["present"]).to_dataframe(), out / "protected.csv")
    if zones.present is None:
        return None
    table = zones.present.rename(amount=amount).to_dataframe(zones.present["amount"].dims)
    if zones.change is not None:
        table = zones.change.join(table)[[*table, *zones.change]]
    write_csv(table, out / "zones.csv")
    return pd.DataFrame(table)


def _both_areas(facts: MapFacts, table_of: Callable[[Areas], pd.DataFrame]) -> pd.DataFrame:
    """Over the whole map, and then within any study area."""
    tables = [table_of(facts.whole)]
    if facts.study_area is not None:
        tables.append(table_of(facts.study_area).add_prefix("study_area_"))
    return pd.concat(tables, axis=1)


def _change_table(areas: Areas) -> pd.DataFrame:
    return pd.DataFrame(areas.change).drop(columns="novel")


def _series_table(facts: MapFacts, areas: Areas) -> pd.DataFrame:
    name = "cells" if facts.grid.crs is None else "area_km2"
    if facts.atlas.habitat is None:
        name = "total"
    columns = {name: areas.amount}
    if areas.centre is not None:
        columns |= {key: areas.centre[key] for key in ("longitude", "latitude")}
    return pd.DataFrame(xr.Dataset(columns).reset_coords(drop=True).to_dataframe(areas.amount.dims))
