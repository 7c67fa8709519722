"""The four ``fit`` calls: from rasters or tables, for one species or many."""

from __future__ import annotations

import xarray as xr

from xsdm.common.messages import warn
from xsdm.common.signatures import takes, takes_after_dataset
from xsdm.fitting.arguments import ManySpecies, OneSpecies
from xsdm.fitting.batch import fit_each
from xsdm.fitting.model import Model
from xsdm.fitting.plan import Plan
from xsdm.fitting.species import SpeciesModels


@takes_after_dataset(OneSpecies)
def fit_rasters(env: xr.Dataset, call: OneSpecies) -> Model:
    """Fit and cross-validate a model of one species on these predictors.

    Returns
    -------
    Model
        With its scores, threshold and study area. Its ``counts`` say which rows were left out.

    Examples
    --------
    >>> env = xsdm.datasets.virtual_landscape((60, 80))
    >>> records = xsdm.datasets.virtual_species(env).presences(80, random_state=0)
    >>> model = env.sdm.fit(records, "maxent", random_state=0)
    >>> model.counts["presences"], bool(model.scores["auc"] > 0.75)
    (80, True)
    """
    return _fit_one(Plan.of(call, env))


@takes(OneSpecies)
def fit(call: OneSpecies) -> Model:
    """Fit and cross-validate a model of one species, from tables that hold the predictors.

    Returns
    -------
    Model
        With its scores and threshold. Its ``counts`` say which rows were left out.

    Examples
    --------
    >>> env = xsdm.datasets.virtual_landscape((60, 80))
    >>> survey = env.sdm.sample(xsdm.datasets.virtual_species(env).survey(400, random_state=0))
    >>> model = xsdm.fit(survey, "glm", response="observed", random_state=0)
    >>> bool(abs(model.predict(survey).mean() - survey["observed"].mean()) < 0.001)
    True
    """
    return _fit_one(Plan.of(call))


@takes_after_dataset(ManySpecies)
def fit_species_rasters(env: xr.Dataset, call: ManySpecies) -> SpeciesModels:
    """Fit a model to each species, over all cores or on the active dask client.

    The rasters are read once for all the species.

    Returns
    -------
    SpeciesModels
        A ``Model`` for each species. One that cannot be fitted is named in ``failures``.

    Examples
    --------
    >>> env = xsdm.datasets.virtual_landscape((60, 80))
    >>> records, _ = xsdm.datasets.virtual_community(env, 3)
    >>> list(env.sdm.fit_species(records, "maxent", by="species", random_state=0))
    ['species 1', 'species 2', 'species 3']
    """
    return fit_each(Plan.of(call, env))


@takes(ManySpecies)
def fit_species(call: ManySpecies) -> SpeciesModels:
    """Fit a model to each species, from a table that holds the predictors.

    In a target group, rows with equal predictors count as one site.

    Returns
    -------
    SpeciesModels
        A ``Model`` for each species. One that cannot be fitted is named in ``failures``.
    """
    return fit_each(Plan.of(call))


def _fit_one(plan: Plan) -> Model:
    (name,) = plan.pool.chosen
    model = plan.fit(name)
    for note in model.notes:
        warn(note)
    return model
