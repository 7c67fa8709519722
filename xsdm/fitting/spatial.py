"""Learning where a species is, on top of a fitted model of where it could be."""

from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree
from scipy.special import logit

from xsdm.arrays import Array
from xsdm.common.messages import CannotFitError
from xsdm.common.parallel import one_blas_thread
from xsdm.common.seeds import derive
from xsdm.fitting.training import Options
from xsdm.fitting.wrapper import Wrapper
from xsdm.models.fitted import Fitted
from xsdm.models.smooth import Offset, fit_smooth
from xsdm.models.solvers.counts import Counts
from xsdm.models.solvers.logistic import Binary
from xsdm.scorers.affine import Affine, Clamp
from xsdm.scorers.base import Scorer
from xsdm.scorers.compose import chain, total
from xsdm.scorers.curves import Curve, Curves
from xsdm.scorers.links import Link
from xsdm.scorers.nearest import Nearest
from xsdm.scorers.place import Place
from xsdm.scorers.tiles import score_rows
from xsdm.sites.table import Sites, Source

# docs/benchmarks/accuracy.md says what these were chosen on. Lengths are shares of the radius.
_DECAY = 0.45  # Odds fall with this power of the distance to the nearest record,
_DECAY_BEYOND = 2.0  # and by this much more beyond the edge of the range.
_NEAR = 0.2  # Of the records' spacing: nearer than this says no more.
_LEAST_SPACING = 0.005
_KNOTS = 96
_LENGTHS = (0.1, 0.25, 0.6)
_VARIANCES = (0.01, 0.3, 1.0, 3.0, 10.0)
_GROUP_DECAY = 0.3  # Less, since the target group's surface says some of the same.
_GROUP_LENGTH = 0.15
_GROUP_VARIANCE = 0.1
_GROUP_ZEROS = 2000
_TRUST_VARIANCE = 0.25
_REMOTE_SITES = 0.1
_LEAST_SCORE = 1e-6


class Spatial(Wrapper):
    """The recipe within, and then a term for place."""

    def _train(self, sites: Sites, options: Options, seed: int) -> Fitted:
        return with_place(self.recipe._train(sites, options, seed), sites, seed)


def with_place(fitted: Fitted, sites: Sites, seed: int) -> Fitted:
    """The model with a ``place``, learned from the sites that it was trained on.

    Records raise the odds near them. A survey, which also says where the species is not, gives a
    smooth surface through what the environment leaves unexplained.
    """
    sites = sites.scored.complete
    if sites.places is None:
        raise ValueError("spatial=True needs the coordinates of every site.")
    positions = sites.places.in_space()
    centre = positions.mean(axis=0)
    reach = float(np.linalg.norm(positions - centre, axis=1).max())
    if not _radius(positions[sites.y | (sites.source == Source.SURVEY)]) > 0:
        raise CannotFitError("A spatial model needs sites at more than one place.")
    with one_blas_thread:
        if sites.family.is_calibrated:
            shift = _survey_shift(fitted, sites, positions)
        else:
            shift = _records_shift(fitted, sites, positions, seed)
    place = Place(shift, sites.family.is_count, sites.places.crs, centre, reach)
    return replace(fitted, place=place)


def _radius(positions: Array) -> float:
    """The root mean square distance from their centre."""
    return float(np.sqrt((positions - positions[0]).var(axis=0).sum()))


def _nearness(records: Array, radius: float, decay: float = _DECAY) -> Scorer:
    """Zero as far from a record as records usually are from each other, and falling from there."""
    records = np.unique(records, axis=0)
    gaps = KDTree(records).query(records, k=2)[0][:, 1].clip(max=radius)
    spacing = max(np.median(gaps), _LEAST_SPACING * radius)
    # No record is anywhere near as isolated as a place beyond this would be.
    edge = max(2 * gaps.max(), _radius(records) / 4, spacing)
    distances = np.r_[0, np.geomspace(_NEAR * spacing / 10, 100 * edge, _KNOTS)]
    shifts = -decay * np.log((distances / spacing + _NEAR) / (1 + _NEAR))
    shifts -= _DECAY_BEYOND * np.log(np.maximum(distances / edge, 1))
    curve = Curves.of([Curve.through(0, distances, shifts)], "sum")
    return chain(Nearest(records, squared=True), Link("sqrt"), curve)


def _records_shift(fitted: Fitted, sites: Sites, positions: Array, seed: int) -> Scorer:
    radius = _radius(positions)
    zeros = np.flatnonzero(~sites.y)
    if not sites.has_target_group:
        return _nearness(positions[sites.y], radius)
    # A target group shows where people looked, so the species' share of its records means much.
    rng = np.random.default_rng(derive(seed, "place"))
    rows = np.r_[np.flatnonzero(sites.y), rng.permutation(zeros)[:_GROUP_ZEROS]]
    smooth = fit_smooth(
        _observations(fitted, sites[rows]),
        positions[rows],
        lengths=[_GROUP_LENGTH * radius],
        variances=[_GROUP_VARIANCE],
        features=np.empty((len(rows), 0)),
        slope_variances=np.empty(0),
    )
    return total([_nearness(positions[sites.y], radius, _GROUP_DECAY), smooth.bumps])


def _survey_shift(fitted: Fitted, sites: Sites, positions: Array) -> Scorer:
    """With records too, the survey says how much it means to be near one."""
    is_survey = sites.source == Source.SURVEY
    records = positions[sites.source == Source.RECORD]
    radius = _radius(positions[is_survey]) or _radius(positions)
    points = positions[is_survey]
    observed = _observations(fitted, sites[is_survey])
    guides = []
    if len(records):
        guides = [_within_survey(_nearness(records, _radius(positions)), points)]
    features = np.empty((len(points), len(guides)))
    for column, guide in enumerate(guides):
        features[:, column] = score_rows(guide, points)[:, 0]
    centre = features.mean(axis=0)
    smooth = fit_smooth(
        replace(observed, offset=observed.offset + (features - centre).sum(axis=1)),
        points,
        lengths=[share * radius for share in _LENGTHS],
        variances=_VARIANCES,
        features=features - centre,
        slope_variances=np.full(len(guides), _TRUST_VARIANCE),
    )
    trust = 1 + smooth.slopes
    surface = total([smooth.bumps, *(chain(guide, Affine.row(trust)) for guide in guides)])
    level = smooth.intercept - trust @ centre
    if sites.family.is_count:  # A negative binomial does not keep the total by itself.
        rates = score_rows(fitted.scorer, sites.X) * np.exp(score_rows(surface, points))
        level = np.log(sites.assign(effort=sites.effort * rates[:, 0]).mean_rate)
    return chain(surface, Affine.row(np.ones(1), level))


def _within_survey(nearness: Scorer, points: Array) -> Scorer:
    """Level beyond the distances of most survey sites, since no absence vouches for more."""
    farthest = np.quantile(score_rows(nearness, points), _REMOTE_SITES)
    return chain(nearness, Clamp(np.array([farthest]), np.array([np.inf])))


def _observations(fitted: Fitted, sites: Sites) -> Offset:
    predicted = score_rows(fitted.scorer, sites.X)[:, 0]
    weights = sites.with_unit_weights().weight
    if sites.family.is_count:
        expected = np.maximum(predicted * sites.effort, _LEAST_SCORE)
        counts = Counts(sites.response, weights, expected)
        # As a negative binomial, so that one large count makes no hill.
        return Offset(counts, np.zeros(len(sites))).rescaled(np.zeros(len(sites)))
    log_odds = logit(np.clip(predicted, _LEAST_SCORE, 1 - _LEAST_SCORE))
    log_effort = np.log(sites.effort / np.median(sites.effort))
    return Offset(Binary(sites.y, weights), log_odds + log_effort)
