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
from xsdm.models.gam import GAM
from xsdm.models.names import ALGORITHMS
from xsdm.scorers.tiles import score_rows
from xsdm.sites.table import Sites

_EXTREME = 0.01  # Of the records: the effort beyond so few is too unsure to follow.


class BiasCorrected(Wrapper):
    """Learns what the records would be if the bias layers were the same everywhere.

    An additive model of predictors and bias layers together tells the two apart (after Warton et
    al. 2013). Its terms for the bias layers are the search effort, by which the background is
    weighted, so that it shares the records' bias. Given to the recipe as predictors instead, the
    layers would reach only some of a forest's splits and of an ensemble's small models.
    """

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        _refuse_envelopes(recipe)

    def _train(self, sites: Sites, options: Options, seed: int) -> Fitted:
        effort = search_effort(sites, derive(seed, "effort"))
        zeros = ~sites.y
        effort /= np.average(effort[zeros], weights=sites.weight[zeros])
        weighted = sites.assign(weight=sites.weight * np.where(zeros, effort, 1.0))
        return self.recipe._train(weighted, options, seed)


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


def search_effort(sites: Sites, seed: int) -> Array:
    """At each site, up to a constant factor."""
    names = [f"bias layer {number + 1}" for number in range(sites.bias.shape[1])]
    both = with_columns(sites, names, sites.bias)
    additive = Algorithm(GAM())._train(both, Options(), seed).link_scorer
    anywhere = np.tile(sites.complete.X[0], (len(sites), 1))
    log_effort = score_rows(additive, np.hstack([anywhere, sites.bias]))[:, 0]
    highest = np.quantile(log_effort[sites.y], 1 - _EXTREME)
    return np.exp(np.clip(log_effort - highest, -20, 0))


def with_columns(sites: Sites, names: Sequence[Hashable], values: Array) -> Sites:
    """With further numeric predictors after their own, whose classes stay numbered."""
    return replace(
        sites,
        schema=replace(sites.schema, names=(*sites.schema.names, *names)),
        X=np.hstack([sites.X, values]),
        levels=np.append(sites.levels, np.zeros(len(names), np.intp)),
    )
