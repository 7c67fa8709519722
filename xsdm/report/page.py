"""One self-contained HTML page about a model."""

import base64
import io
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jinja2
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from xsdm.explain import permutation_importance
from xsdm.fitting.model import Model
from xsdm.grid.grid import Grid
from xsdm.grid.points import Places
from xsdm.grid.sampling import values_at
from xsdm.grid.stack import Stack
from xsdm.io.locations import Location, PathLike, StorageOptions
from xsdm.io.staging import staged_file
from xsdm.project.assess import assess
from xsdm.report.findings import cautions, map_cautions
from xsdm.report.map_facts import MapFacts, map_facts
from xsdm.report.maps import plot_map
from xsdm.report.methods import odmap
from xsdm.report.style import style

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
_MOST_CURVES = 12
_SITES_COMPARED = 20


@dataclass(frozen=True)
class _Picture:
    data: str
    caption: str


def _picture(
    draw: Callable[[Figure], Any], caption: str, size: tuple[float, float] = (5, 4.4)
) -> _Picture:
    figure, buffer = Figure(figsize=size, layout="constrained"), io.BytesIO()
    with style():
        draw(figure)
    figure.savefig(buffer, format="png", dpi=120, bbox_inches="tight", metadata={"Software": None})
    return _Picture(base64.b64encode(buffer.getvalue()).decode(), caption)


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
        facts = None if env is None else map_facts(model, assess(env, model, future))
        is_home = env is None or _is_home(model, env)
        page = render(model, facts, is_home=is_home, dropped=dropped, title=title, records=records)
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
    facts: MapFacts | None,
    *,
    is_home: bool = True,
    dropped: pd.DataFrame | None = None,
    title: str | None = None,
    records: bool = True,
) -> str:
    """The page as text."""
    sites = model.training
    title = title or model.provenance.get("species", "")
    reasons = {} if dropped is None else dropped["reason"].value_counts().to_dict()
    page: dict[str, Any] = {
        "model": model,
        "title": title,
        "cautions": cautions(model),
        "scores": _scores(model),
        "dropped": reasons,
        "is_home": is_home,
    }
    points = sites.places[sites.y] if records and sites.places is not None else None
    mapped = None
    if facts is not None:
        _add_maps(page, model, facts, points, show_edge=records)
        _add_areas(page, facts)
        page["cautions"] += map_cautions(facts, is_home=is_home)
        mapped = facts.grid
    _add_diagnostics(page, model, show_folds=points is not None)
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


def _add_maps(
    page: dict[str, Any], model: Model, facts: MapFacts, points: Places | None, *, show_edge: bool
) -> None:
    pictures = facts.pictures
    show_edge = show_edge and facts.study_area is not None

    def draw(name: str, caption: str, marks: Places | None = None, edge: str = "edge") -> _Picture:
        layer = pictures[name]
        area = pictures[edge] if show_edge else None
        if marks is not None and marks.crs is not None and Grid.of(layer).crs is None:
            marks = None
        return _picture(lambda f: plot_map(layer, marks, figure=f, study_area=area), caption)

    caption = "Habitat suitability, from 0 (low) to 1 (high)."
    page["maps"] = []
    if show_edge and "close-up" in pictures:
        page["main_map"] = draw("close-up", caption, points, "close-up edge")
        page["maps"].append(draw("suitability", "Suitability over the whole map."))
    else:
        page["main_map"] = draw("suitability", caption, points)
    page["maps"] += [
        draw("presence", f"Habitat with a suitability of {model.threshold:.2f} or more."),
        draw("mess", "Similarity to the training sites. In red, the model extrapolates."),
    ]
    if "uncertainty" in pictures:
        caption = "The standard deviation of suitability among the model's parts."
        page["maps"].append(draw("uncertainty", caption))
    if "change" in pictures:
        caption = "Range change, if the species can reach all new habitat."
        page["change_map"] = draw("change", caption)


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


def _add_diagnostics(page: dict[str, Any], model: Model, *, show_folds: bool) -> None:
    plot, ranked = model.plot, model.predictors
    if len(model.held_out):
        ranked = list(permutation_importance(model).index)
        page["checks"] = [
            _picture(
                lambda f: plot.roc(ax=f.add_subplot()),
                "Each fold, scored by a model that never saw it.",
            ),
            _picture(
                lambda f: plot.calibration(ax=f.add_subplot()),
                "Whether held-out presences follow the suitability.",
            ),
        ]
        if show_folds:
            page["checks"].append(
                _picture(
                    lambda f: plot.folds(ax=f.add_subplot()),
                    "The folds. Markers are presences.",
                    (5.6, 4.4),
                )
            )
        size = 8, 1 + 0.26 * len(ranked)
        page["importance"] = _picture(
            lambda f: plot.importance(ax=f.add_subplot()),
            "How much the model relies on each predictor. Correlated predictors can "
            "hide each other.",
            size,
        )
    page["responses"] = _picture(
        lambda figure: plot.response(ranked[:_MOST_CURVES], figure=figure),
        "Mean suitability as each predictor varies. Ticks mark the presences.",
    )
