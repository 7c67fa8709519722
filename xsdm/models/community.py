"""A network that learns its features from all the species of a target group at once."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from xsdm.arrays import Array
from xsdm.models.base import Estimator
from xsdm.models.encoding import spread_out
from xsdm.models.fitted import Fitted
from xsdm.scorers.affine import Affine
from xsdm.scorers.base import Scorer
from xsdm.scorers.compose import chain
from xsdm.scorers.links import Link
from xsdm.sites.table import Sites

_UNITS = 32
_DECAY = 5.0
_STEPS = 100
_ROWS_PER_SPECIES = 400
_MOST_SPECIES = 60


@dataclass(kw_only=True, repr=False, eq=False)
class CommunityNetwork(Estimator):
    """Learns which species a record is of, and scores the odds of the one with the presences.

    The hidden layer serves every species, so a rare one borrows the gradients that matter to
    the rest (as in DeepMaxent, Ryckewaert et al. 2024). It needs a target group as background.
    """

    def _learn(self, sites: Sites, seed: int) -> Fitted:
        return Fitted.linked("odds_against", _odds_against(sites, seed))


def _odds_against(sites: Sites, seed: int) -> Scorer:
    rng = np.random.default_rng(seed)
    X, spread, _ = spread_out(sites)
    _, label, counts = np.unique(sites.species[~sites.y], return_inverse=True, return_counts=True)
    labels = np.zeros(len(sites), np.intp)
    labels[~sites.y] = 1 + np.minimum(np.argsort(np.argsort(-counts)), _MOST_SPECIES)[label]
    counts = np.bincount(labels)
    shuffled = [rng.permutation(np.flatnonzero(labels == k)) for k in range(len(counts))]
    kept = np.concatenate([rows[:_ROWS_PER_SPECIES] for rows in shuffled])
    weights = np.maximum(counts / _ROWS_PER_SPECIES, 1)[labels[kept]]
    # A site's own weight counts within its species.
    weights *= (sites.weight * (counts / np.bincount(labels, sites.weight))[labels])[kept]
    hidden, output = _train(X[kept], labels[kept], weights / weights.mean(), rng)
    rivals = output[1:] - output[0]
    return chain(
        spread,
        # tanh(x) = 2 logistic(2x) - 1
        Affine(2 * hidden[:, :-1], 2 * hidden[:, -1]),
        Link("logistic"),
        Affine(2 * rivals[:, :-1], rivals[:, -1] - rivals[:, :-1].sum(axis=1)),
        Link("exp"),
        Affine.row(np.full(len(rivals), counts[0] / counts[1:].sum())),
    )


def _train(
    X: Array, labels: Array, weights: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Each layer's bias is its last column."""
    inputs = np.vstack([X.T, np.ones(len(X))]).astype(np.float32)
    sites = np.arange(len(X))
    shapes = (_UNITS, len(inputs)), (labels.max() + 1, _UNITS + 1)
    is_weight = np.concatenate([np.tile(np.arange(n) < n - 1, m) for m, n in shapes])
    units = np.ones((_UNITS + 1, len(X)), np.float32)
    weights = weights.astype(np.float32)

    def layers(flat: Array) -> tuple[Array, Array]:
        split = _UNITS * len(inputs)
        return flat[:split].reshape(shapes[0]), flat[split:].reshape(shapes[1])

    def loss_and_gradient(flat: Array) -> tuple[float, Array]:
        hidden, output = layers(flat.astype(np.float32))
        np.tanh(hidden @ inputs, out=units[:-1])
        logits = output @ units
        logits -= logits.max(axis=0)
        error = np.exp(logits)
        totals = error.sum(axis=0)
        loss = weights.astype(float) @ (np.log(totals) - logits[labels, sites])
        error *= weights / totals
        error[labels, sites] -= weights
        backward = (output[:, :-1].T @ error) * (1 - units[:-1] ** 2)
        gradient = np.append(backward @ inputs.T, error @ units.T)
        return loss + _DECAY * (is_weight @ flat**2), gradient + 2 * _DECAY * is_weight * flat

    start = rng.uniform(-0.3, 0.3, len(is_weight)) * is_weight
    layers(start)[1][:, -1] = np.log(np.bincount(labels, weights) / len(X))
    options = {"maxiter": _STEPS}
    best = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options=options).x
    return layers(best)
