"""One self-contained HTML page about a model."""

import base64
import io
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jinja2
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from xsdm.explain import permutation_importance
from xsdm.fitting.model import Model
from xsdm.grid.grid import Grid
from xsdm.io.locations import Location, PathLike, StorageOptions
from xsdm.io.staging import staged_file
from xsdm.project.area import area, binary, class_areas
from xsdm.project.change import range_change
from xsdm.project.novelty import novelty
from xsdm.project.predict import predict, uncertainty
from xsdm.report.findings import cautions, odmap
from xsdm.report.maps import plot_map
from xsdm.report.style import style
from xsdm.scorers.tiles import LARGEST_VALUE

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


def _map(layer: xr.DataArray, caption: str, points: Any = None) -> _Picture:
    return _picture(lambda figure: plot_map(layer, points, figure=figure), caption)


def write_report(
    model: Model,
    path: PathLike,
    *,
    env: xr.Dataset | None = None,
    future: xr.Dataset | None = None,
    dropped: pd.DataFrame | None = None,
    title: str | None = None,
    records: bool = True,
    overwrite: bool = False,
    storage_options: StorageOptions = None,
) -> None:
    """Write the data, scores, maps, curves, cautions and ODMAP methods of a model as one page.

    Parameters
    ----------
    env
        The Dataset to map; by default the one the model was fitted on, if any.
    future
        Scenarios, to map range change.
    dropped
        Records with a ``reason`` column, as ``clean`` gives them.
    records
        False leaves the sites off the maps, for a species whose locations are confidential.
    """
    with staged_file(Location.of(path, storage_options), overwrite=overwrite) as staged:
        env, data = model.env if env is None else env, model.training
        if future is not None and env is None:
            raise ValueError("Range change needs the present too: pass env=.")
        title = title or model.provenance.get("species", "")
        page: dict[str, Any] = {
            "model": model,
            "title": title,
            "cautions": cautions(model),
            "scores": _scores(model),
        }
        page["dropped"] = {} if dropped is None else dropped["reason"].value_counts().to_dict()
        points = data.places[data.y] if records and data.places is not None else None
        if env is not None:
            _add_maps(page, model, env, future, points)
        _add_diagnostics(page, model, show_folds=points is not None)
        page["odmap"] = odmap(model, title, page.get("scenarios"))
        templates = jinja2.Environment(
            loader=jinja2.PackageLoader("xsdm.report", "."), autoescape=True
        )
        staged.write_text(templates.get_template("page.html").render(page), encoding="utf-8")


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


def _novel_share(mess: xr.DataArray) -> xr.DataArray:
    outside, whole = class_areas(mess, [-LARGEST_VALUE, -1e-30])
    return 100 * outside / whole


def _add_maps(
    page: dict[str, Any], model: Model, env: xr.Dataset, future: xr.Dataset | None, points: Any
) -> None:
    suitability, mess = predict(env, model), novelty(env, model)["mess"]
    page["main_map"] = _map(suitability, "Habitat suitability, from 0 (low) to 1 (high).", points)
    page["maps"] = [
        _map(
            binary(suitability, model.threshold),
            f"Habitat with a suitability of {model.threshold:.2f} or more.",
        ),
        _map(mess, "Similarity to the training sites. In red, the model extrapolates."),
    ]
    if model.scorer.has_spread:
        page["maps"].append(
            _map(
                uncertainty(env, model),
                "The standard deviation of suitability among the model's parts.",
            )
        )
    has_areas = Grid.of(env).crs is not None and suitability.ndim == 2
    if has_areas:
        page["classes"] = area(suitability)
        page["suitable_km2"] = area(suitability, threshold=model.threshold)
        page["suitable_percent"] = 100 * page["suitable_km2"] / page["classes"]["km2"].sum()
        if (share := float(_novel_share(mess))) >= 1:
            page["cautions"].append(
                f"{share:.0f}% of the mapped area lies outside the conditions that the model "
                "was trained on."
            )
    if future is not None:
        change = range_change(suitability, predict(future, model), threshold=model.threshold)
        page["change_map"] = _map(
            change.map, "Range change, if the species can reach all new habitat."
        )
        if has_areas:
            page["change"] = change.areas.assign(
                novel=_novel_share(novelty(future, model)["mess"]).values.ravel()
            )
            page["change"].index = [
                ", ".join(map(str, k if isinstance(k, tuple) else [k])) for k in change.areas.index
            ]
            if (share := page["change"]["novel"].max()) >= 1:
                page["cautions"].append(
                    f"In the scenarios, up to {share:.0f}% of the area has conditions that the "
                    "model never saw. Range change there is a guess."
                )
            if (unknown := (change.areas["unknown"] / change.areas["current"]).max()) > 0:
                page["cautions"].append(
                    f"Scenarios have no data for up to {100 * unknown:.2g}% of today's habitat. "
                    "It counts as neither lost nor kept."
                )
            page["scenarios"] = "; ".join(page["change"].index)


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
