"""Whether a species' niche differs between two ranges, after Broennimann et al. (2012)."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, TypeVar

import numpy as np
import pandas as pd
import xarray as xr

from xsdm.arrays import Array
from xsdm.common.docstrings import described
from xsdm.common.messages import listing, warn
from xsdm.common.names import match_names
from xsdm.common.seeds import RandomState, as_seed
from xsdm.evaluation.niche_nulls import equivalency_null, share_at_least, similarity_null
from xsdm.evaluation.niche_space import CENTRES, Range, cells_of, dynamics, overlap
from xsdm.grid.points import Points
from xsdm.prepare.matching import Match
from xsdm.prepare.pca import PCA
from xsdm.sites.options import SiteOptions
from xsdm.sites.ranges import Mask, RangeSites, Region, range_sites

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Item = TypeVar("Item")

_RANGES = ("native", "invaded")
_INDICES = ["D", "I"]
_OUTSIDE = "presences beyond the region's conditions"
_MUCH_OUTSIDE = 0.1


@dataclass(frozen=True, eq=False, repr=False)
class NicheShift:
    """The result of ``niche_shift``.

    Attributes
    ----------
    D, I
        Schoener's and Warren's overlap of the two niches, from 0 to 1.
    expansion, stability, unfilling
        Within the conditions that both regions offer: the shares of the invaded niche outside and
        inside the native one, and the share of the native niche that the invader has not filled.
        NaN if the niche lies wholly beyond those conditions.
    novel
        The share of the invaded niche beyond those conditions, which the three above leave out.
    p_values
        A row per test and a column per index. A small value for ``equivalency`` says that the
        niches differ; for ``similarity``, that they are more alike than chance would have them.
    null
        The indices in each repeat of each test.
    space
        On the two axes, for each ``range``: the density of the records (``occupied``) and of the
        background (``available``), each scaled to a peak of 1; and where both have ``shared``
        conditions.
    pca
        The fitted ``PCA``, with its ``loadings_``; None if there are just two predictors.
    counts
        For each range, the sites that were used and those that were left out.
    regions
        Each range's region, in words.
    """

    D: float
    I: float  # noqa: E741 - the index's own name
    expansion: float
    stability: float
    unfilling: float
    novel: float
    p_values: pd.DataFrame
    null: pd.DataFrame
    space: xr.Dataset
    pca: PCA | None
    counts: pd.DataFrame
    regions: dict[str, str]

    @property
    def indices(self) -> pd.Series:
        """D, I and the shares, by name."""
        names = [*_INDICES, "expansion", "stability", "unfilling", "novel"]
        return pd.Series({name: getattr(self, name) for name in names})

    @described()
    def plot(self, figure: Figure | None = None) -> Array:
        """Draw both niches within their regions' conditions, and D against each test's repeats.

        Returns
        -------
        numpy.ndarray
            The matplotlib axes: the niches, and then any tests.
        """
        from xsdm.report.niche_plots import plot_shift

        return plot_shift(self, figure)

    def __repr__(self) -> str:
        lines = [", ".join(f"{name} {value:.2f}" for name, value in self.indices.items())]
        lines += [f"{test}: p = {p:.3g} for D" for test, p in self.p_values["D"].dropna().items()]
        lines += [
            f"{name}: {self.counts[name]['presences']:,} presences; the region is {region}"
            for name, region in self.regions.items()
        ]
        return "\n  ".join(["<xsdm.NicheShift>", *lines])


@described(SiteOptions)
def niche_shift(
    env: Region | tuple[Region, Region],
    native: Points,
    invaded: Points,
    *,
    mask: Mask | tuple[Mask, Mask] = None,
    predictors: Iterable[Hashable] | None = None,
    corrected: bool = True,
    trim: float = 0.0,
    marginal: float = 0.0,
    repeats: int = 999,
    response: Hashable | Literal[False] | None = None,
    match: Match = None,
    thin: bool = True,
    random_state: RandomState = None,
) -> NicheShift:
    """Compare the conditions that a species occupies in two ranges, or those of two species.

    The records and the background of both regions are smoothed on 100 × 100 cells of two axes:
    the first two principal components of both backgrounds, or the predictors if there are two.

    Parameters
    ----------
    env
        The predictors: one Dataset that covers both ranges, or a pair with the native region's
        first. A table of background may stand for a Dataset, if the records hold the predictors.
    native, invaded
        The records of each range.
    mask
        The regions, as a pair of boolean layers, or one for both; "all" is the whole grid. By
        default each Dataset of a pair is a region, and within a single Dataset each region is a
        buffer around the records, as for ``fit``.
    predictors
        The layers or columns to use. By default all the numeric ones.
    corrected
        For D, I and the tests, divide the records' density by the background's. False compares
        the conditions that are occupied, which differ between regions even for one niche.
    trim
        The share of the records, and of the background, whose sparse conditions are cut off. With
        0, one stray record widens the niche; 0.05 is usual for unchecked records.
    marginal
        For expansion, stability and unfilling, ignore this share of each region's conditions, the
        rarest first.
    repeats
        For each test; 0 for no tests.
    response
        The column that says which rows are presences; the others are left out. False says that
        every row is one.

    Returns
    -------
    NicheShift
        The indices, the tests and a ``plot``.

    Examples
    --------
    >>> env = xsdm.datasets.virtual_landscape((60, 80))[["temperature", "rainfall"]]
    >>> cool = xsdm.datasets.virtual_species(env, {"temperature": (6, 1.5)})
    >>> warm = xsdm.datasets.virtual_species(env, {"temperature": (10, 1.5)})
    >>> records = [each.presences(100, random_state=0) for each in (cool, warm)]
    >>> shift = xsdm.niche_shift(env, *records, repeats=99, random_state=0)
    >>> float(shift.p_values.loc["equivalency", "D"])
    0.01
    """
    _check_settings(trim, marginal, repeats)
    if mask is None and isinstance(env, tuple | list):
        mask = "all"
    options = SiteOptions(predictors=predictors, response=response, match=match, thin=thin)
    given = zip(_RANGES, _pair("env", env), (native, invaded), _pair("mask", mask), strict=True)
    sites = [
        range_sites(name, region, records, replace(options, mask=own))
        for name, region, records, own in given
    ]
    pca, sites = _on_two_axes(_with_same_columns(*sites))
    ranges, coords = _on_grid(sites, trim, pca)
    counts = {
        name: own.counts | {_OUTSIDE: _count_outside(name, each)}
        for name, own, each in zip(_RANGES, sites, ranges, strict=True)
    }
    first, second = ranges
    observed = overlap(*(each.niche(each.records, corrected=corrected) for each in ranges))
    shared = first.common(marginal) & second.common(marginal)
    p_values, null = _test(ranges, observed, repeats, as_seed(random_state), corrected=corrected)
    return NicheShift(
        *observed,
        **dynamics(first, second, shared),
        p_values=p_values,
        null=null,
        space=_space(ranges, shared, coords),
        pca=pca,
        counts=pd.DataFrame(counts).fillna(0).astype(int),
        regions={name: own.area for name, own in zip(_RANGES, sites, strict=True)},
    )


def _check_settings(trim: float, marginal: float, repeats: int) -> None:
    for name, share in ("trim", trim), ("marginal", marginal):
        if not 0 <= share < 1:
            raise ValueError(f"{name} must be a share from 0 to below 1, got {share!r}.")
    if not isinstance(repeats, int | np.integer) or repeats < 0:
        raise ValueError(f"repeats must be a whole number, or 0 for no tests; got {repeats!r}.")


def _pair(name: str, value: Item | tuple[Item, Item]) -> tuple[Item, Item]:
    if not isinstance(value, tuple | list):
        return value, value
    if len(value) != len(_RANGES):
        raise ValueError(f"{name} must be one for both ranges, or a pair; got {len(value)}.")
    return value[0], value[1]


def _with_same_columns(native: RangeSites, invaded: RangeSites) -> list[RangeSites]:
    names = list(native.records)
    spelt = match_names(names, invaded.records.columns, "the invaded region")
    match_names(list(invaded.records), names, "the native region")
    records = invaded.records[spelt].set_axis(names, axis=1)
    background = invaded.background[spelt].set_axis(names, axis=1)
    return [native, replace(invaded, records=records, background=background)]


def _on_two_axes(sites: list[RangeSites]) -> tuple[PCA | None, list[RangeSites]]:
    background = pd.concat([each.background for each in sites])
    varied = background.loc[:, background.max() > background.min()]
    if varied.shape[1] < 2 or np.linalg.matrix_rank(varied.corr(), tol=1e-9) < 2:
        raise ValueError(
            "A niche needs two numeric predictors that vary apart from each other, but has only "
            f"{listing(background.columns)}. Add another."
        )
    if background.shape[1] == 2:
        return None, sites
    pca = PCA(n_components=2).fit(background)
    return pca, [
        replace(own, records=pca.transform(own.records), background=pca.transform(own.background))
        for own in sites
    ]


def _on_grid(
    sites: Sequence[RangeSites], trim: float, pca: PCA | None
) -> tuple[list[Range], dict[Hashable, xr.Variable]]:
    """The ranges on axes from 0 to 1, and the cells' centres in the axes' own units."""
    everything = pd.concat([table for own in sites for table in (own.records, own.background)])
    low = everything.min()
    span = everything.max() - low

    def scaled(table: pd.DataFrame) -> Array:
        return ((table - low) / span).to_numpy()

    coords: dict[Hashable, xr.Variable] = {}
    for k, axis in enumerate(everything):
        label = str(axis)
        if pca is not None:
            label = f"PC{k + 1} ({pca.explained_variance_ratio_[k]:.0%} of the variance)"
        coords[axis] = xr.Variable((axis,), low[axis] + span[axis] * CENTRES, {"long_name": label})
    return [Range(scaled(own.records), scaled(own.background), trim) for own in sites], coords


def _count_outside(name: str, own: Range) -> int:
    """Records in conditions that their own region lacks have no part in the niche."""
    is_outside = own.available[cells_of(own.records)] == 0
    cause = f"of the {name} records lie in conditions that their region lacks."
    remedy = "Check the order and the units of records and regions, or give more background."
    if is_outside.all() or not own.occupied.any():
        raise ValueError(f"All {cause} {remedy}")
    if is_outside.mean() > own.trim + _MUCH_OUTSIDE:
        warn(f"{is_outside.sum():,} {cause} {remedy}")
    return int(is_outside.sum())


def _test(
    ranges: Sequence[Range],
    observed: tuple[float, float],
    repeats: int,
    seed: int,
    *,
    corrected: bool,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The p-values, and the repeats behind them."""
    # Each test's null model, and whether a low or a high overlap speaks against it.
    tests = {"equivalency": (equivalency_null, -1), "similarity": (similarity_null, 1)}
    p_values = pd.DataFrame(np.nan, pd.Index(list(tests), name="test"), _INDICES)
    nulls = {}
    for test, (draw, sign) in tests.items():
        null = np.empty((0, len(_INDICES)))
        if repeats:
            null = draw(ranges[0], ranges[1], repeats, seed, corrected=corrected)
            p_values.loc[test] = share_at_least(sign * null, sign * np.array(observed))
        nulls[test] = pd.DataFrame(null, columns=_INDICES)
    return p_values, pd.concat(nulls, names=["test", "repeat"])


def _space(
    ranges: Sequence[Range], shared: Array, coords: dict[Hashable, xr.Variable]
) -> xr.Dataset:
    dims = ("range", *coords)
    variables = {
        "occupied": (dims, np.array([own.occupied / own.occupied.max() for own in ranges])),
        "available": (dims, np.array([own.available / own.available.max() for own in ranges])),
        "shared": (dims[1:], shared),
    }
    return xr.Dataset(variables, {"range": list(_RANGES), **coords})
