"""Principal components of the predictors, as in Konowalik and Nosol (2021)."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from functools import partial
from typing import cast

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from xsdm.arrays import Array
from xsdm.common.docstrings import described
from xsdm.common.labelled import Predictors
from xsdm.common.schema import Schema, check_present
from xsdm.grid.blockwise import reduce_blocks, score_stack, wrap_all
from xsdm.grid.lottery import draw, empty_area, keep_earliest
from xsdm.grid.moments import Moments
from xsdm.grid.sampling import Picked
from xsdm.grid.stack import Block, Stack, categorical_names, is_true
from xsdm.prepare.dated_background import fixed_sample
from xsdm.prepare.matching import stepped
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

    def fit(self, X: pd.DataFrame, y: ArrayLike | None = None) -> PCA:
        """Fit to the complete rows of a table's numeric columns.

        Parameters
        ----------
        X
            A column per predictor, and a row per site.
        y
            Ignored; scikit-learn passes it.

        Returns
        -------
        PCA
            This one, fitted.
        """
        numeric = X.drop(columns=list(Schema.of(X).categorical))
        schema = Schema(_check_numeric(list(numeric.columns)))
        return self._fit_moments(Moments.of(schema.columns(X)), numeric.dropna())

    def _fit_moments(self, moments: Moments, sample: pd.DataFrame) -> PCA:
        if moments.count < 2:
            raise ValueError(f"A PCA needs at least two complete cells, but has {moments.count}.")
        names = sample.columns
        is_nearly_constant = near_zero_variance(sample)["near_zero_variance"].to_numpy()
        flagged = is_nearly_constant | (moments.deviation == 0)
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
        self.dropped_ = list(reasons)
        self.drop_reasons_ = reasons
        self.feature_names_in_ = np.array(names, object)
        self.mean_ = pd.Series(moments.mean, names).iloc[kept]
        self.scale_ = pd.Series(moments.deviation, names).iloc[kept]
        self.explained_variance_ratio_ = self.eigenvalues_[: self.n_components_] / len(kept)
        return self

    def _count_axes(self) -> int:
        wanted = self.n_components
        values = self.eigenvalues_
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
        """The PCA as a scorer, which ``fit(pca=...)`` puts in front of the model's own.

        Parameters
        ----------
        schema
            The model's predictors. They must include all that the PCA was fitted to.

        Returns
        -------
        rotation, outputs
            The map from those predictors to the axes, followed by the other predictors unchanged;
            and the schema of what it gives.
        """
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
        """Project a table's rows on the axes.

        Parameters
        ----------
        X
            A column per predictor. They match by name.

        Returns
        -------
        pandas.DataFrame
            Columns ``pc1``, ``pc2``, …, with the index of ``X``.
        """
        check_is_fitted(self)
        schema = Schema(tuple(self.feature_names_in_))
        scorer, axes = self.lower(schema)
        scores = score_rows(scorer, schema.matrix(X), self.n_components_)
        return pd.DataFrame(scores, X.index, list(axes.names))

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> Array:
        """The names of the axes, as scikit-learn asks for them.

        Parameters
        ----------
        input_features
            Ignored.

        Returns
        -------
        numpy.ndarray
            ``pc1``, ``pc2``, ….
        """
        return self.loadings_.columns.to_numpy(object)


def _check_numeric(names: Sequence[Hashable]) -> tuple[Hashable, ...]:
    if not names:
        raise ValueError("A PCA needs numeric predictors, but all of these are categorical.")
    return tuple(names)


@described(PCA)
def pca(
    env: xr.Dataset,
    *,
    mask: xr.DataArray | None = None,
    n_components: int | float | str = "kaiser-guttman",
    predictors: Iterable[Hashable] | None = None,
) -> PCA:
    """Fit a ``PCA`` to the numeric layers, in one pass over the cells within ``mask``.

    The covariance uses every cell. Near-zero variance is judged on 20,000 fixed cells at most.
    Layers that vary in time or depth are judged on that many, spread evenly over the steps.

    Parameters
    ----------
    mask
        Use only the cells where this is true; see ``background_mask``.
    predictors
        The layers to use; by default all the numeric ones.

    Returns
    -------
    PCA
        Fitted, for ``ds.sdm.transform``.

    Examples
    --------
    >>> env = xsdm.datasets.virtual_landscape((40, 50))
    >>> pca = env.sdm.pca(n_components=2)
    >>> list(env.sdm.transform(pca))
    ['pc1', 'pc2', 'soil']
    """
    classes = categorical_names(env)
    chosen = Stack.of(env, predictors).names
    names = _check_numeric([name for name in chosen if name not in classes])
    stack = stepped(Stack.of(env, names), None)
    if stack.extra:
        return PCA(n_components=n_components).fit(fixed_sample(stack, _SCREENING_CELLS, mask))
    if mask is not None:
        stack = stack.with_layer("mask", mask)
    job = partial(_summarise, len(names))
    moments, picked = reduce_blocks(stack.flat("A PCA"), job, _merge, "pca")
    if not moments.count:
        raise empty_area(has_mask=mask is not None)
    _times, _rows, _columns, *values = picked
    sample = pd.DataFrame(dict(zip(names, values, strict=False)))
    return PCA(n_components=n_components)._fit_moments(moments, sample)


def _summarise(count: int, block: Block) -> tuple[Moments, Picked]:
    valid = block.valid()
    layers = block.layers[:count]
    if len(block.layers) > count:
        valid &= is_true(block.layers[count])
        layers = [np.where(valid, layers[0], np.nan), *layers[1:]]
    return Moments.of(layers), draw(block, valid.astype(float), _SCREENING_CELLS, seed=0)


def _merge(parts: list[tuple[Moments, Picked]]) -> tuple[Moments, Picked]:
    moments, picked = zip(*parts, strict=True)
    return Moments.merge(moments), keep_earliest(list(picked), _SCREENING_CELLS)


@described()
def transform(env: xr.Dataset, pca: PCA) -> Predictors:
    """Project the layers on the axes of a fitted PCA; lazy if they are.

    Parameters
    ----------
    pca
        As ``ds.sdm.pca`` gives it. It may have been fitted to another region or period.

    Returns
    -------
    xarray.Dataset
        Layers ``pc1``, ``pc2``, …, and the categorical ones unchanged.
    """
    check_is_fitted(pca)
    schema = Schema(tuple(pca.feature_names_in_))
    stack = Stack.of(env, schema.names)
    scorer, axes = pca.lower(schema)
    scores = score_stack(stack, schema, scorer, "pca-scores", pca.n_components_)
    result = wrap_all(stack, scores, {name: {} for name in axes.names})
    classes = {name: env.variables[name] for name in categorical_names(env)}
    return cast(Predictors, result.assign(classes))
