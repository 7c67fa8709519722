"""Methods that describe the presences alone. A class without any presence scores zero."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from xsdm.arrays import Array
from xsdm.common.docstrings import described
from xsdm.common.messages import CannotFitError, check_choice
from xsdm.models.base import Estimator
from xsdm.models.encoding import category_table
from xsdm.models.fitted import Fitted
from xsdm.scorers.affine import Affine
from xsdm.scorers.compose import chain, total
from xsdm.scorers.curves import Curve, Curves
from xsdm.scorers.links import ChiSquareTail
from xsdm.scorers.nearest import Nearest
from xsdm.sites.table import Sites

_ONE_MINUS = Affine.row(np.array([-1.0]), 1.0)


@dataclass(kw_only=True, repr=False, eq=False)
class _Envelope(Estimator):
    needs_background: ClassVar = False
    gives_probabilities: ClassVar = False

    def _enclose(self, presences: Sites) -> Fitted:
        raise NotImplementedError

    def _learn(self, sites: Sites, seed: int) -> Fitted:
        presences = sites[sites.y]
        occupied = [
            category_table(k, np.isin(np.arange(sites.levels[k]), presences.X[:, k]))
            for k in sites.categories
        ]
        if not occupied:
            return self._enclose(presences)
        allowed = Curves.of(occupied, "min")
        if not sites.numeric:
            return Fitted(allowed, allowed)
        envelope = self._enclose(presences)
        return Fitted(total([envelope.scorer, allowed], "product"), envelope.link_scorer)


def _distinct(presences: Sites, column: int) -> tuple[Array, Array]:
    """A column's sorted values, and the share of the presences at each."""
    values, position = np.unique(presences.X[:, column], return_inverse=True)
    return values, np.bincount(position, presences.weight) / presences.weight.sum()


def _ranges(presences: Sites) -> Array:
    """A predictor that is constant among the presences counts any difference at face value."""
    spans = np.ptp(presences.X, axis=0)
    return np.where(spans > 0, spans, 1.0)


@described()
@dataclass(kw_only=True, repr=False, eq=False)
class Bioclim(_Envelope):
    """The percentile envelope (Nix 1986): 1 at the presences' median, 0 outside their range.

    Parameters
    ----------
    tails
        "both"; or "low" or "high" to penalise only that side.
    """

    tails: str = "both"

    def _enclose(self, presences: Sites) -> Fitted:
        check_choice("value of tails", self.tails, ("both", "low", "high"))

        def score(rank: Array) -> Array:
            sides = {"low": [rank], "high": [1 - rank], "both": [rank, 1 - rank]}[self.tails]
            return np.clip(2 * np.min(sides, axis=0), 0, 1)

        curves = []
        for column in presences.numeric:
            values, shares = _distinct(presences, column)
            below = np.r_[0, np.cumsum(shares)[:-1], 1]
            at_values = score(below[:-1] + shares / 2)
            curves.append(Curve.at_points(column, values, at_values, score(below)))
        scorer = Curves.of(curves, "min")
        return Fitted(scorer, scorer)


@described()
@dataclass(kw_only=True, repr=False, eq=False)
class Domain(_Envelope):
    """One minus a Gower distance to the presences.

    Parameters
    ----------
    variant
        "carpenter" (Carpenter et al. 1993) averages over predictors and takes the nearest
        presence, for which weights have no meaning. "dismo" averages over presences and takes
        the worst predictor.
    """

    variant: str = "carpenter"

    def _enclose(self, presences: Sites) -> Fitted:
        check_choice("variant", self.variant, ("carpenter", "dismo"))
        numeric = presences.numeric
        ranges = _ranges(presences)
        if self.variant == "carpenter":
            weights = np.diag(1 / ranges)[numeric] / len(numeric)
            nearest = Nearest(presences.X @ weights.T, squared=False)
            scaling = Affine(weights, np.zeros(len(numeric)))
            return Fitted.linked("clip", scaling, nearest, _ONE_MINUS)
        curves = []
        for column in numeric:
            values, shares = _distinct(presences, column)
            scaled = (values - values[0]) / ranges[column]
            # The mean distance to sorted points is a prefix sum, and straight between them.
            share_below = np.cumsum(shares)
            sum_below = np.cumsum(shares * scaled)
            distance = scaled * (2 * share_below - 1) + sum_below[-1] - 2 * sum_below
            margins = (1 - distance[[0, -1]]) * ranges[column]
            knots = np.r_[values[0] - margins[0], values, values[-1] + margins[1]]
            knots, first = np.unique(knots, return_index=True)
            curves.append(Curve.through(column, knots, np.r_[0, 1 - distance, 0][first]))
        return Fitted.linked("clip", Curves.of(curves, "min"))


@described()
@dataclass(kw_only=True, repr=False, eq=False)
class Mahalanobis(_Envelope):
    """Distance in the presences' own covariance, as a χ² tail probability.

    ``decision_function`` is ``1 - D²``. Directions in which the presences do not vary are ignored.

    Parameters
    ----------
    variant
        "centroid" (Farber and Kadmon 2003) measures to the presences' mean; "nearest" to the
        nearest presence, as dismo does.
    """

    variant: str = "centroid"

    def _enclose(self, presences: Sites) -> Fitted:
        check_choice("variant", self.variant, ("centroid", "nearest"))
        varied = [k for k in presences.numeric if np.ptp(presences.X[:, k])]
        if not varied:
            raise CannotFitError("Mahalanobis needs more than one sample of presences that differ.")
        scaling = np.diag(1 / _ranges(presences))[varied]
        scaled = presences.X @ scaling.T
        covariance = np.atleast_2d(np.cov(scaled.T, aweights=presences.weight))
        variances, axes = np.linalg.eigh(covariance)
        spanned = variances > 1e-10 * variances[-1]
        if spanned.sum() < len(presences.numeric):
            self.notes_.append(
                f"The presences span only {spanned.sum()} of the {len(presences.numeric)} "
                "dimensions of the predictors; Mahalanobis ignores the others."
            )
        weights = (axes[:, spanned] / np.sqrt(variances[spanned])).T @ scaling
        centre = np.average(presences.X, axis=0, weights=presences.weight)
        points = presences.X if self.variant == "nearest" else centre[None]
        nearest = Nearest((points - centre) @ weights.T, squared=True)
        raw = chain(Affine(weights, -weights @ centre), nearest, _ONE_MINUS)
        return Fitted.linked(ChiSquareTail(len(weights)), raw)
