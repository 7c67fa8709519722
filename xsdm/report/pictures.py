"""The pictures of a report, as PNG text with captions."""

import base64
import io
from collections.abc import Callable
from dataclasses import dataclass, field

from matplotlib.figure import Figure

from xsdm.explain import permutation_importance
from xsdm.fitting.model import Model
from xsdm.grid.points import Places
from xsdm.report.map_facts import MapFacts
from xsdm.report.maps import plot_map
from xsdm.report.model_plots import draw_importance
from xsdm.report.style import style

_MOST_CURVES = 12


@dataclass(frozen=True)
class Picture:
    data: str
    caption: str


@dataclass(frozen=True)
class ModelPictures:
    """Those that need no map."""

    responses: Picture
    importance: Picture | None = None
    checks: list[Picture] = field(default_factory=list)


@dataclass(frozen=True)
class MapPictures:
    main: Picture
    others: list[Picture]
    change: Picture | None


def as_png(draw: Callable[[Figure], object], size: tuple[float, float] = (5, 4.4)) -> bytes:
    figure = Figure(figsize=size, layout="constrained")
    buffer = io.BytesIO()
    with style():
        draw(figure)
    figure.savefig(buffer, format="png", dpi=120, bbox_inches="tight", metadata={"Software": None})
    return buffer.getvalue()


def _picture(
    draw: Callable[[Figure], object], caption: str, size: tuple[float, float] = (5, 4.4)
) -> Picture:
    return Picture(base64.b64encode(as_png(draw, size)).decode(), caption)


def presences(model: Model) -> Places | None:
    sites = model.training
    return None if sites.places is None else sites.places[sites.y]


def model_pictures(model: Model, *, records: bool = True) -> ModelPictures:
    plot = model.plot
    ranked = model.predictors
    importance = None
    checks = []
    if len(model.held_out):
        table = permutation_importance(model)
        ranked = list(table.index)
        importance = _picture(
            lambda figure: draw_importance(figure.add_subplot(), model, table),
            "How much the model relies on each predictor. Correlated predictors can hide each "
            "other.",
            size=(8, 1 + 0.26 * len(ranked)),
        )
        checks = [
            _picture(
                lambda figure: plot.roc(ax=figure.add_subplot()),
                "Each fold, scored by a model that never saw it.",
            ),
            _picture(
                lambda figure: plot.calibration(ax=figure.add_subplot()),
                "Whether held-out presences follow the suitability.",
            ),
        ]
        if records and model.training.places is not None:
            folds = _picture(
                lambda figure: plot.folds(ax=figure.add_subplot()),
                "The folds. Markers are presences.",
                size=(5.6, 4.4),
            )
            checks.append(folds)
    responses = _picture(
        lambda figure: plot.response(ranked[:_MOST_CURVES], figure=figure),
        "Mean suitability as each predictor varies. Ticks mark the presences.",
    )
    return ModelPictures(responses, importance, checks)


def map_pictures(model: Model, facts: MapFacts, *, records: bool = True) -> MapPictures:
    layers = facts.pictures
    has_edge = records and facts.study_area is not None
    points = presences(model) if records else None
    if points is not None and points.crs is not None and not facts.has_km:
        points = None  # They cannot be placed on a grid without a CRS.

    def draw(name: str, caption: str, marks: Places | None = None, edge: str = "edge") -> Picture:
        area = layers[edge] if has_edge else None
        return _picture(lambda f: plot_map(layers[name], marks, figure=f, study_area=area), caption)

    caption = "Habitat suitability, from 0 (low) to 1 (high)."
    others = []
    if has_edge and "close-up" in layers:
        main = draw("close-up", caption, points, "close-up edge")
        others.append(draw("suitability", "Suitability over the whole map."))
    else:
        main = draw("suitability", caption, points)
    others.append(draw("presence", f"Habitat with a suitability of {model.threshold:.2f} or more."))
    others.append(draw("mess", "Similarity to the training sites. In red, the model extrapolates."))
    if "uncertainty" in layers:
        caption = "The standard deviation of suitability among the model's parts."
        others.append(draw("uncertainty", caption))
    change = None
    if "change" in layers:
        change = draw("change", "Range change, if the species can reach all new habitat.")
    return MapPictures(main, others, change)
