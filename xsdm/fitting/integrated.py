"""One model from records and a survey: records give the shape, and the survey corrects it."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from xsdm.arrays import Array
from xsdm.common.messages import CannotFitError
from xsdm.common.parallel import one_blas_thread
from xsdm.common.seeds import derive
from xsdm.fitting.bias import BiasCorrected, constants, with_columns
from xsdm.fitting.training import Algorithm, Options, Recipe
from xsdm.fitting.wrapper import Wrapper
from xsdm.models.encoding import spread_out
from xsdm.models.extra_trees import ExtraTrees
from xsdm.models.fitted import Fitted
from xsdm.models.glm import GLM
from xsdm.models.joint_glm import fit_joint_glm
from xsdm.models.smooth import Offset, fit_smooth
from xsdm.models.solvers.logistic import Binary
from xsdm.scorers.affine import Affine, Clamp
from xsdm.scorers.appended import Appended
from xsdm.scorers.base import Scorer
from xsdm.scorers.compose import Combine, chain, total
from xsdm.scorers.curves import Curve, Curves
from xsdm.scorers.links import Link
from xsdm.scorers.tiles import score_rows
from xsdm.sites.family import PRESENCE_BACKGROUND
from xsdm.sites.table import Sites, Source

# docs/benchmarks/accuracy.md says what these were chosen on.
_TRUST = 0.7  # The slope that the records' log odds have until the survey says otherwise.
_TRUST_VARIANCE = 0.25
_TREND_VARIANCE = 0.5  # Of all the linear terms together.
_BUMP_VARIANCES = (1.5, 5.0)
_FOREST_SHARE = 0.5  # At most: it has half of that with so many sites of the rarer class.
_FOREST_SITES = 10
_LEAST_RELEVANCE = 0.07  # Bias can hide a gradient from the records, for the survey to find.
_LEAST_ODDS = 1e-3
_KNOTS = 64


class Integrated(Wrapper):
    """The chance of presence at a survey site of the median effort.

    A GLM is fitted to both sources at once. Any other recipe learns from the records alone; its
    log odds are then the prior mean of a Gaussian process on the survey, and a predictor of a
    forest on it.
    """

    def __init__(self, recipe: Recipe, bias_names: Sequence[Hashable] = ()) -> None:
        super().__init__(recipe)
        self.needs_background = True
        self.gives_probabilities = True
        self.bias_names = [str(name) for name in bias_names]
        estimator = getattr(recipe, "estimator", None)
        is_joint = isinstance(estimator, GLM) and estimator.family != "gaussian"
        self._glm = estimator if is_joint else None

    @property
    def counts_records(self) -> bool:
        """Whether every record is evidence, so that those of one cell must all be kept."""
        return self._glm is not None

    def _train(self, sites: Sites, options: Options, seed: int) -> Fitted:
        is_survey = sites.source == Source.SURVEY
        survey = sites[is_survey].complete
        records = replace(sites[~is_survey], family=PRESENCE_BACKGROUND).assign(effort=1)
        if not survey.rarer_count:
            raise CannotFitError("The survey needs both presences and absences.")
        if not records.scored.complete.rarer_count:
            raise CannotFitError("An integrated model needs both records and background.")
        if self._glm is not None:
            unnamed = [f"bias {number + 1}" for number in range(sites.bias.shape[1])]
            with one_blas_thread:
                return fit_joint_glm(sites, self._glm.terms, self.bias_names or unnamed)
        recipe = BiasCorrected(self.recipe) if sites.bias.shape[1] else self.recipe
        shape = recipe._train(records, options, derive(seed, "records"))
        scorer = _corrected(
            shape.scorer, _relevance(records.scored.complete), survey, derive(seed, "survey")
        )
        tables = {f"records' {name}": table for name, table in shape.tables.items()}
        return Fitted(scorer, scorer, estimators=shape.estimators, notes=shape.notes, tables=tables)


def _relevance(records: Sites) -> Array:
    """For each predictor, about 1: more where the records keep to a part of its range."""
    relevance = np.ones(records.X.shape[1])
    if numeric := records.numeric:
        ranks = pd.DataFrame(records.X[:, numeric]).rank(pct=True).to_numpy()
        own = ranks[records.y]
        gaps = np.hypot(own.mean(axis=0) - ranks.mean(axis=0), own.std(axis=0) - ranks.std(axis=0))
        gaps += _LEAST_RELEVANCE
        relevance[numeric] = gaps / np.sqrt(np.mean(gaps**2))
    return relevance


def _corrected(shape: Scorer, relevance: Array, survey: Sites, seed: int) -> Scorer:
    """Of the predictors alone. It appends the guides: numbers that presence should rise with."""
    log_odds = chain(shape, _log_odds(score_rows(shape, survey.X).max()))
    guides = {"records' log odds": score_rows(log_odds, survey.X)[:, 0]}
    front: list[Scorer] = [Appended(log_odds)]
    if np.ptp(survey.effort):
        guides["log effort"] = np.log(survey.effort / np.median(survey.effort))
        front.append(constants(np.zeros(1)))
    values = np.column_stack(list(guides.values()))
    forest = Algorithm(ExtraTrees(n_trees=200))
    guided = with_columns(survey, list(guides), values).assign(effort=1)
    with one_blas_thread:
        process = _process(survey, values, relevance)
        members = process, forest._train(guided, Options(), seed).scorer
    share = _FOREST_SHARE * survey.rarer_count / (survey.rarer_count + _FOREST_SITES)
    return chain(*front, Combine(members, np.array([1 - share, share])))


def _log_odds(highest: float) -> Scorer:
    """Level at both ends, since a forest's 0 and 1 are no certainties."""
    lowest = _LEAST_ODDS * np.clip(highest, 1e-12, 1)
    knots = np.linspace(logit(lowest), logit(1 - _LEAST_ODDS), _KNOTS)
    return Curves.of([Curve.through(0, expit(knots), knots)], "sum")


def _process(survey: Sites, guides: Array, relevance: Array) -> Scorer:
    """A Gaussian process of the predictors, about a trend in them and in the guides after them."""
    points, spread, predictor = spread_out(survey)
    points = points * relevance[predictor]
    spread = chain(spread, Affine(np.diag(relevance[predictor]), np.zeros(len(predictor))))
    n_guides = guides.shape[1]
    n_predictors = survey.X.shape[1]
    centre = guides.mean(axis=0)
    level = logit(survey.prevalence)
    observed = Offset(
        Binary(survey.y, survey.with_unit_weights().weight),
        level + _TRUST * (guides - centre).sum(axis=1),
    )
    trend = np.full(points.shape[1], _TREND_VARIANCE / n_predictors)
    smooth = fit_smooth(
        observed,
        points,
        lengths=[np.sqrt(1.5 * n_predictors)],
        variances=_BUMP_VARIANCES,
        features=np.hstack([guides - centre, points]),
        slope_variances=np.r_[np.full(n_guides, _TRUST_VARIANCE), trend],
    )
    trust = _TRUST + smooth.slopes[:n_guides]
    intercept = level + smooth.intercept - trust @ centre
    guided = Affine.row(np.r_[np.zeros(n_predictors), trust], intercept)
    # Beyond the survey's range only the records know the shape, so the trend stops there.
    surveyed = Clamp(points.min(axis=0), points.max(axis=0))
    line = chain(surveyed, Affine.row(smooth.slopes[n_guides:]))
    correction = chain(spread, total([line, smooth.bumps]))
    return chain(total([guided, correction]), Link("logistic"))
