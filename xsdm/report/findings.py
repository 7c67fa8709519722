"""The report's words: cautions, and the methods along the ODMAP protocol."""

from typing import Any

import numpy as np

from xsdm.fitting.model import Model

_FEW_PRESENCES, _WEAK_AUC, _MOST_ORDINAL_CLASSES = 30, 0.7, 20


def cautions(model: Model) -> list[str]:
    """What a reader must know before acting on the map."""
    data, scores, found = model.training, model.scores, list(model.notes)
    if data.y.sum() < _FEW_PRESENCES:
        found.append(f"With only {data.y.sum()} presences, both the map and its scores are rough.")
    if scores.get("auc", 1) < _WEAK_AUC:
        found.append(
            f"The held-out AUC of {scores['auc']:.2f} is weak: the model transfers poorly "
            "to new places."
        )
    for name, column in zip(data.schema.names, data.complete.X.T, strict=True):
        values = np.unique(column)
        if (
            name not in data.schema.categorical
            and 2 < len(values) <= _MOST_ORDINAL_CLASSES < len(column) / 10
            and not (values % 1).any()
        ):
            found.append(
                f"Predictor {name!r} was treated as a number, but takes only {len(values)} whole "
                "values. If those are classes, mark it as categorical and fit again."
            )
    if not data.has_absences:
        found.append(
            "There are no true absences. Suitability ranks places; it is not the probability that "
            "the species is there, and it reflects where people looked as well as where the "
            "species lives."
        )
    return found


def odmap(model: Model, title: str, projection: str | None) -> dict[str, list[tuple[str, Any]]]:
    """Sections of (element, text); None marks what only the author can state."""
    data, about = model.training, model.provenance
    zeros = "absences" if data.has_absences else "background"
    predictors = ", ".join(
        f"{n} (classes)" if n in data.schema.categorical else str(n) for n in model.predictors
    )
    left_out = "; ".join(f"{n:,} {why}" for why, n in model.counts.items() if n and " " in why)
    members = model.tables.get("members")
    axes = model.tables.get("loadings")
    weighting = (
        "The background has the same total weight as the presences; Maxent keeps its own weighting."
    )
    return {
        "Overview": [
            ("Authors and contact", None),
            ("Objective and intended use", None),
            ("Focal taxon", about.get("species") or title or None),
            ("Spatial extent and CRS", about.get("grid")),
            ("Spatial resolution, in the units of the CRS", about.get("cell_size")),
            ("Time period", None),
            ("Response data", f"Presences and {zeros}"),
            ("Hypotheses and assumptions", None),
            ("Software", ", ".join(f"{name} {v}" for name, v in about["versions"].items())),
            ("Availability of code and data", None),
        ],
        "Data": [
            ("Sources of records, and sampling design", None),
            ("Sample size", f"{data.y.sum():,} presences and {(~data.y).sum():,} {zeros} sites"),
            ("Left out when fitting", left_out or "Nothing"),
            (f"Origin of the {zeros}", about["background"].capitalize()),
            ("Predictors", predictors),
            ("Sources and dates of the predictors", None),
        ],
        "Model": [
            (
                "Algorithm and settings",
                about["model"] + ("" if members is None else ": " + "; ".join(members["settings"])),
            ),
            (
                "Collinearity",
                "Not treated in the fit"
                if axes is None
                else f"{axes.shape[1]} principal components",
            ),
            ("Weights", weighting if about["balance"] and not data.has_absences else "None"),
            ("Random seed", about["seed"]),
        ],
        "Assessment": [
            ("Data partitioning", model.validation.description),
            (
                "Threshold",
                f"{model.threshold:.3f}"
                + (", which maximises TSS on held-out predictions" if len(model.held_out) else ""),
            ),
            ("Plausibility, judged by an expert", None),
        ],
        "Prediction": [
            ("Output", "Suitability from 0 to 1, and suitable habitat at or above the threshold"),
            ("Scenarios", projection or "None"),
            ("Novel environments", "Multivariate environmental similarity (Elith et al. 2010)"),
        ],
    }
