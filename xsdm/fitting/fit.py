"""``fit``: from records and predictors to a ``Model``."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache, partial
from importlib.metadata import version
from typing import Any

import pandas as pd
import xarray as xr

from xsdm.common.messages import check_choice, warn
from xsdm.common.schema import as_names, class_labels
from xsdm.common.seeds import RandomState, as_seed
from xsdm.common.version import __version__
from xsdm.fitting.assemble import (
    Assembled,
    assemble,
    random_sites,
    raster_sites,
    swap_notes,
    table_sites,
)
from xsdm.fitting.ensemble import as_recipe
from xsdm.fitting.model import Model
from xsdm.fitting.training import Options, Recipe, distinct_notes, train
from xsdm.fitting.validation import cross_validate, make_folds, validate_later
from xsdm.grid.stack import Stack, categorical_names
from xsdm.models.base import CannotFitError
from xsdm.prepare import pca as components
from xsdm.prepare.pca import PCA


def fit_rasters(
    env: xr.Dataset,
    presences: Any,
    model: Any = "ensemble",
    *,
    background: Any = None,
    absences: Any = None,
    mask: xr.DataArray | None = None,
    predictors: Iterable[str] | None = None,
    balance: bool | str = "auto",
    subsample: bool = True,
    thin: bool = True,
    pca: bool | PCA = False,
    cv: Any = "spatial",
    random_state: RandomState = None,
) -> Model:
    """Fit and cross-validate a model of the presences on these predictors.

    Rows that are left out are counted in ``model.counts``.

    Parameters
    ----------
    model
        A name such as "maxent" or "brt", any scikit-learn classifier, an ``Ensemble`` or a
        ``Tuned`` model.
    background
        Points to contrast the presences with; by default 10,000 random cells of ``mask``. Several
        values in a column ``replicate`` give one fit each, averaged.
    absences
        True absences, in place of background. They are never reweighted.
    mask
        The study area. It bounds the default background, and ``pca=True``.
    predictors
        The layers to use; by default all.
    balance
        "auto" gives the background the same total weight as the presences. False does not.
    subsample
        Let costly algorithms average fits to several draws from a large background.
    thin
        Keep one presence per cell.
    pca
        True, or a fitted ``PCA``, to learn from principal components.
    cv
        "spatial", a number of random folds, a splitter, or None to put validation off until a
        score or the threshold is needed.
    """
    recipe, seed = as_recipe(model), as_seed(random_state)
    stack, given = (
        Stack.of(env, as_names(predictors) or None).flat("Fitting"),
        _zeros(background, absences),
    )
    sites = raster_sites(stack, [presences, *given])
    zeros = sites[1] if given else random_sites(stack, seed, mask)
    assembled = assemble(
        sites[0],
        zeros,
        [name for name in categorical_names(env) if name in stack.names],
        has_absences=absences is not None,
        thin=thin,
        keep_incomplete=recipe.keeps_incomplete_rows,
    )
    assembled.notes += swap_notes(stack, presences)
    options = make_options(balance, subsample, area_pca(env, stack, pca, mask))
    source = describe_rasters(stack) | {"background": _origin(given, absences, mask)}
    return announced(replace(fit_assembled(recipe, assembled, options, cv, seed, source), env=env))


def fit(
    presences: pd.DataFrame,
    model: Any = "ensemble",
    *,
    background: pd.DataFrame | None = None,
    absences: pd.DataFrame | None = None,
    predictors: Iterable[str] | None = None,
    categorical: Iterable[str] = (),
    balance: bool | str = "auto",
    subsample: bool = True,
    pca: bool | PCA = False,
    cv: Any = "spatial",
    random_state: RandomState = None,
) -> Model:
    """As ``ds.sdm.fit``, from tables that already hold the predictors' values.

    Spatial folds need coordinates in the tables: geometry, or lon/lat or x/y columns. With
    ``pca=True`` the components come from the training rows, and again within each fold.

    Parameters
    ----------
    predictors
        By default the columns that the tables share, other than the coordinates.
    categorical
        Numeric columns that hold classes. Text columns need no mention.
    """
    recipe, given = as_recipe(model), _zeros(background, absences)
    if not given and recipe.needs_background:
        raise ValueError(
            "Pass background= or absences=. Only the envelopes fit to presences alone."
        )
    sites = table_sites([presences, *given], predictors)
    assembled = assemble(
        sites[0],
        sites[1] if given else None,
        as_names(categorical),
        has_absences=absences is not None,
        keep_incomplete=recipe.keeps_incomplete_rows,
    )
    options, source = (
        make_options(balance, subsample, pca),
        {"background": _origin(given, absences, None)},
    )
    return announced(fit_assembled(recipe, assembled, options, cv, as_seed(random_state), source))


def _zeros(background: Any, absences: Any) -> list[Any]:
    given = [points for points in (background, absences) if points is not None]
    if len(given) > 1:
        raise ValueError("Pass background or absences, not both.")
    if given and not len(given[0]):
        raise ValueError("The background or absences are empty.")
    return given


def _origin(given: list[Any], absences: Any, mask: Any) -> str:
    if given:
        return "true absences" if absences is not None else "points supplied by the analyst"
    return "random cells of the " + ("whole grid" if mask is None else "study area's mask")


def make_options(balance: bool | str, subsample: bool, pca: bool | PCA) -> Options:
    check_choice("value of balance", balance, ("auto", True, False))
    if not isinstance(pca, bool | PCA):
        raise TypeError(f"pca must be True, False or the result of ds.sdm.pca(), got {pca!r}.")
    return Options(bool(balance), subsample, pca)


def area_pca(
    env: xr.Dataset, stack: Stack, pca: bool | PCA, mask: xr.DataArray | None
) -> bool | PCA:
    """A PCA of the study area uses no response, so it is fitted once for all folds."""
    if pca is not True:
        return pca
    return components.pca(env.drop_vars(set(Stack.of(env).names) - set(stack.names)), mask=mask)


def describe_rasters(stack: Stack) -> dict[str, Any]:
    stated = {
        str(n): v.attrs.get("units") for n, v in zip(stack.names, stack.variables, strict=True)
    }
    size = f"{abs(stack.grid.x.step):.6g} × {abs(stack.grid.y.step):.6g}"
    return {
        "grid": str(stack.grid),
        "cell_size": size,
        "units": {n: str(u) for n, u in stated.items() if u},
        "classes": {
            str(name): [list(pair) for pair in labels.items()]
            for name, layer in zip(stack.names, stack.variables, strict=True)
            if (labels := class_labels(layer.attrs))
        },
    }


@cache
def _versions() -> dict[str, str]:
    libraries = "numpy", "scipy", "numba", "scikit-learn", "lightgbm", "xarray"
    return {"xsdm": __version__, **{name: version(name) for name in libraries}}


def fit_assembled(
    recipe: Recipe,
    assembled: Assembled,
    options: Options,
    cv: Any,
    seed: int,
    source: dict[str, Any],
) -> Model:
    """Train and validate, without warning: the notes stay on the model."""
    data = assembled.data
    folds = None if cv is None or data.y.all() else make_folds(cv, data, seed)
    trained = train(recipe, data, options, seed)
    if not trained.learned:
        raise CannotFitError(
            f"The {recipe.name} model learned nothing: it would map one value everywhere. The "
            "predictors do not separate these presences from the rest, or there are too few."
        )
    validation = None if folds is None else cross_validate(recipe, data, options, folds, seed)
    tables = dict(trained.tables)
    if trained.contributions is not None:
        tables["contributions"] = trained.contributions.rename_axis("predictor").to_frame(
            "contribution"
        )
    if trained.pca is not None:
        tables["loadings"] = trained.pca.loadings_
    settings = {
        "model": repr(recipe),
        "seed": seed,
        "balance": options.balance,
        "versions": _versions(),
    }
    return Model(
        recipe.name,
        trained.scorer,
        data,
        assembled.counts,
        distinct_notes([assembled.notes, trained.notes, validation.notes if validation else []]),
        settings | source,
        tables,
        validation or partial(validate_later, recipe, data, options, seed),
        trained.estimators,
        trained.pca,
    )


def announced(model: Model) -> Model:
    for note in model.notes:
        warn(note)
    return model
