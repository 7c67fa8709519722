"""``Plan``: a call of ``fit`` once its sites are read, and the fit of each species from it."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import xarray as xr

from xsdm.common.messages import CannotFitError, refusal
from xsdm.common.seeds import as_seed, derive
from xsdm.evaluation.knndm import KNNDM, domain_places
from xsdm.fitting.arguments import LearningOptions, ManySpecies, OneSpecies
from xsdm.fitting.bias import BiasCorrected
from xsdm.fitting.ensemble import Ensemble, as_recipe
from xsdm.fitting.integrated import Integrated
from xsdm.fitting.model import Later, Model
from xsdm.fitting.provenance import shared_provenance
from xsdm.fitting.refitter import Refitter
from xsdm.fitting.scores import Rule, Validation, check_rule, no_threshold
from xsdm.fitting.spatial import Spatial
from xsdm.fitting.splits import CV, make_folds
from xsdm.fitting.time_splits import with_times
from xsdm.fitting.training import Options, Recipe, distinct_notes, map_fits, train
from xsdm.fitting.validation import HeldOut, hold_out, score_folds, validate_later
from xsdm.models.fitted import Fitted
from xsdm.prepare.pca import pca
from xsdm.sites.assembly import Request, assemble_rasters, assemble_tables
from xsdm.sites.family import BINOMIAL
from xsdm.sites.pool import Assembled, Pool
from xsdm.sites.table import Sites


@dataclass(frozen=True)
class Plan:
    """All that the fits of one call share. It travels to each worker once, without ``env``."""

    pool: Pool
    recipe: Recipe
    options: Options
    cv: CV | None
    threshold: Rule | None
    """None for counts."""
    seed: int
    is_many: bool
    is_spatial: bool
    is_community: bool
    """Whether its species are fitted together."""
    about: dict[str, object]
    """What every model's provenance starts from."""
    env: xr.Dataset | None = None

    @classmethod
    def of(cls, call: OneSpecies | ManySpecies, env: xr.Dataset | None = None) -> "Plan":
        call.check()
        threshold = _rule(call)
        recipe = _environmental_recipe(call)
        seed = as_seed(call.random_state)
        many = call if isinstance(call, ManySpecies) else None
        request = Request(
            call.records if isinstance(call, ManySpecies) else call.presences,
            call,
            many,
            seed,
            recipe.categorical,
            recipe.keeps_incomplete_rows,
            recipe.needs_background,
            needs_places=call.spatial,
            counts_records=isinstance(recipe, Integrated) and recipe.counts_records,
        )
        pool = assemble_tables(request) if env is None else assemble_rasters(env, request)
        pool = with_times(pool, request.points, call.cv, call.match)
        if call.spatial and any(axis.is_time and len(axis) > 1 for axis in pool.sites.axes):
            raise refusal(
                "A spatial model takes the range to be the same at all dates, so it cannot follow "
                "layers that change with time.",
                python="Leave out spatial=True, or fit one period's layers and records.",
                command_line="Leave out --spatial.",
            )
        recipe._check_family(pool.sites.family)
        about = shared_provenance(call, pool, recipe, env)
        options = Options(bool(call.balance), call.subsample, call.pca)
        # A PCA uses no response, so it is fitted once for all folds. With steps the training rows
        # serve, as for a table, since they sample the steps that matter.
        if env is not None and call.pca is True and not pool.sites.axes:
            schema = pool.sites.schema
            numeric = [name for name in schema.names if name not in schema.categorical]
            options = replace(options, pca=pca(env, mask=call.mask_layer, predictors=numeric))
        is_default = isinstance(recipe, Ensemble) and not recipe.members and recipe.method == "mean"
        return cls(
            pool,
            Spatial(recipe) if call.spatial else recipe,
            options,
            call.cv if env is None else _with_domain(call, env, pool, seed),
            threshold,
            seed,
            is_many=many is not None,
            is_spatial=call.spatial,
            is_community=many is not None and is_default and pool.sites.family == BINOMIAL,
            about=about,
            env=env,
        )

    def seed_of(self, name: Hashable) -> int:
        return derive(self.seed, "species", name) if self.is_many else self.seed

    def fit(self, name: Hashable) -> Model:
        """Train and validate one species, without warning: the notes stay on the model."""
        seed = self.seed_of(name)
        assembled = self.pool.for_species(name, seed)
        sites = assembled.sites
        recipe = self.recipe
        fit_whole = partial(self._train, sites, seed)
        validation: Validation | Later
        if self.cv is None or not sites.has_contrast:
            fitted = fit_whole()
            validation = partial(validate_later, recipe, sites, self.options, seed)
        else:
            folds = make_folds(self.cv, sites, seed)
            fit_fold = partial(hold_out, recipe, sites, self.options, folds, seed)
            # One pool, so that no thread waits for the fit to all the sites.
            tasks: list[Callable[[], Fitted | HeldOut]] = [
                fit_whole,
                *(partial(fit_fold, fold) for fold in range(len(folds.splits))),
            ]
            results = map_fits(lambda task: task(), tasks, "fit and cross-validate")
            fitted = cast(Fitted, results[0])
            held_out = cast(list[HeldOut], results[1:])
            validation = score_folds(sites, folds, held_out, self.threshold)
        return self.model_of(name, assembled, fitted, validation)

    def model_of(
        self, name: Hashable, assembled: Assembled, fitted: Fitted, validation: Validation | Later
    ) -> Model:
        recipe = self.recipe
        sites = assembled.sites
        environmental = recipe.recipe if isinstance(recipe, Spatial) else recipe
        seed = self.seed_of(name)
        checked = validation.notes if isinstance(validation, Validation) else []
        tables = dict(fitted.tables)
        if fitted.pca is not None:
            tables["loadings"] = fitted.pca.loadings_
        provenance = {"model": repr(recipe), "seed": seed, "background": assembled.origin}
        provenance |= {"clamps": any(getattr(each, "clamp", False) for each in fitted.estimators)}
        if self.is_many:
            provenance["species"] = str(name)
        return Model(
            name=recipe.name,
            scorer=fitted.scorer,
            place=fitted.place,
            refitter=Refitter(environmental, sites, self.options),
            training=sites.scored,
            counts=assembled.counts,
            notes=distinct_notes([assembled.notes, fitted.notes, checked]),
            provenance=provenance | self.about,
            tables=tables,
            study_area=assembled.area,
            threshold_rule=self.threshold,
            grid=self.pool.grid,
            _validation=validation,
            left_out=assembled.left_out,
            estimators=fitted.estimators,
            pca=fitted.pca,
            env=self.env,
        )

    def _train(self, sites: Sites, seed: int) -> Fitted:
        fitted = train(self.recipe, sites, self.options, seed)
        if not fitted.learned:
            raise CannotFitError(
                f"The {self.recipe.name} model learned nothing: it would map one value everywhere. "
                "The predictors do not separate these presences from the rest, or there are too "
                "few."
            )
        return fitted


def _environmental_recipe(call: OneSpecies | ManySpecies) -> Recipe:
    recipe = as_recipe(call.model)
    if call.survey is not None:
        return Integrated(recipe, call.bias_names)
    return BiasCorrected(recipe) if call.bias_names else recipe


def _with_domain(
    call: OneSpecies | ManySpecies, env: xr.Dataset, pool: Pool, seed: int
) -> CV | None:
    """Absences do not sample the study area, as background does, so kNNDM must be told of it."""
    cv = call.cv
    if not (isinstance(cv, KNNDM) and cv.domain is None and pool.sites.family.is_calibrated):
        return cv
    mask = call.mask_layer
    area = env[list(pool.sites.schema.names)] if mask is None else mask > 0
    return replace(cv, domain=domain_places(area, derive(seed, "domain")))


def _rule(call: OneSpecies | ManySpecies) -> Rule | None:
    if not call.is_count:
        return check_rule(call.threshold)
    if call.threshold != LearningOptions.threshold:
        raise no_threshold()
    return None
