"""The report's methods, along the ODMAP protocol (Zurell et al. 2020)."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from xsdm.evaluation.autocorrelation import residual_autocorrelation
from xsdm.fitting.model import Model
from xsdm.fitting.scores import METRIC_LABELS
from xsdm.grid.steps import is_time_name
from xsdm.report.labels import sentence
from xsdm.report.method_texts import (
    bias_text,
    is_used,
    output_text,
    place_text,
    response_text,
    sample_text,
    sharing_text,
    steps_text,
)
from xsdm.sites.table import NONE

Section = list[tuple[str, object]]
"""Elements and their texts. None marks what only the author can state."""


def odmap(
    model: Model,
    title: str,
    dropped: Mapping[str, int],
    mapped: str | None,
    scenarios: str | None,
    overlays: Iterable[Mapping[str, str]] = (),
) -> dict[str, Section]:
    """``mapped`` describes the grid of the report's maps, and ``overlays`` credits their lines."""
    return {
        "Overview": _overview(model, title),
        "Data": _data(model, dropped),
        "Model": _model(model),
        "Assessment": _assessment(model),
        "Prediction": [*_prediction(model, mapped, scenarios), *map(credit, overlays)],
    }


def _overview(model: Model, title: str) -> Section:
    about = model.provenance
    spans = [
        f"{dim}: {own['span']}" for dim, own in about.get("steps", {}).items() if is_time_name(dim)
    ]
    return [
        ("Authors and contact", None),
        ("Objective and intended use", None),
        ("Focal taxon", about.get("species") or title or None),
        ("Spatial extent and CRS", about.get("grid")),
        ("Study area", sentence(model.study_area)),
        ("Spatial resolution, in the units of the CRS", about.get("cell_size")),
        ("Time period", "; ".join(spans) or None),
        ("Response data", response_text(model)),
        ("Hypotheses and assumptions", None),
        ("Software", ", ".join(f"{name} {v}" for name, v in about["versions"].items())),
        ("Availability of code and data", None),
    ]


def _data(model: Model, dropped: Mapping[str, int]) -> Section:
    sites = model.training
    zeros = "background" if sites.is_integrated else sites.family.zeros
    about = model.provenance
    predictors = [
        f"{name} (classes)" if name in sites.schema.categorical else str(name)
        for name in model.predictors
    ]
    left_out = [f"{n:,} {why}" for why, n in model.counts.items() if n and not is_used(why)]
    cleaned = [f"{n:,} ({why})" for why, n in dropped.items()]
    thinning = [about["thinned_before"]] if "thinned_before" in about else []
    if "presences sharing a cell" in model.counts:
        thinning.append("one presence per cell" + (" and step" if "steps" in about else ""))
    return [
        *_credits(model, "records"),
        ("Sources of records, and sampling design", None),
        ("Sample size", sentence(sample_text(model))),
        ("Dropped before fitting", "; ".join(cleaned) or None),
        ("Thinning", sentence("; ".join(dict.fromkeys(thinning))) or "None by xsdm"),
        ("Left out when fitting", "; ".join(left_out) or "Nothing"),
        *([] if sites.family.is_count else [(f"Origin of the {zeros}", _origin(model))]),
        *_if_any("Sampling bias", bias_text(model)),
        ("Predictors", ", ".join(predictors)),
        *_if_any("Matching of sites to layers", steps_text(model)),
        *_credits(model, "predictors"),
        ("Sources and dates of the predictors", None),
    ]


def _credits(model: Model, role: str) -> Section:
    """Of what xsdm fetched. The author may have added other data, so their own field stays."""
    return [credit(each) for each in model.provenance.get("sources", ()) if each["role"] == role]


def credit(source: Mapping[str, str]) -> tuple[str, str]:
    """A heading, and the citation with its terms."""
    element = f"{source['role'].capitalize()} from {source['source']}"
    return element, f"{source['citation']} Terms: {source['terms']}"


def _if_any(element: str, text: str) -> Section:
    return [(element, text)] if text else []


def _origin(model: Model) -> str:
    origin = sentence(model.provenance["background"])
    is_drawn = (model.training.record == NONE).any()
    if "steps" in model.provenance and is_drawn:
        return f"{origin}, spread over the steps as the records are"
    return origin


def _model(model: Model) -> Section:
    about = model.provenance
    algorithm = about["model"]
    if (members := _table(model, "members")) is not None:
        shares = zip(members["settings"], members["weight"], strict=True)
        algorithm += ": " + "; ".join(f"{text} (weight {share:.2f})" for text, share in shares)
    if (tuning := _table(model, "tuning")) is not None:
        algorithm += f". Chosen: {tuning.iloc[0, :-1].to_dict()}"
    axes = model.tables.get("loadings")
    collinearity = (
        "Not treated in the fit" if axes is None else f"{axes.shape[1]} principal components"
    )
    weights = [f"Sites are weighted by {about['weights']!r}."] if "weights" in about else []
    has_background = not model.training.family.is_calibrated or model.training.is_integrated
    if about["balance"] and has_background and "coefficients" not in model.tables:
        weights.append(
            "The background has the same total weight as the presences; any Maxent keeps its own "
            "weighting."
        )
    return [
        ("Algorithm and settings", algorithm),
        *_if_any("Sharing of information", sharing_text(model)),
        ("Collinearity", collinearity),
        ("Weights", " ".join(weights) or "None"),
        ("Spatial autocorrelation", _autocorrelation(model)),
        ("Random seed", about["seed"]),
    ]


def _table(model: Model, name: str) -> pd.DataFrame | None:
    """An integrated model keeps those of its records' part."""
    return model.tables.get(name, model.tables.get(f"records' {name}"))


def _autocorrelation(model: Model) -> str:
    places = model.training.places
    held_out = model.held_out.drop_duplicates("row") if len(model.held_out) else model.held_out
    if places is None or len(held_out) < 10:
        return f"{place_text(model)} Not measured: that needs coordinates and held-out predictions."
    residuals = held_out["observed"] - held_out["predicted"]
    kind = "residuals"
    if model.training.family.is_count:
        expected = held_out["predicted"] * held_out["effort"]
        residuals = np.sqrt(held_out["observed"]) - np.sqrt(expected)
        kind = "residuals of the counts' square roots"
    moran = residual_autocorrelation(places[held_out["row"].to_numpy()], residuals)
    text = (
        f"{place_text(model)} Moran's I of the held-out {kind}, among 8 neighbours, is "
        f"{moran['I']:.2f} (z = {moran['z']:.1f})."
    )
    if model.training.family.is_calibrated:
        return text
    return f"{text} Against background it mostly reflects how smooth the map is."


def _assessment(model: Model) -> Section:
    folds = model.fold_scores
    family = model.training.family
    labels = {metric: METRIC_LABELS[metric] for metric in family.metrics}
    labels["tss_nested"] = "TSS at a threshold chosen without the fold"
    if model.provenance.get("probabilities"):
        labels |= {"brier": "Brier score", "deviance_explained": "Deviance explained"}
    statistics = [
        f"{label} {folds[metric].mean():.3f}"
        + (f" (standard error {folds[metric].sem():.3f})" if folds[metric].count() > 1 else "")
        for metric, label in labels.items()
        if metric in folds and folds[metric].count()
    ]
    partitioning = model.validation.description
    if "groups" in model.provenance:
        partitioning += f", by {model.provenance['groups']!r}"
    if model.training.is_integrated:
        partitioning += (
            ". Only survey sites are scored; records and background are held out with the survey "
            "site of their group, or else the nearest"
        )
    if model.name == "community":
        partitioning += ". A site is held out for all species at once"
    threshold = "None: counts have none"
    if not family.is_count:
        threshold = f"{model.threshold:.3f}, {model.validation.threshold_description}"
    return [
        ("Data partitioning", partitioning),
        ("Performance on held-out data", "; ".join(statistics) or "Not measured"),
        ("Threshold", threshold),
        ("Plausibility, judged by an expert", None),
    ]


def _prediction(model: Model, mapped: str | None, scenarios: str | None) -> Section:
    if scenarios and model.place is not None:
        scenarios += (
            ". Both they and the present that they are compared with leave out the term for place"
        )
    novelty = "Multivariate environmental similarity (Elith et al. 2010)"
    uncertainty = (
        "The spread among the model's parts" if model.scorer.has_spread else "Not estimated"
    )
    if model.refits:
        uncertainty = f"90% intervals from {len(model.refits)} refits to resampled blocks of sites"
    return [
        ("Output", output_text(model)),
        ("Area mapped", mapped or "None"),
        ("Scenarios", scenarios or "None"),
        ("Clamping", _clamping(model)),
        (
            "Novel environments",
            f"{novelty}; area of applicability (Meyer and Pebesma 2021)"
            if mapped
            else "Not mapped",
        ),
        ("Uncertainty", uncertainty),
    ]


def _clamping(model: Model) -> str:
    settings = model.provenance["model"] + str(_table(model, "members"))
    # Files of format 1 do not say, but their settings do.
    guess = "maxent" in settings.lower() and "clamp=False" not in settings
    if model.provenance.get("clamps", guess):
        return (
            "Maxent holds its predictors and features within their training range. No other "
            "algorithm is clamped."
        )
    return "None: responses continue beyond the training range, as far as the algorithm allows"
