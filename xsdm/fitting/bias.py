"""Taking out of records the pattern of where people looked."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from xsdm.arrays import Array
from xsdm.common.messages import refusal
from xsdm.common.seeds import derive
from xsdm.fitting.training import Algorithm, Options, Recipe
from xsdm.fitting.wrapper import Wrapper
from xsdm.models.fitted import Fitted
from xsdm.models.maxent import Maxent
from xsdm.models.names import ALGORITHMS
from xsdm.scorers.affine import Affine
from xsdm.scorers.appended import Appended
from xsdm.scorers.base import Scorer
from xsdm.scorers.tiles import score_rows
from xsdm.sites.table import Sites

# Quantiles of the effort at the records. Beyond them it is too unsure to follow; and background
# with next to no weight would leave a model free to call all unsearched ground suitable.
_SURE_RANGE = 0.1, 0.99


class BiasCorrected(Wrapper):
    """Learns what the records would be if the bias layers were the same everywhere.

    The recipe learns with the bias layers as further predictors, which are then held at their
    medians among the records (after Warton et al. 2013). That alone leaves bias in the splits of a
    forest, and in the small models of an ensemble, that were not offered those layers. So the
    background is also weighted by an estimate of the search effort, to share the records' bias.
    """

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        _refuse_envelopes(recipe)

    def _train(self, sites: Sites, options: Options, seed: int) -> Fitted:
        names = [f"bias layer {number + 1}" for number in range(sites.bias.shape[1])]
        both = with_columns(sites, names, sites.bias)
        effort = _search_effort(both, derive(seed, "effort"))
        weighted = both.assign(weight=sites.weight * np.where(sites.y, 1.0, effort))
        usual = np.median(sites.bias[sites.y], axis=0)
        fitted = self.recipe._train(weighted, options, seed).behind(constants(usual))
        if "contributions" in fitted.tables:
            shares = fitted.tables["contributions"].drop(names)
            fitted.tables["contributions"] = 100 * shares / shares.sum()
        varies = np.ptp(score_rows(fitted.scorer, sites.complete.X)) > 0
        return replace(fitted, learned=fitted.learned and bool(varies))


def _refuse_envelopes(recipe: Recipe) -> None:
    for member in getattr(recipe, "members", None) or ():
        _refuse_envelopes(member)
    if recipe.name in ALGORITHMS and not ALGORITHMS[recipe.name].needs_background:
        raise refusal(
            f"The {recipe.name} model learns from the presences alone, so it cannot tell habitat "
            "from where people looked.",
            python="Choose another model, or leave out bias=.",
            command_line="Choose another --model, or leave out --bias.",
        )


def _search_effort(sites: Sites, seed: int) -> Array:
    """The bias layers' part of an additive model, with a mean of 1 over the background."""
    additive = Algorithm(Maxent(features="lqh"))._train(sites, Options(), seed).link_scorer
    X = np.tile(sites.complete.X[0], (len(sites), 1))
    X[:, -sites.bias.shape[1] :] = sites.bias
    log_effort = score_rows(additive, X)[:, 0]
    lowest, highest = np.quantile(log_effort[sites.y], _SURE_RANGE)
    effort = np.exp(np.clip(log_effort, lowest, highest) - highest)
    return effort / np.average(effort[~sites.y], weights=sites.weight[~sites.y])


def constants(values: Array) -> Scorer:
    """The inputs, and then further ones that have these values everywhere."""
    return Appended(Affine(np.zeros((len(values), 1)), values))


def with_columns(sites: Sites, names: Sequence[Hashable], values: Array) -> Sites:
    """With further numeric predictors after their own, whose classes stay numbered."""
    return replace(
        sites,
        schema=replace(sites.schema, names=(*sites.schema.names, *names)),
        X=np.hstack([sites.X, values]),
        levels=np.append(sites.levels, np.zeros(len(names), np.intp)),
    )
