"""The report's methods, along the ODMAP protocol (Zurell et al. 2020)."""

from collections.abc import Mapping

from xsdm.evaluation.autocorrelation import residual_autocorrelation
from xsdm.fitting.model import Model
from xsdm.fitting.scores import METRIC_LABELS

Section = list[tuple[str, object]]
"""Elements and their texts. None marks what only the author can state."""


def odmap(
    model: Model, title: str, dropped: Mapping[str, int], mapped: str | None, scenarios: str | None
) -> dict[str, Section]:
    """``mapped`` describes the grid of the report's maps."""
    return {
        "Overview": _overview(model, title),
        "Data": _data(model, dropped),
        "Model": _model(model),
        "Assessment": _assessment(model),
        "Prediction": [
            ("Output", "Suitability from 0 to 1, and suitable habitat at or above the threshold"),
            ("Area mapped", mapped or "None"),
            ("Scenarios", scenarios or "None"),
            ("Clamping", _clamping(model)),
            ("Novel environments", "Multivariate environmental similarity (Elith et al. 2010)"),
        ],
    }


def sentence(text: object) -> str:
    """With a capital first, and the rest as it is."""
    words = str(text)
    return words[:1].upper() + words[1:]


def _overview(model: Model, title: str) -> Section:
    about = model.provenance
    return [
        ("Authors and contact", None),
        ("Objective and intended use", None),
        ("Focal taxon", about.get("species") or title or None),
        ("Spatial extent and CRS", about.get("grid")),
        ("Study area", sentence(model.study_area)),
        ("Spatial resolution, in the units of the CRS", about.get("cell_size")),
        ("Time period", None),
        ("Response data", f"Presences and {model.training.family.zeros}"),
        ("Hypotheses and assumptions", None),
        ("Software", ", ".join(f"{name} {v}" for name, v in about["versions"].items())),
        ("Availability of code and data", None),
    ]


def _data(model: Model, dropped: Mapping[str, int]) -> Section:
    sites = model.training
    zeros = sites.family.zeros
    about = model.provenance
    predictors = [
        f"{name} (classes)" if name in sites.schema.categorical else str(name)
        for name in model.predictors
    ]
    left_out = [f"{n:,} {why}" for why, n in model.counts.items() if n and " " in why]
    cleaned = [f"{n:,} ({why})" for why, n in dropped.items()]
    thinning = [about["thinned_before"]] if "thinned_before" in about else []
    if "presences sharing a cell" in model.counts:
        thinning.append("one presence per cell")
    return [
        ("Sources of records, and sampling design", None),
        ("Sample size", f"{sites.y.sum():,} presences and {(~sites.y).sum():,} {zeros} sites"),
        ("Dropped before fitting", "; ".join(cleaned) or None),
        ("Thinning", sentence("; ".join(dict.fromkeys(thinning))) or "None by xsdm"),
        ("Left out when fitting", "; ".join(left_out) or "Nothing"),
        (f"Origin of the {zeros}", sentence(about["background"])),
        ("Predictors", ", ".join(predictors)),
        ("Sources and dates of the predictors", None),
    ]


def _model(model: Model) -> Section:
    about = model.provenance
    algorithm = about["model"]
    if (members := model.tables.get("members")) is not None:
        shares = zip(members["settings"], members["weight"], strict=True)
        algorithm += ": " + "; ".join(f"{text} with weight {share:.2f}" for text, share in shares)
    if (tuning := model.tables.get("tuning")) is not None:
        algorithm += f". Chosen: {tuning.iloc[0, :-1].to_dict()}"
    axes = model.tables.get("loadings")
    collinearity = (
        "Not treated in the fit" if axes is None else f"{axes.shape[1]} principal components"
    )
    weights = [f"Sites are weighted by {about['weights']!r}."] if "weights" in about else []
    if about["balance"] and not model.training.family.is_calibrated:
        weights.append(
            "The background has the same total weight as the presences; Maxent keeps its own "
            "weighting."
        )
    return [
        ("Algorithm and settings", algorithm),
        ("Collinearity", collinearity),
        ("Weights", " ".join(weights) or "None"),
        ("Spatial autocorrelation", _autocorrelation(model)),
        ("Random seed", about["seed"]),
    ]


def _autocorrelation(model: Model) -> str:
    places = model.training.places
    held_out = model.held_out.drop_duplicates("row") if len(model.held_out) else model.held_out
    if places is None or len(held_out) < 10:
        return "Not modelled, and not measured: that needs coordinates and held-out predictions"
    residuals = held_out["observed"] - held_out["predicted"]
    moran = residual_autocorrelation(places[held_out["row"].to_numpy()], residuals)
    text = (
        f"Not modelled. Moran's I of the held-out residuals, among 8 neighbours, is "
        f"{moran['I']:.2f} (z = {moran['z']:.1f})."
    )
    if model.training.family.is_calibrated:
        return text
    return f"{text} Against background it mostly reflects how smooth the map is."


def _assessment(model: Model) -> Section:
    folds = model.fold_scores
    labels = METRIC_LABELS | {"tss_nested": "TSS at a threshold chosen without the fold"}
    statistics = [
        f"{label} {folds[metric].mean():.3f}"
        + (f" (standard error {folds[metric].sem():.3f})" if folds[metric].count() > 1 else "")
        for metric, label in labels.items()
        if metric in folds and folds[metric].count()
    ]
    partitioning = model.validation.description
    if "groups" in model.provenance:
        partitioning += f", by {model.provenance['groups']!r}"
    return [
        ("Data partitioning", partitioning),
        ("Performance on held-out data", "; ".join(statistics) or "Not measured"),
        ("Threshold", f"{model.threshold:.3f}, {model.validation.threshold_description}"),
        ("Plausibility, judged by an expert", None),
    ]


def _clamping(model: Model) -> str:
    settings = model.provenance["model"] + str(model.tables.get("members", ""))
    # Files of format 1 do not say, but their settings do.
    guess = "maxent" in settings.lower() and "clamp=False" not in settings
    if model.provenance.get("clamps", guess):
        return (
            "Maxent holds its predictors and features within their training range. No other "
            "algorithm is clamped."
        )
    return "None: responses continue beyond the training range, as far as the algorithm allows"
