"""What the models of counts share: the offset for effort, the level, and the bounds of a map."""

import numpy as np

from xsdm.arrays import Array
from xsdm.models.fitted import Fitted
from xsdm.models.solvers.counts import Counts
from xsdm.scorers.affine import Affine, Clamp
from xsdm.scorers.base import Scorer
from xsdm.scorers.compose import chain
from xsdm.scorers.link_scale import link_scale
from xsdm.scorers.links import Link
from xsdm.scorers.tiles import score_rows
from xsdm.sites.table import Sites

# A log link grows without limit where a model extrapolates, so predictions are held between these
# multiples of the highest one at the training sites.
_FLOOR = 1e-12
_CEILING = 5.0


def counts_of(sites: Sites) -> Counts:
    """Their Poisson likelihood. A link of 0 is the mean rate, whatever the unit of effort."""
    return Counts(sites.response, sites.weight, sites.mean_rate * sites.effort)


def from_log_rate(link: Scorer, sites: Sites, at_sites: Array) -> Fitted:
    """The model of a log rate, at the level at which it expects as many as were counted.

    ``at_sites`` is the link's value at the sites.
    """
    peak = at_sites.max()
    highest = sites.assign(effort=sites.effort * np.exp(at_sites - peak)).mean_rate
    level = Affine.row(np.ones(1), np.log(highest) - peak)
    held = _between(np.log(_FLOOR * highest), np.log(_CEILING * highest))
    return Fitted.linked(chain(held, Link("exp")), link, level)


def from_rate(rate: Scorer, sites: Sites) -> Fitted:
    """The model of a rate that was learned without a link, and so may reach 0 or less."""
    highest = max(score_rows(rate, sites.X).max(), sites.mean_rate)
    scorer = chain(rate, _between(_FLOOR * highest, _CEILING * highest))
    return Fitted(scorer, link_scale(scorer))


def _between(low: float, high: float) -> Clamp:
    return Clamp(np.array([low]), np.array([high]))
