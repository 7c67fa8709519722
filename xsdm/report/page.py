"""One self-contained HTML page about a model."""

from functools import partial
from typing import Any

import jinja2
import numpy as np
import pandas as pd
import xarray as xr

from xsdm.common.parallel import meanwhile
from xsdm.fitting.model import Model
from xsdm.grid.sampling import values_at
from xsdm.grid.stack import Stack
from xsdm.io.locations import Location, PathLike, StorageOptions
from xsdm.io.staging import staged_file
from xsdm.project.assess import assess
from xsdm.report.findings import cautions, map_cautions
from xsdm.report.map_facts import MapFacts, map_facts
from xsdm.report.methods import odmap
from xsdm.report.pictures import ModelPictures, map_pictures, model_pictures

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
}
_SITES_COMPARED = 20


def write_report(
    model: Model,
    path: PathLike,
    *,
    env: xr.Dataset | None,
    future: xr.Dataset | None,
    dropped: pd.DataFrame | None,
    title: str | None,
    records: bool,
    overwrite: bool,
    storage_options: StorageOptions,
) -> None:
    """``Model.report``."""
    env = model.env if env is None else env
    if future is not None and env is None:
        raise ValueError("Range change needs the present too: pass env=.")
    with staged_file(Location.of(path, storage_options), overwrite=overwrite) as staged:
        _ = model.validation  # On all cores, if it was put off.
        with meanwhile(partial(model_pictures, model, records=records)) as pictures:
            facts = (
                None
                if env is None
                else map_facts(model, assess(env, model, future, distance=False))
            )
        is_home = env is None or _is_home(model, env)
        page = render(
            model, pictures(), facts, is_home=is_home, dropped=dropped, title=title, records=records
        )
        staged.write_text(page, encoding="utf-8")


def _is_home(model: Model, env: xr.Dataset) -> bool:
    """Whether these are the layers that the model was trained on, as far as can be told."""
    stack = Stack.of(env, model.predictors)
    if env is model.env:
        return True
    if any(size > 1 for size in stack.extra.values()):
        return False
    if model.provenance.get("grid", str(stack.grid)) != str(stack.grid):
        return False
    if model.witnesses is None or (model.witnesses.crs is None) != (stack.grid.crs is None):
        return "grid" in model.provenance
    places = model.witnesses.to(stack.grid.crs)
    rows, columns = stack.grid.locate(places.x, places.y)
    known = np.isfinite(places.x)
    if (rows[known] < 0).any():
        return False
    # A few sites, so that few chunks are read.
    sites = np.flatnonzero(known)[:_SITES_COMPARED]
    found = model.schema.matrix(pd.DataFrame(values_at(stack, rows[sites], columns[sites])))
    return bool(np.allclose(found, model.training.X[sites], rtol=1e-4, equal_nan=True))


def render(
    model: Model,
    pictures: ModelPictures,
    facts: MapFacts | None,
    *,
    is_home: bool = True,
    dropped: pd.DataFrame | None = None,
    title: str | None = None,
    records: bool = True,
) -> str:
    """The page as text."""
    title = title or model.provenance.get("species", "")
    reasons = {} if dropped is None else dropped["reason"].value_counts().to_dict()
    page: dict[str, Any] = {
        "model": model,
        "title": title,
        "cautions": cautions(model),
        "scores": _scores(model),
        "dropped": reasons,
        "is_home": is_home,
        "pictures": pictures,
    }
    mapped = None
    if facts is not None:
        page["maps"] = map_pictures(model, facts, records=records)
        _add_areas(page, facts)
        page["cautions"] += map_cautions(facts, is_home=is_home)
        mapped = facts.grid
    page["odmap"] = odmap(model, title, reasons, mapped, page.get("scenarios"))
    templates = jinja2.Environment(loader=jinja2.PackageLoader("xsdm.report", "."), autoescape=True)
    return templates.get_template("page.html").render(page)


def _scores(model: Model) -> list[tuple[str, str, str, str]]:
    folds = model.fold_scores
    return [
        (
            label,
            f"{folds[key].mean():.2f}",
            f"{folds[key].min():.2f} to {folds[key].max():.2f}",
            meaning,
        )
        for key, (label, meaning) in _MEANINGS.items()
        if key in folds
    ]


def _row_label(key: object) -> str:
    return ", ".join(map(str, key if isinstance(key, tuple) else [key]))


def _add_areas(page: dict[str, Any], facts: MapFacts) -> None:
    areas = facts.headline
    page["where"] = "mapped area" if facts.study_area is None else "study area"
    if areas.change is not None:
        page["scenarios"] = "; ".join(map(_row_label, areas.change.index))
    if not facts.has_km:
        return
    if areas.suitable.size == 1:
        page["classes"] = areas.classes.reset_index().set_index("class")
        page["suitable_km2"] = areas.suitable.item()
        page["suitable_percent"] = 100 * areas.suitable.item() / areas.mapped.item()
    else:
        steps = xr.Dataset({"km2": areas.suitable, "percent": 100 * areas.suitable / areas.mapped})
        page["steps"] = _labelled(steps.to_dataframe())
    scopes = {"Within the study area": facts.study_area, "Over the whole map": facts.whole}
    page["changes"] = {
        scope: _labelled(own.change)
        for scope, own in scopes.items()
        if own is not None and own.change is not None
    }


def _labelled(table: pd.DataFrame) -> pd.DataFrame:
    return table.set_axis([_row_label(key) for key in table.index])
