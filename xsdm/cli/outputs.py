"""One model's results as files. Every map, area and picture comes from one scoring of each cell."""

import tempfile
from functools import partial
from pathlib import Path

import pandas as pd
import xarray as xr

from xsdm.cli.stages import stage
from xsdm.common.parallel import meanwhile
from xsdm.fitting.model import Model
from xsdm.io.scratch import spill
from xsdm.io.spreadsheet import write_csv
from xsdm.io.write import write
from xsdm.project.area import binary
from xsdm.project.assess import Assessment, assess
from xsdm.project.change import range_change
from xsdm.report.map_facts import MapFacts, map_facts
from xsdm.report.maps import plot_map
from xsdm.report.page import render
from xsdm.report.pictures import ModelPictures, as_png, model_pictures, presences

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
            maps = _stored(assess(env, model, future), Path(scratch))
            facts = map_facts(model, maps)
        stage("Writing the maps and the report")
        pages = partial(_write_pages, model, pictures(), facts, out, title=title, dropped=dropped)
        with meanwhile(pages) as written:
            _write_rasters(maps, model.threshold, out)
        written()


def _write_pages(
    model: Model,
    pictures: ModelPictures,
    facts: MapFacts,
    out: Path,
    *,
    title: str,
    dropped: pd.DataFrame,
) -> None:
    if facts.whole.change is not None:
        write_csv(_change_table(facts), out / "range_change.csv")
    draw = partial(plot_map, facts.pictures["suitability"], presences(model), title=title)
    picture = as_png(lambda figure: draw(figure=figure, study_area=facts.pictures.get("edge")))
    (out / "suitability.png").write_bytes(picture)
    page = render(model, pictures, facts, dropped=dropped, title=title)
    (out / "report.html").write_text(page, encoding="utf-8")


def _stored(maps: Assessment, folder: Path) -> Assessment:
    """The same maps, scored once and then read back as often as needed."""
    present = spill(maps.present, folder / "present")
    future = None if maps.future is None else spill(maps.future, folder / "future")
    area = maps.study_area
    if area is not None:
        area = spill(area.to_dataset(name="mask"), folder / "area")["mask"]
    return Assessment(present, future, area)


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
