"""A scorer without its link: the scale on which an additive model is a sum."""

from typing import Protocol, runtime_checkable

import numpy as np

from xsdm.scorers.affine import Affine, Clamp
from xsdm.scorers.base import Scorer
from xsdm.scorers.compose import Chain, Combine, Draws, chain
from xsdm.scorers.curves import Curves
from xsdm.scorers.forest import Forest
from xsdm.scorers.links import Link
from xsdm.scorers.radial import GaussianPosterior

LOGIT_SLOPE = 4.0
"""At a probability of one half. It puts a score without a link on about the logit's scale."""


@runtime_checkable
class _KnowsItsLink(Protocol):
    def on_link_scale(self) -> Scorer: ...


def link_scale(scorer: Scorer) -> Scorer:
    """The score before the link. For replicates and ensembles, the mean of the members' own.

    For an abundance it is the logarithm, without the bounds that hold a log link's map.
    """
    stretch = Affine.row(np.array([LOGIT_SLOPE]))
    match scorer.steps if isinstance(scorer, Chain) else (scorer,):
        case [*front, Link("logistic" | "probit" | "cloglog")]:
            return chain(*front)
        case [*front, Link("exp"), Link("clip")]:
            return chain(*front)
        case [*front, Clamp(), Link("exp")] | [*front, Link("exp"), Clamp()]:
            return chain(*front)
        case [*_, Clamp()]:  # An abundance that was learned without a link.
            return chain(scorer, Link("log"))
        case [*front, Link("clip")]:
            return chain(*front, stretch)
        case [*front, Combine(members, weights)]:
            linked = tuple(link_scale(_without_common_scale(member)) for member in members)
            return chain(*front, Combine(linked, weights))
        case [*front, Draws(Forest(outputs=draws) as latent)]:
            return chain(*front, latent, Affine.row(np.full(draws, 1 / draws)))
        case [*front, GaussianPosterior(mode)]:
            return chain(*front, mode)
        case [*front, last] if isinstance(last, _KnowsItsLink):
            return chain(*front, last.on_link_scale())
    return chain(scorer, stretch)


def _without_common_scale(member: Scorer) -> Scorer:
    """An ensemble ends each member with one rising curve, to a common scale or to a vote."""
    match member:
        case Chain([*front, Curves(inputs=inputs, reduction="sum")]) if inputs.tolist() == [0]:
            return chain(*front)
    return member
