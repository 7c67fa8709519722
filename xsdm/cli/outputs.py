"""One model's results as files. Every map, area and picture comes from one scoring of each cell."""

import tempfile
from pathlib import Path

import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from xsdm.fitting.model import Model
from xsdm.io.predictors import open_predictors
from xsdm.io.spreadsheet import write_csv
from xsdm.io.write import write
from xsdm.project.area import binary
from xsdm.project.assess import Assessment, assess
from xsdm.project.change import range_change
from xsdm.report.map_facts import MapFacts, map_facts
from xsdm.report.maps import plot_map
from xsdm.report.page import render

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
        maps = _stored(assess(env, model, future), Path(scratch))
        facts = map_facts(model, maps)
        _write_rasters(maps, model.threshold, out)
    if facts.whole.change is not None:
        write_csv(_change_table(facts), out / "range_change.csv")
    _draw(model, facts, title, out / "suitability.png")
    page = render(model, facts, dropped=dropped, title=title)
    (out / "report.html").write_text(page, encoding="utf-8")


def _stored(maps: Assessment, folder: Path) -> Assessment:
    """The same maps, scored once and then read back as often as needed."""

    def store(layers: xr.Dataset, name: str) -> xr.Dataset:
        if not layers.chunks:
            return layers
        write(layers, folder / name)
        stored = open_predictors(folder / name)
        return layers.copy(
            data={key: stored[key].data.reshape(layers[key].shape) for key in layers}
        )

    future = None if maps.future is None else store(maps.future, "future.zarr")
    return Assessment(store(maps.present, "present.zarr"), future, maps.study_area)


def _write_rasters(maps: Assessment, threshold: float, out: Path) -> None:
    suitability = maps.present["suitability"]
    rasters: dict[str, xr.DataArray | xr.Dataset] = {
        "suitability.zarr": suitability,
        "suitability.tif": suitability,
        "presence.tif": binary(suitability, threshold),
        "novelty.tif": maps.present[_NOVELTY],
    }
    if maps.study_area is not None:
        rasters["study_area.tif"] = maps.study_area.rename("study_area").assign_attrs(categorical=1)
    if maps.future is not None:
        later = maps.future["suitability"]
        rasters["future.tif"] = later
        rasters["future_novelty.tif"] = maps.future[_NOVELTY]
        rasters["range_change.tif"] = range_change(suitability, later, threshold=threshold).map
    for name, raster in rasters.items():
        write(raster, out / name)


def _change_table(facts: MapFacts) -> pd.DataFrame:
    """Over the whole map, and then within any study area."""
    tables = [facts.whole.change]
    if facts.study_area is not None and facts.study_area.change is not None:
        tables.append(facts.study_area.change.add_prefix("study_area_"))
    table = pd.concat(tables, axis=1)
    return table.drop(columns=["novel", "study_area_novel"], errors="ignore")


def _draw(model: Model, facts: MapFacts, title: str, path: Path) -> None:
    sites = model.training
    records = None if sites.places is None else sites.places[sites.y]
    edge = facts.pictures.get("edge")
    figure = Figure(layout="constrained")
    plot_map(facts.pictures["suitability"], records, figure=figure, title=title, study_area=edge)
    figure.savefig(path, dpi=120, bbox_inches="tight")
