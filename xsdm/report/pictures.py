"""The pictures of a report that need no map, as PNG with captions."""

import base64
import io
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from xsdm.explain import permutation_importance
from xsdm.explain.shapley_values import BASELINE
from xsdm.fitting.model import Model
from xsdm.project.applicability import applicability_scorer
from xsdm.report.labels import quantity
from xsdm.report.model_plots import draw_importance
from xsdm.report.shapley_charts import MOST_ROWS, some_sites
from xsdm.report.style import style
from xsdm.scorers.base import Scorer

_DPI = 120
_PAGE_DPI = 96
_MOST_CURVES = 12
_EXPLAINED_VALUES = 1200  # Sites times predictors, which is what Shapley values cost.
_EXPLAINED_SITES = 40, 200


@dataclass(frozen=True)
class Picture:
    png: bytes
    caption: str

    @classmethod
    def of(
        cls, draw: Callable[[Figure], object], caption: str, size: tuple[float, float] = (5, 4.4)
    ) -> "Picture":
        return cls(as_png(draw, size), caption)

    @property
    def width(self) -> int:
        """In a page's pixels. Drawn at its own size, every picture has type of one size."""
        return round(int.from_bytes(self.png[16:20], "big") * _PAGE_DPI / _DPI)

    @property
    def data(self) -> str:
        return base64.b64encode(self.png).decode()


@dataclass(frozen=True)
class ModelPictures:
    """What can be done while the maps are scored."""

    responses: Picture
    shapley: Picture | None
    importance: Picture | None = None
    checks: list[Picture] = field(default_factory=list)
    applicability: Scorer | None = None
    """It is weighted by the same importances."""


def as_png(draw: Callable[[Figure], object], size: tuple[float, float] = (5, 4.4)) -> bytes:
    figure = Figure(figsize=size, layout="constrained")
    buffer = io.BytesIO()
    with style():
        draw(figure)
    figure.savefig(buffer, format="png", dpi=_DPI, bbox_inches="tight", metadata={"Software": None})
    return buffer.getvalue()


def model_pictures(model: Model, *, records: bool = True, is_mapped: bool = True) -> ModelPictures:
    table = permutation_importance(model) if len(model.held_out) else None
    ranked = model.predictors if table is None else list(table.index)
    return ModelPictures(
        _responses(model, ranked[:_MOST_CURVES]),
        _shapley(model),
        None if table is None else _importance(model, table),
        [] if table is None else _checks(model, records=records),
        _applicability(model, table) if is_mapped else None,
    )


def _responses(model: Model, names: list[object]) -> Picture:
    marked = "occupied sites" if model.training.family.is_count else "presences"
    caption = f"Mean {quantity(model)} as each predictor varies. Ticks mark the {marked}."
    if model.refits:
        caption += " Bands are 90% intervals."
    points = 20 if model.refits else 50  # Each refit costs as much again.
    return Picture.of(lambda f: model.plot.response(names, figure=f, points=points), caption)


def _importance(model: Model, table: pd.DataFrame) -> Picture:
    return Picture.of(
        lambda figure: draw_importance(figure.add_subplot(), model, table),
        "How much the model relies on each predictor. Correlated predictors can hide each other.",
        size=(8, 1 + 0.26 * len(table)),
    )


def _shapley(model: Model) -> Picture | None:
    if BASELINE in model.predictors:
        return None
    count = len(model.predictors)
    classes = " Classes are grey." if model.schema.categorical else ""
    sites = some_sites(model, int(np.clip(_EXPLAINED_VALUES // count, *_EXPLAINED_SITES)))
    return Picture.of(
        lambda figure: model.plot.shapley(sites, ax=figure.add_subplot()),
        f"How far each predictor raises or lowers the {quantity(model)} at {len(sites)} of the "
        f"training sites (Shapley values), coloured by its own value there.{classes}",
        size=(8, 1.3 + 0.3 * min(count, MOST_ROWS)),
    )


def _checks(model: Model, *, records: bool) -> list[Picture]:
    plot = model.plot
    sites = model.training
    if sites.family.is_count:
        captions = {
            plot.observed: "Each site, predicted by a model that never saw it.",
            plot.calibration: "The same, in tenths of the sites. On the line, the level is right.",
        }
    else:
        captions = {
            plot.roc: "Each fold, scored by a model that never saw it.",
            plot.calibration: f"Whether held-out presences follow the {quantity(model)}.",
        }
    if records and sites.places is not None:
        folds = "The survey's folds" if sites.is_integrated else "The folds"
        captions[plot.folds] = f"{folds}. Markers are presences."
    return [
        _on_axes(draw, caption, (5.6 if draw == plot.folds else 4.2, 4))
        for draw, caption in captions.items()
    ]


def _on_axes(draw: Callable[..., object], caption: str, size: tuple[float, float]) -> Picture:
    return Picture.of(lambda figure: draw(ax=figure.add_subplot()), caption, size)


def _applicability(model: Model, table: pd.DataFrame | None) -> Scorer | None:
    weights = table["importance"] if table is not None and (table["importance"] > 0).any() else None
    try:
        return applicability_scorer(model, weights)
    except ValueError:  # Its sites are all alike, or were all held out together.
        return None
