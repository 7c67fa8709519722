"""Principal components of the predictors, as in Konowalik and Nosol (2021)."""

from collections.abc import Hashable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from xsdm.common.schema import Schema, check_present
from xsdm.grid.blockwise import reduce_blocks, score_stack, wrap_all
from xsdm.grid.lottery import draw, empty_area, keep_earliest
from xsdm.grid.moments import Moments
from xsdm.grid.sampling import Picked
from xsdm.grid.stack import Block, Stack, categorical_names, is_true
from xsdm.prepare.screening import dependent_columns, near_zero_variance
from xsdm.scorers.affine import Affine
from xsdm.scorers.tiles import score_rows

_SCREENING_CELLS = 20_000


class PCA(TransformerMixin, BaseEstimator):
    """Screen, standardise and rotate numeric predictors.

    Predictors with zero or near-zero variance go first, then those that earlier ones span.

    Parameters
    ----------
    n_components
        A number of axes; a share of the variance to explain; or "kaiser-guttman", which keeps
        the axes whose eigenvalue exceeds the mean.

    Attributes
    ----------
    eigenvalues_
        All of them, largest first.
    n_components_
        The number of axes kept.
    loadings_
        A row per predictor kept and a column per axis. Each axis's largest loading is positive.
    dropped_, drop_reasons_
        The predictors screened out, and why.
    """

    def __init__(self, *, n_components: int | float | str = "kaiser-guttman") -> None:
        self.n_components = n_components

    def fit(self, X: pd.DataFrame, y: Any = None) -> "PCA":
        """Fit to the complete rows of a table's numeric columns."""
        numeric = X.drop(columns=list(Schema.of(X).categorical))
        schema = Schema(_check_numeric(list(numeric.columns)))
        return self._fit_moments(Moments.of(schema.columns(X)), numeric.dropna())

    def _fit_moments(self, moments: Moments, sample: pd.DataFrame) -> "PCA":
        if moments.count < 2:
            raise ValueError(f"A PCA needs at least two complete cells, but has {moments.count}.")
        names = sample.columns
        flagged = near_zero_variance(sample)["near_zero_variance"].to_numpy() | (
            moments.deviation == 0
        )
        reasons = dict.fromkeys(names[flagged], "zero or near-zero variance")
        varied = np.flatnonzero(~flagged)
        dependent = varied[list(dependent_columns(moments.products[np.ix_(varied, varied)]))]
        reasons |= dict.fromkeys(names[dependent], "linear combination of others")
        kept = np.setdiff1d(varied, dependent)
        if not len(kept):
            raise ValueError("No predictor varies enough for a PCA. Widen the mask.")
        values, vectors = np.linalg.eigh(moments.correlation[np.ix_(kept, kept)])
        self.eigenvalues_ = values[::-1].copy()
        self.n_components_ = self._count_axes()
        vectors = vectors[:, ::-1][:, : self.n_components_]
        # Rounding keeps near ties from changing sides with the chunking.
        largest = np.abs(vectors).round(8).argmax(axis=0)
        vectors = vectors * np.sign(vectors[largest, np.arange(self.n_components_)])
        axes = [f"pc{k + 1}" for k in range(self.n_components_)]
        self.loadings_ = pd.DataFrame(vectors, names[kept], axes)
        self.dropped_, self.drop_reasons_ = list(reasons), reasons
        self.feature_names_in_ = np.array(names, object)
        self.mean_ = pd.Series(moments.mean, names).iloc[kept]
        self.scale_ = pd.Series(moments.deviation, names).iloc[kept]
        self.explained_variance_ratio_ = self.eigenvalues_[: self.n_components_] / len(kept)
        return self

    def _count_axes(self) -> int:
        wanted, values = self.n_components, self.eigenvalues_
        if wanted == "kaiser-guttman":
            return max(int((values > values.mean()).sum()), 1)
        if isinstance(wanted, float) and 0 < wanted < 1:
            return int(np.searchsorted(np.cumsum(values) / values.sum(), wanted)) + 1
        if isinstance(wanted, int | np.integer) and 1 <= wanted <= len(values):
            return int(wanted)
        raise ValueError(
            f"n_components must be 'kaiser-guttman', a share below 1, or a number from 1 to "
            f"{len(values)}; got {wanted!r}."
        )

    def lower(self, schema: Schema) -> tuple[Affine, Schema]:
        """The map from a schema's predictors to the axes, then the categories unchanged."""
        check_is_fitted(self)
        check_present(self.feature_names_in_, schema.names, "the predictors given to the PCA")
        passing = [name for name in schema.names if name not in self.feature_names_in_]
        weights = self.loadings_.div(self.scale_, axis=0)
        offset = np.append(-self.mean_ @ weights, np.zeros(len(passing)))
        rows = weights.reindex(list(schema.names), fill_value=0.0).to_numpy().T
        unchanged = np.eye(len(schema.names))[[schema.names.index(name) for name in passing]]
        classes = tuple(name for name in schema.categorical if name in passing)
        after = Schema((*weights.columns, *passing), classes, schema.labels)
        return Affine(np.vstack([rows, unchanged]), offset), after

    def transform(self, X: pd.DataFrame) -> pd.DataFrame:
        """The axes, with a column each. Predictors match by name."""
        check_is_fitted(self)
        schema = Schema(tuple(self.feature_names_in_))
        scorer, axes = self.lower(schema)
        scores = score_rows(scorer, schema.matrix(X), self.n_components_)
        return pd.DataFrame(scores, X.index, list(axes.names))

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        return self.loadings_.columns.to_numpy(object)


def _check_numeric(names: Sequence[Hashable]) -> tuple[Hashable, ...]:
    if not names:
        raise ValueError("A PCA needs numeric predictors, but all of these are categorical.")
    return tuple(names)


def pca(
    env: xr.Dataset,
    *,
    mask: xr.DataArray | None = None,
    n_components: int | float | str = "kaiser-guttman",
    predictors: Iterable[Hashable] | None = None,
) -> PCA:
    """Fit a ``PCA`` to the numeric layers, in one pass over the cells within ``mask``.

    The covariance uses every cell. Near-zero variance is judged on 20,000 fixed cells at most.
    """
    classes = categorical_names(env)
    names = _check_numeric(
        [name for name in Stack.of(env, predictors).names if name not in classes]
    )
    stack = Stack.of(env, names)
    stack = stack if mask is None else stack.with_layer("mask", mask)
    moments, picked = reduce_blocks(
        stack.flat("A PCA"), partial(_summarise, len(names)), _merge, "pca"
    )
    if not moments.count:
        raise empty_area(has_mask=mask is not None)
    sample = pd.DataFrame(dict(zip(names, picked[3:], strict=False)))
    return PCA(n_components=n_components)._fit_moments(moments, sample)


def _summarise(count: int, block: Block) -> tuple[Moments, Picked]:
    valid, layers = block.valid(), block.layers[:count]
    if len(block.layers) > count:
        valid &= is_true(block.layers[count])
        layers = [np.where(valid, layers[0], np.nan), *layers[1:]]
    return Moments.of(layers), draw(block, valid.astype(float), _SCREENING_CELLS, seed=0)


def _merge(parts: list[tuple[Moments, Picked]]) -> tuple[Moments, Picked]:
    moments, picked = zip(*parts, strict=True)
    return Moments.merge(moments), keep_earliest(list(picked), _SCREENING_CELLS)


def transform(env: xr.Dataset, pca: PCA) -> xr.Dataset:
    """Project on a fitted PCA: layers ``pc1``, ``pc2``, … and the categorical ones unchanged.

    Lazy if ``env`` is. ``env`` may be another region or period than the PCA was fitted to.
    """
    check_is_fitted(pca)
    schema = Schema(tuple(pca.feature_names_in_))
    stack, (scorer, axes) = Stack.of(env, schema.names), pca.lower(schema)
    scores = score_stack(stack, schema, scorer, "pca-scores", pca.n_components_)
    result = wrap_all(stack, scores, {name: {} for name in axes.names})
    return result.assign({name: env.variables[name] for name in categorical_names(env)})
