"""Generalised linear models."""

from dataclasses import dataclass

import numpy as np

from xsdm.common.messages import check_choice
from xsdm.models.base import Estimator, Lowered
from xsdm.models.rows import Rows, category_table, safe_scale
from xsdm.models.solvers.logistic import fit_logistic, logistic_loss
from xsdm.scorers.affine import Affine, Products
from xsdm.scorers.base import Array, Scorer
from xsdm.scorers.compose import chain, total
from xsdm.scorers.curves import Curves


def indicators(rows: Rows, column: int) -> Array:
    """A row per class."""
    return (np.arange(rows.levels[column])[:, None] == rows.X[:, column]).astype(float)


@dataclass(kw_only=True, repr=False, eq=False)
class GLM(Estimator):
    """Unpenalised regression on each predictor, with a coefficient for each class.

    Parameters
    ----------
    family
        "binomial" is logistic regression. "gaussian" is least squares, as in Konowalik and Nosol
        (2021): ``predict_proba`` clips it to 0-1, and ``decision_function`` does not.
    terms
        "quadratic" adds each number's square, which allows an optimum; "linear" does not.
    """

    family: str = "binomial"
    terms: str = "quadratic"

    def _learn(self, rows: Rows, seed: int) -> Lowered:
        check_choice("family", self.family, ("binomial", "gaussian"))
        check_choice("value of terms", self.terms, ("linear", "quadratic"))
        centre, scale, numeric = rows.X.mean(axis=0), safe_scale(rows.X), rows.numeric
        standardise = Affine(np.diag(1 / scale)[numeric], -(centre / scale)[numeric])
        z = ((rows.X - centre) / scale).T[numeric]
        squared = z**2 if self.terms == "quadratic" else z[:0]
        blocks = [
            np.ones((1, len(rows))),
            z,
            squared,
            *(indicators(rows, k)[1:] for k in rows.categories),
        ]
        beta = self._solve(np.concatenate(blocks), rows)
        intercept, slopes, bends, *classes = np.split(
            beta, np.cumsum([len(b) for b in blocks])[:-1]
        )
        parts: list[Scorer] = [standardise.then(Affine.row(slopes, intercept[0]))]
        if len(bends):
            pairs, unbounded = np.arange(len(z)).repeat(2).reshape(-1, 2), np.full(len(z), np.inf)
            parts.append(chain(standardise, Products(pairs, bends, -unbounded, unbounded)))
        if classes:
            tables = zip(rows.categories, classes, strict=True)
            parts.append(Curves.of([category_table(k, np.r_[0, b]) for k, b in tables], "sum"))
        return Lowered.linked("logistic" if self.family == "binomial" else "clip", total(parts))

    def _solve(self, columns: Array, rows: Rows) -> Array:
        if self.family == "gaussian":
            root = np.sqrt(rows.weights)
            return np.linalg.lstsq((columns * root).T, rows.y * root, rcond=1e-9)[0]
        # So slight a ridge changes nothing unless the classes separate, and then keeps β finite.
        ridge = np.full(len(columns), 1e-10 * rows.weights.sum())
        beta = fit_logistic(columns, rows.y, rows.weights, ridge)[0]
        if logistic_loss(beta @ columns, rows.y, rows.weights) < 1e-3 * rows.weights.sum():
            self.notes_.append(
                "The predictors separate the presences perfectly, so the GLM is overconfident. Use "
                "fewer predictors, or 'gam' or 'maxent'."
            )
        return beta
