"""Many fits, of which some may fail."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import ParamSpec, TypeVar

import dask

from xsdm.common.messages import listing, warn
from xsdm.common.parallel import active_client, compute, serial
from xsdm.fitting.community_plan import fit_together
from xsdm.fitting.model import Model
from xsdm.fitting.plan import Plan
from xsdm.fitting.species import SpeciesModels
from xsdm.fitting.training import map_fits
from xsdm.sites.area import StudyArea

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Name = TypeVar("Name", bound=Hashable)


def attempt(
    function: Callable[Arguments, Result], *positional: Arguments.args, **named: Arguments.kwargs
) -> Result | str:
    """The result, or why there is none: one failure must not cost the others their results."""
    try:
        return function(*positional, **named)
    except ValueError as error:
        return str(error)
    except Exception as error:  # Unforeseen, and its text alone may say little.
        return f"The fit stopped with {type(error).__name__}: {error}"


def _fit_on_worker(plan: Plan, name: Hashable) -> Model | str:
    with serial():
        return attempt(plan.fit, name)


def _fit_apart(plan: Plan) -> Sequence[Model | str]:
    """Side by side, on threads or on the active client."""
    names = plan.pool.chosen
    if active_client() is None:
        return map_fits(lambda name: attempt(plan.fit, name), names, "fit species")
    shared = dask.delayed(replace(plan, env=None), traverse=False)
    return compute([dask.delayed(_fit_on_worker)(shared, name) for name in names], "fit species")


def _fit_community(plan: Plan) -> Sequence[Model | str]:
    pool = plan.pool
    found = {
        name: attempt(pool.for_species, name, plan.seed_of(name), fewest=1) for name in pool.names
    }
    usable = {name: each for name, each in found.items() if not isinstance(each, str)}
    if len(usable) < 2:
        return _fit_apart(plan)
    results: dict[Hashable, Model | str] = {
        name: each for name, each in found.items() if isinstance(each, str)
    }
    results |= fit_together(plan, usable)
    return [results[name] for name in pool.chosen]


def fit_each(plan: Plan) -> SpeciesModels:
    """Every chosen species of a plan."""
    names = plan.pool.chosen
    results = _fit_community(plan) if plan.is_community else _fit_apart(plan)
    models = SpeciesModels({}, {})
    for name, result in zip(names, results, strict=True):
        if isinstance(result, str):
            models.failures[name] = result
        else:
            models.models[name] = replace(
                result, env=plan.env, study_area=_area(plan, name, result)
            )
    announce_batch(models, models.failures)
    return models


def _area(plan: Plan, name: Hashable, model: Model) -> StudyArea:
    """A mask does not travel to the workers and back."""
    return replace(model.study_area, mask=plan.pool.areas[name].mask)


def announce_batch(models: Mapping[Name, Model], failures: Mapping[Name, str]) -> None:
    if not models:
        raise ValueError(f"Every fit failed: {listing(dict.fromkeys(failures.values()), 3)}")
    if failures:
        reason = next(iter(failures.values()))
        warn(f"No model for {listing(failures)}. The first of the reasons: {reason}")
    if noted := [name for name, model in models.items() if model.notes]:
        warn(f"The models of {listing(noted, 5)} have notes. Read them in each model's .notes.")
