"""One model's results as files. Every map, area and picture comes from one scoring of each cell."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pandas as pd
import xarray as xr

from xsdm.cli.stages import stage
from xsdm.common.parallel import meanwhile
from xsdm.fitting.model import Model
from xsdm.io.spreadsheet import write_csv
from xsdm.io.write import write
from xsdm.project.interval import area_interval, interval
from xsdm.report.atlas import Atlas
from xsdm.report.map_facts import Areas, MapFacts, map_facts
from xsdm.report.page import Report, render
from xsdm.report.pictures import model_pictures

_NOVELTY = ["mess", "limiting", "distance"]


def save_model_results(
    model: Model,
    env: xr.Dataset,
    future: xr.Dataset | None,
    out: Path,
    *,
    title: str,
    dropped: pd.DataFrame,
) -> None:
    model.save(out / "model.xsdm")
    folds = model.fold_scores.rename(lambda fold: f"fold {fold + 1}").T
    scores = folds.assign(mean=model.scores)[["mean", *folds]]
    write_csv(scores.rename_axis("metric"), out / "scores.csv")
    with tempfile.TemporaryDirectory(dir=out) as scratch:
        stage(f"Mapping {title}".strip())
        with meanwhile(partial(model_pictures, model)) as pictures:
            atlas = Atlas.of(model, env, future).stored(Path(scratch))
            facts = map_facts(atlas)
        limits = _write_intervals(facts, env, future, out) if model.refits else None
        stage("Writing the maps and the report")
        report = partial(
            render, model, pictures(), facts, dropped=dropped, title=title, area_intervals=limits
        )
        with meanwhile(partial(_write_pages, report, facts, out)) as written:
            _write_rasters(atlas, out)
        written()


def _write_pages(rendered: Callable[[], Report], facts: MapFacts, out: Path) -> None:
    if facts.whole.change is not None:
        write_csv(_both_areas(facts, _change_table), out / "range_change.csv")
    if facts.whole.amount.ndim:
        write_csv(_both_areas(facts, partial(_series_table, facts)), out / "series.csv")
    report = rendered()
    (out / f"{facts.atlas.prediction.name}.png").write_bytes(report.map)
    (out / "report.html").write_text(report.html, encoding="utf-8")


def _write_rasters(atlas: Atlas, out: Path) -> None:
    prediction = atlas.prediction
    rasters: dict[str, xr.DataArray | xr.Dataset | None] = {
        f"{prediction.name}.zarr": prediction,
        f"{prediction.name}.tif": prediction,
        "presence.tif": atlas.habitat,
        "novelty.tif": atlas.present[_NOVELTY],
    }
    if atlas.study_area is not None:
        rasters["study_area.tif"] = atlas.study_area.rename("study_area").assign_attrs(
            categorical=1
        )
    if atlas.future is not None and atlas.change is not None:
        rasters["future.tif"] = atlas.after
        rasters["future_novelty.tif"] = atlas.future[_NOVELTY]
        rasters[f"{atlas.change.name}.tif"] = atlas.change
    for name, raster in rasters.items():
        if raster is not None:
            write(raster, out / name)


def _write_intervals(
    facts: MapFacts, env: xr.Dataset, future: xr.Dataset | None, out: Path
) -> pd.DataFrame | None:
    """The result is the table, which is of the study area if there is one."""
    stage("Mapping the refits")
    model = facts.atlas.model
    threshold = None if model.training.family.is_count else model.threshold
    write(interval(env, model, threshold=threshold), out / "interval.tif")
    if threshold is None or facts.grid.crs is None:
        return None
    mask = None if facts.study_area is None else facts.atlas.study_area
    table = area_interval(env, model, future=future, mask=mask)
    write_csv(table.assign(within=facts.where), out / "interval.csv")
    return table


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
