"""One model or a mapping of them: explain each, and join the results."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeAlias, TypeVar

import numpy as np
import pandas as pd

from xsdm.common.messages import warn, with_context
from xsdm.fitting.model import Model
from xsdm.fitting.species import SpeciesModels

Models: TypeAlias = Model | Mapping[Any, Model]
"""The keys are ``Any`` since, to a type checker, a ``dict[str, Model]`` has no Hashable keys."""

Result = TypeVar("Result")
Table = TypeVar("Table", pd.Series, pd.DataFrame)


def check_models(model: Models, dim: str | None) -> None:
    models = list(model.values()) if isinstance(model, Mapping) else [model]
    if not models:
        raise ValueError("There is no model to explain.")
    for each in models:
        if not isinstance(each, Model):
            raise TypeError(
                "An explanation needs a Model, which knows its training sites, not "
                f"{type(each).__name__}. Pass a classifier to fit as its model, and explain that."
            )
    if dim is not None and isinstance(model, Model):
        raise ValueError("dim= names the dimension for a mapping of models; this is one model.")


def environmental(model: Model, what: str) -> Model:
    """The model without any term for place, which no predictor can account for."""
    if model.place is None:
        return model
    warn(
        f"{what} explain only the environmental part of this spatial model, and not its term for "
        "place. Pass model.potential to say so."
    )
    return model.potential


def dimension(models: Mapping[Any, Model], dim: str | None) -> str:
    return dim or ("species" if isinstance(models, SpeciesModels) else "model")


def labels(models: Mapping[Any, Model]) -> pd.Index:
    """The keys, of which a tuple stays one label."""
    return pd.Index(list(models), tupleize_cols=False)


def explain_each(
    models: Mapping[Any, Model], explain: Callable[[Hashable, Model], Result]
) -> list[Result]:
    """An error says which model it is about."""
    results = []
    for key, model in models.items():
        try:
            results.append(explain(key, model))
        except ValueError as error:
            raise with_context(f"For {key!r}:", error) from error
    return results


def table_per_model(
    model: Models, dim: str | None, explain: Callable[[Hashable, Model], Table]
) -> Table:
    """The table of one model, whose key is None; or those of several, under a leading level."""
    check_models(model, dim)
    if isinstance(model, Model):
        return explain(None, model)
    tables = explain_each(model, explain)
    joined = pd.concat(tables, keys=np.arange(len(tables)), names=[dimension(model, dim)])
    # Given the keys themselves, concat would spread a tuple over several levels.
    keys = labels(model)[joined.index.levels[0]]
    return joined.set_axis(joined.index.set_levels([keys], level=[0]))
