"""One GLM of records and a survey: the joint likelihood of Fithian et al. (2015).

The species is a Poisson process, whose log intensity is linear in the terms. A survey site is
occupied if its area holds a point. Records are the same points, thinned by a factor whose log is
linear in the terms of the bias layers; the background stands for the area that they came from.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy.linalg import block_diag, cho_solve

from xsdm.arrays import Array
from xsdm.common.messages import check_choice
from xsdm.models.encoding import category_table, safe_scale
from xsdm.models.fitted import Fitted
from xsdm.models.glm import indicators
from xsdm.models.solvers.logistic import cholesky, fit_penalised, weighted_gram
from xsdm.scorers.affine import Affine, Products
from xsdm.scorers.base import Scorer
from xsdm.scorers.compose import chain, total
from xsdm.scorers.curves import Curves
from xsdm.sites.table import Sites, Source

_RIDGE = 1e-8  # Changes nothing unless the likelihood has no maximum, and then keeps β finite.
_LINK_BOUNDS = -300.0, 100.0  # Keeps rates finite, and above zero, at a wild trial step.


@dataclass(frozen=True)
class _Process:
    """The likelihood of a Poisson process, whose log intensity is the link."""

    y: Array
    weights: Array
    areas: Array
    says_if_occupied: Array
    """The other rows are its points, and the background that it is integrated over."""

    def _expected(self, link: Array) -> Array:
        return self.areas * np.exp(np.clip(link, *_LINK_BOUNDS))

    def loss(self, link: Array) -> float:
        expected = self._expected(link)
        present = np.where(self.says_if_occupied, np.log(-np.expm1(-expected)), link)
        return float(self.weights @ np.where(self.y, -present, expected))

    def derivatives(self, link: Array) -> tuple[Array, Array]:
        """The curvature is the expected one, from which R's glm takes its standard errors."""
        expected = self._expected(link)
        slope = expected * np.exp(-expected) / -np.expm1(-expected)
        score = np.where(self.y, np.where(self.says_if_occupied, slope, 1), -expected)
        information = expected * np.where(self.says_if_occupied, slope, ~self.y)
        return self.weights * score, self.weights * information

    def rescaled(self, link: Array) -> Self:
        return self


@dataclass(frozen=True)
class _Polynomial:
    """A constant, each variable and perhaps its square: standardised, for the solver's sake."""

    centre: Array
    scale: Array
    is_quadratic: bool

    @classmethod
    def of(cls, values: Array, is_quadratic: bool) -> "_Polynomial":
        return cls(values.mean(axis=0), safe_scale(values), is_quadratic)

    def columns(self, values: Array) -> Array:
        z = ((values - self.centre) / self.scale).T
        return np.vstack([np.ones(len(values)), z, z**2 if self.is_quadratic else z[:0]])

    def names(self, constant: str, variables: Sequence[str]) -> list[str]:
        squares = [f"{name}^2" for name in variables] if self.is_quadratic else []
        return [constant, *variables, *squares]

    @property
    def to_own_units(self) -> Array:
        """The matrix from coefficients of ``columns`` to those of the variables as they came."""
        slope = 1 / self.scale
        shift = -self.centre / self.scale
        size = len(slope)
        matrix = np.block(
            [
                [np.ones((1, 1)), shift[None], shift[None] ** 2],
                [np.zeros((size, 1)), np.diag(slope), np.diag(2 * slope * shift)],
                [np.zeros((size, 1 + size)), np.diag(slope**2)],
            ]
        )
        return matrix if self.is_quadratic else matrix[: 1 + size, : 1 + size]

    def lower(self, beta: Array, picks: Array) -> list[Scorer]:
        """Scorers that sum to the polynomial, of the inputs that ``picks`` has a row for."""
        size = len(self.scale)
        standardise = Affine(picks / self.scale[:, None], -self.centre / self.scale)
        line = standardise.then(Affine.row(beta[1 : 1 + size], beta[0]))
        if not (self.is_quadratic and size):
            return [line]
        pairs = np.column_stack([np.arange(size)] * 2)
        unbounded = np.full(size, np.inf)
        return [line, chain(standardise, Products(pairs, beta[1 + size :], -unbounded, unbounded))]


def fit_joint_glm(sites: Sites, terms: str, bias_names: Sequence[str]) -> Fitted:
    """The chance of presence at a survey site of the median area."""
    check_choice("value of terms", terms, ("linear", "quadratic"))
    sites = sites.scored.complete.with_unit_weights()
    is_survey = sites.source == Source.SURVEY
    numbers = sites.X[:, sites.numeric]
    habitat = _Polynomial.of(numbers, terms == "quadratic")
    sampling = _Polynomial.of(sites.bias[~is_survey], terms == "quadratic")
    blocks = [
        habitat.columns(numbers),
        *(indicators(sites, column)[1:] for column in sites.categories),
        np.where(is_survey, 0.0, sampling.columns(sites.bias)),
    ]
    columns = np.vstack(blocks)
    beta, covariance = _solve(sites, columns, len(columns) - len(blocks[-1]))

    ends = np.cumsum([len(block) for block in blocks])
    polynomial, *classes, _ = np.split(beta.copy(), ends[:-1])
    polynomial[0] += np.log(np.median(sites.effort[is_survey]))
    parts = habitat.lower(polynomial, np.eye(sites.X.shape[1])[sites.numeric])
    if classes:
        tables = zip(sites.categories, classes, strict=True)
        parts.append(Curves.of([category_table(k, np.r_[0, b]) for k, b in tables], "sum"))
    fitted = Fitted.linked("cloglog", total(parts))

    class_names = _class_names(sites)
    names = [
        *habitat.names("intercept", [str(sites.schema.names[k]) for k in sites.numeric]),
        *class_names,
        *sampling.names("records", bias_names),
    ]
    units = block_diag(habitat.to_own_units, np.eye(len(class_names)), sampling.to_own_units)
    errors = np.sqrt(np.diag(units @ covariance @ units.T))
    table = {"estimate": units @ beta, "standard_error": errors}
    fitted.tables["coefficients"] = pd.DataFrame(table, pd.Index(names, name="term"))
    return fitted


def _solve(sites: Sites, columns: Array, records_term: int) -> tuple[Array, Array]:
    """The coefficients and their covariance."""
    process = _Process(sites.y, sites.weight, sites.effort, _says_if_occupied(sites))
    ridge = np.full(len(columns), _RIDGE)
    beta = fit_penalised(columns, process, ridge, _level(sites, columns, records_term))[0]
    information = weighted_gram(columns, process.derivatives(beta @ columns)[1])
    return beta, cho_solve(cholesky(information, ridge), np.eye(len(beta)))


def _says_if_occupied(sites: Sites) -> Array:
    """The rows that say only whether their area is occupied: the survey's, and perhaps all.

    Records are points, unless they and the background have areas and no site in common. Then the
    two are the occupied and the empty cells of a grid.
    """
    is_record = sites.source == Source.RECORD
    is_background = sites.source == Source.BACKGROUND
    has_area = sites.effort != 1
    if has_area[is_record].any() and has_area[is_background].any():
        values = pd.DataFrame(np.column_stack([sites.X, sites.bias, sites.effort]))
        site = pd.util.hash_pandas_object(values, index=False).to_numpy()
        is_among = np.isin(site[is_record], site[is_background])
        if not is_among.any() and pd.Index(site[is_record]).is_unique:
            return np.ones(len(sites), bool)
    return sites.source == Source.SURVEY


def _level(sites: Sites, columns: Array, records_term: int) -> Array:
    """Coefficients to start from: each source has its own mean rate everywhere."""
    is_survey = sites.source == Source.SURVEY
    survey, records = (
        np.log(sites.weight[rows] @ sites.y[rows] / (sites.weight[rows] @ sites.effort[rows]))
        for rows in (is_survey, ~is_survey)
    )
    start = np.zeros(len(columns))
    start[[0, records_term]] = survey, records - survey
    return start


def _class_names(sites: Sites) -> list[str]:
    """Each class but the first, which the intercept stands for."""
    names = []
    for column in sites.categories:
        predictor = sites.schema.names[column]
        labels = sites.schema.decode(predictor, sites.classes[column][1:])
        names += [
            f"{predictor}={label}" if isinstance(label, str) else f"{predictor}={label:.15g}"
            for label in labels
        ]
    return names
