"""Generalised additive models."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd
from scipy import linalg
from scipy.interpolate import CubicSpline

from xsdm.arrays import Array
from xsdm.common.docstrings import described
from xsdm.models.abundance import counts_of, from_log_rate
from xsdm.models.base import Estimator
from xsdm.models.encoding import category_table
from xsdm.models.fitted import Fitted
from xsdm.models.glm import indicators
from xsdm.models.solvers.logistic import Binary, Likelihood, cholesky, fit_penalised
from xsdm.scorers.affine import Affine
from xsdm.scorers.base import Scorer
from xsdm.scorers.compose import total
from xsdm.scorers.curves import Curve, Curves
from xsdm.sites.table import Sites

_PENALTY_RANGE = 1e-2, 1e6


@dataclass(frozen=True)
class _Smooth:
    """A natural cubic spline, as a slope and as bends whose curvature penalty is a plain ridge."""

    knots: Array
    at_knots: Array
    """A column per basis function."""
    columns: Array

    @classmethod
    def of(cls, x: Array, n_knots: int) -> _Smooth:
        distinct = np.unique(x)
        knots = np.quantile(distinct, np.linspace(0, 1, min(n_knots, len(distinct))))
        cardinal = CubicSpline(knots, np.eye(len(knots)), bc_type="natural")
        # The second derivative is straight between knots, so its square integrates exactly.
        bend = cardinal(knots, 2)
        gaps = np.diff(knots)
        overlap = np.diag(np.r_[gaps, 0] + np.r_[0, gaps]) / 3
        overlap += (np.diag(gaps, 1) + np.diag(gaps, -1)) / 6
        values, vectors = np.linalg.eigh(bend.T @ overlap @ bend)
        bends = vectors[:, 2:] / np.sqrt(np.maximum(values[2:], 1e-12 * values[-1]))
        at_knots = np.column_stack([(knots - x.mean()) / x.std(), bends])
        columns = (cardinal(x) @ at_knots).T
        mean = columns.mean(axis=1)
        size = np.ones(len(columns))
        size[1:] = np.sqrt(columns[1:].var(axis=1).sum())
        return cls(knots, (at_knots - mean) / size, (columns - mean[:, None]) / size[:, None])

    def curve(self, column: int, beta: Array) -> Curve:
        """Straight beyond the outer knots."""
        spline = CubicSpline(self.knots, self.at_knots @ beta, bc_type="natural")
        first, last = ([spline(end), spline(end, 1), 0, 0] for end in self.knots[[0, -1]])
        pieces = np.vstack([first, spline.c[::-1].T, last])
        return Curve(column, self.knots, np.r_[self.knots[0], self.knots], pieces)


@described()
@dataclass(kw_only=True, repr=False, eq=False)
class GAM(Estimator):
    """Logistic regression on a penalised cubic spline of each predictor.

    Each spline's smoothness maximises the Laplace approximation of the restricted likelihood
    (REML), by the updates of Wood and Fasiolo (2017). ``edf_`` gives the degrees of freedom used.
    Counts get a log link and a negative binomial, so that clumps are not mistaken for habitat.

    Parameters
    ----------
    n_knots
        The most flexibility that a spline may have.
    select
        Also penalise the slopes and the classes, so that a useless predictor drops out. By default
        only for counts, where a slope that was fitted to noise grows exponentially.
    """

    n_knots: int = 10
    select: bool | None = None

    max_rows: ClassVar = 50_000
    takes_counts: ClassVar = True

    def _learn(self, sites: Sites, seed: int) -> Fitted:
        if self.n_knots < 3:
            raise ValueError(f"n_knots must be at least 3, got {self.n_knots!r}.")
        varied = [k for k in sites.numeric if np.ptp(sites.X[:, k])]
        smooths = {k: _Smooth.of(sites.X[:, k], self.n_knots) for k in varied}
        blocks = {k: smooth.columns for k, smooth in smooths.items()}
        blocks |= {k: indicators(sites, k) for k in sites.categories}
        owner = np.concatenate([[-1], *(np.full(len(block), k) for k, block in blocks.items())])
        is_bend = np.isin(owner, varied) & (owner == np.roll(owner, 1))
        starts_group = (np.diff(owner, prepend=-2) != 0) | (is_bend != np.roll(is_bend, 1))
        group = np.cumsum(starts_group) - 1
        columns = np.concatenate([np.ones((1, len(sites))), *blocks.values()])
        is_count = sites.family.is_count
        select = is_count if self.select is None else self.select
        is_tuned = owner >= 0 if select else is_bend
        likelihood = counts_of(sites) if is_count else Binary(sites.y, sites.weight)
        beta, freedom = _fit_by_reml(columns, likelihood, group, is_tuned)
        self.edf_ = pd.Series(
            {self.schema_.names[k]: freedom[owner == k].sum() for k in sorted(blocks)}
        )
        curves = [smooth.curve(k, beta[owner == k]) for k, smooth in smooths.items()]
        curves += [category_table(k, beta[owner == k]) for k in sites.categories]
        parts: list[Scorer] = [Affine.row(np.zeros(1), beta[0])]
        if curves:
            parts.append(Curves.of(curves, "sum"))
        if is_count:
            return from_log_rate(total(parts), sites, beta @ columns)
        return Fitted.linked("logistic", total(parts))


def _fit_by_reml(
    columns: Array, likelihood: Likelihood, group: Array, is_tuned: Array
) -> tuple[Array, Array]:
    """Coefficients, and the effective degrees of freedom of each. A group shares one penalty."""
    penalty = np.where(is_tuned, 1.0, 1e-2)
    beta = None
    link = np.zeros(columns.shape[1])
    before = np.zeros(len(columns))
    for _ in range(40):
        steps = 4 if beta is None else 1
        likelihood = likelihood.rescaled(link)
        beta, hessian = fit_penalised(columns, likelihood, penalty, beta, steps)
        link = beta @ columns
        # Between Newton steps, tune on the quadratic approximation, which costs no pass over rows.
        target = hessian @ beta + penalty * beta
        for _ in range(5):
            covariance = linalg.cho_solve(cholesky(hessian, penalty), np.eye(len(beta)))
            freedom = np.maximum(1 - penalty * np.diag(covariance), 1e-12)
            sizes = np.bincount(group, (covariance @ target) ** 2) + 1e-100
            wanted = np.clip(np.bincount(group, freedom) / sizes, *_PENALTY_RANGE)[group]
            penalty = np.where(is_tuned, wanted, penalty)
        if np.abs(np.bincount(group, freedom - before)).max() < 0.03:
            break
        before = freedom
    return fit_penalised(columns, likelihood, penalty, beta, 2)[0], freedom
