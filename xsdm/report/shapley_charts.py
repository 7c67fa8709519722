"""Shapley values as a waterfall for one site, and as a summary of many."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from scipy.stats import rankdata

from xsdm.arrays import Array
from xsdm.explain.shapley_values import BASELINE
from xsdm.fitting.model import Model
from xsdm.report.labels import class_names, map_label, predictor_label, quantity, rounded
from xsdm.report.style import BLUE, VERMILION, styled

MOST_ROWS = 12
_VALUE_COLOURS = "plasma"
_SWARM_BINS = 60


def some_sites(model: Model, count: int) -> pd.DataFrame:
    """The predictors at a fixed sample of the training sites, of which up to half are presences."""
    sites = model.training.complete
    rng = np.random.default_rng(0)
    ones, zeros = (rng.permutation(np.flatnonzero(rows)) for rows in (sites.y, ~sites.y))
    ones = ones[: max(count // 2, count - len(zeros))]
    return sites[np.r_[ones, zeros[: count - len(ones)]]].table


@styled
def draw_waterfall(ax: Axes, model: Model, values: pd.Series, site: Array) -> Axes:
    """From the baseline at the top to the prediction. ``site`` holds the predictors' values."""
    baseline = values[BASELINE]
    steps = values.drop(BASELINE)
    order = np.argsort(-steps.abs().to_numpy(), kind="stable")
    named = order if len(order) <= MOST_ROWS else order[: MOST_ROWS - 1]
    labels = [_with_value(model, k, site[k]) for k in named]
    sizes = steps.to_numpy()[named]
    if len(rest := order[len(named) :]):
        labels.append(f"{len(rest)} other predictors")
        sizes = np.append(sizes, steps.iloc[rest].sum())
    ends = baseline + np.cumsum(sizes)
    rows = np.arange(len(sizes))
    colours = np.where(sizes < 0, VERMILION, BLUE)
    ax.use_sticky_edges = False
    bars = ax.barh(rows, sizes, 0.7, ends - sizes, color=colours, tick_label=labels)
    decimals = int(np.clip(2 - np.floor(np.log10(np.abs(sizes).max() or 1)), 0, 9))
    texts = [f"{size:+z.{decimals}f}".replace("-", "−") for size in sizes]
    ax.bar_label(bars, texts, padding=3, fontsize="small")
    ax.vlines(ends[:-1], rows[:-1] - 0.35, rows[1:] + 0.35, color="grey", linewidth=0.7)
    for level, name, line in (baseline, "baseline", ":"), (ends[-1], "prediction", "--"):
        label = f"{name}: {level:z.{decimals}f}"
        ax.axvline(level, color="grey", linestyle=line, linewidth=1, label=label, zorder=0)
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
    ax.margins(x=0.2)
    ax.invert_yaxis()
    ax.set_xlabel(map_label(model))
    return ax


def _with_value(model: Model, position: int, value: float) -> str:
    name = model.predictors[position]
    text = f"{value:.4g}" if abs(value) < 1000 else rounded(value)
    if name in model.schema.categorical:
        (text,) = class_names(model, name, model.schema.decode(name, np.array([value])))
    return f"{predictor_label(model, name)} = {text}"


@styled
def draw_summary(ax: Axes, model: Model, values: pd.DataFrame, X: Array) -> Axes:
    """A dot for each site and predictor, with the predictor of most effect on top."""
    is_known = values[BASELINE].notna().to_numpy()
    if not is_known.any():
        raise ValueError("No row of the table has all the predictors. Pass some that do.")
    effects = values.drop(columns=BASELINE).to_numpy()[is_known]
    order = np.argsort(-np.abs(effects).mean(axis=0), kind="stable")[:MOST_ROWS][::-1]
    bins = np.round(effects / (np.ptp(effects) or 1) * _SWARM_BINS)
    heights = np.column_stack([row + _swarm(bins[:, k]) for row, k in enumerate(order)])
    scale = ScalarMappable(cmap=_VALUE_COLOURS)
    scale.set_clim(0, 1)
    # Short of the scale's pale end, which would not show on white.
    colours = scale.to_rgba(0.9 * rankdata(X[is_known][:, order], axis=0).ravel() / len(effects))
    colours[np.tile(model.schema.is_categorical[order], len(effects))] = 0.5, 0.5, 0.5, 1
    ax.axvline(0, color="grey", linewidth=0.7, zorder=0)
    ax.scatter(effects[:, order].ravel(), heights.ravel(), s=9, c=colours, linewidths=0)
    ax.set_yticks(range(len(order)), [predictor_label(model, model.predictors[k]) for k in order])
    ax.set(xlabel=f"Effect on the {quantity(model)}", ylim=(-0.6, len(order) - 0.4))
    bar = ax.figure.colorbar(scale, ax=ax, aspect=30, label="Value")
    bar.ax.set_ylim(0, 0.9)
    bar.set_ticks([0, 0.9], labels=["low", "high"])
    return ax


def _swarm(bins: Array) -> Array:
    """Dots of one bin stack up on either side of their row."""
    rank = pd.Series(bins).groupby(bins).cumcount().to_numpy()
    offsets = (rank + 1) // 2 * (-1.0) ** rank
    return np.asarray(0.38 * offsets / max(np.abs(offsets).max(), 4))
