"""What every model of one call of ``fit`` records of how it came to be."""

from functools import cache
from importlib.metadata import version

import pandas as pd
import xarray as xr

from xsdm.common.messages import listing, refusal
from xsdm.common.schema import class_labels
from xsdm.common.version import __version__
from xsdm.fitting.arguments import ManySpecies, OneSpecies
from xsdm.fitting.training import Recipe
from xsdm.grid.points import as_table
from xsdm.grid.stack import Stack
from xsdm.io.taxa import species_names
from xsdm.providers.credits import sources_of
from xsdm.sites.family import BINOMIAL
from xsdm.sites.pool import Pool


def shared_provenance(
    call: OneSpecies | ManySpecies, pool: Pool, recipe: Recipe, env: xr.Dataset | None
) -> dict[str, object]:
    records = call.records if isinstance(call, ManySpecies) else call.presences
    names = pool.sites.schema.names
    about: dict[str, object] = {"versions": _versions(), "balance": bool(call.balance)}
    about |= pool.about
    if rule := getattr(records, "attrs", {}).get("thinning"):
        about["thinned_before"] = str(rule)
    sources = sources_of("records", [records, call.survey])
    if env is not None:
        sources += sources_of("predictors", [env, *(env[name] for name in names)])
    if sources:
        about["sources"] = sources
    roles = "weights", "groups", "effort"
    about |= {key: str(value) for key in roles if (value := getattr(call, key))}
    if pool.sites.family == BINOMIAL and recipe.gives_probabilities and call.has_response:
        about["probabilities"] = True
    if call.bias_names:
        about["bias"] = list(map(str, call.bias_names))
    if isinstance(call, OneSpecies):
        presences = pool.usable_records("")
        about |= _species_of(call, presences.record[presences.y].tolist())
    if env is not None:
        about |= _describe(Stack.of(env, names))
    return about


def _species_of(call: OneSpecies, rows: list[int]) -> dict[str, str]:
    """The name that the presences and any survey share, if they have any."""
    roles = [call.response, call.weights, call.groups]
    tables = [as_table(call.presences).iloc[rows]]
    if call.survey is not None:
        tables.append(as_table(call.survey))
    parts = [species_names(each.drop(columns=[c for c in each if c in roles])) for each in tables]
    column = next((part.name for part in parts if part.name), None)
    names = pd.concat(parts).rename(column)
    found = list(names.value_counts().index)
    if len(found) > 1 and not call.one_species:
        raise refusal(
            f"Column {names.name!r} names {len(found)} species: {listing(found, 5)}.",
            python=f"Model each with fit_species(..., by={names.name!r}), or pass one_species=True "
            "if they are names of one.",
            command_line=f"Add --species-column {names.name} to model each, or --one-species if "
            "they are names of one.",
        )
    return {"species": found[0]} if found else {}


def _describe(stack: Stack) -> dict[str, object]:
    attrs = {
        str(name): layer.attrs for name, layer in zip(stack.names, stack.variables, strict=True)
    }
    labels = {name: class_labels(own) for name, own in attrs.items()}
    return {
        "grid": str(stack.grid),
        "cell_size": f"{abs(stack.grid.x.step):.6g} × {abs(stack.grid.y.step):.6g}",
        "units": {name: str(own["units"]) for name, own in attrs.items() if own.get("units")},
        "classes": {name: list(map(list, own.items())) for name, own in labels.items() if own},
    }


@cache
def _versions() -> dict[str, str]:
    libraries = "numpy", "scipy", "numba", "scikit-learn", "lightgbm", "xarray"
    return {"xsdm": __version__, **{name: version(name) for name in libraries}}
