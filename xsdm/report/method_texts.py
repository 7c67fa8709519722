"""The sentences of the methods that depend on the kind of data and of model."""

from xsdm.fitting.model import Model
from xsdm.report.labels import effort_unit, has_place_set_aside, quantity, sentence

_USED = ("presences", "background", "absences", "survey presences", "survey absences")


def is_used(what: str) -> bool:
    """Whether a key of ``model.counts`` counts sites of the fit, and not some left out."""
    return what in _USED


def response_text(model: Model) -> str:
    sites = model.training
    effort = (
        f", with {model.provenance['effort']!r} as the effort"
        if "effort" in model.provenance
        else ""
    )
    if sites.family.is_count:
        return f"Counts{effort}"
    if sites.is_integrated:
        return f"Presence records and background; and a survey's presences and absences{effort}"
    return f"Presences and {sites.family.zeros}" if sites.has_contrast else "Presences alone"


def sample_text(model: Model) -> str:
    sites = model.training
    y = sites.y
    if sites.family.is_count:
        total = sites.response.sum()
        return f"counts at {len(sites):,} sites: {total:,.0f} in all, at {y.sum():,} of them"
    if sites.is_integrated:
        survey = sites.is_tested
        return (
            f"{(y & ~survey).sum():,} records and {(~y & ~survey).sum():,} background sites; "
            f"{(y & survey).sum():,} presences and {(~y & survey).sum():,} absences in the survey"
        )
    if y.all():
        return f"{len(y):,} presences alone"
    zeros = "absences" if sites.family.is_calibrated else "background sites"
    return f"{y.sum():,} presences and {(~y).sum():,} {zeros}"


def output_text(model: Model) -> str:
    sites = model.training
    if sites.family.is_count:
        text = f"The expected count per {effort_unit(model)}"
    else:
        text = f"{sentence(quantity(model))} from 0 to 1"
        if sites.is_integrated:
            text += " at a survey site" + (
                " of the median effort" if "effort" in model.provenance else ""
            )
        area = "suitable habitat" if model.place is None else "the occupied range"
        text += f", and {area} at or above the threshold"
    return text + (". The term for place is set aside" if has_place_set_aside(model) else "")


def bias_text(model: Model) -> str:
    names = ", ".join(model.provenance.get("bias", ()))
    if not names:
        return ""
    if _is_joint(model):
        return f"Terms in {names} apply to the records alone, and are left out of the maps"
    return (
        f"Modelled by {names}, which the maps hold constant at the records' median (after Warton "
        "et al. 2013). The background is also weighted by an estimate of the search effort"
    )


def _is_joint(model: Model) -> bool:
    return model.training.is_integrated and "coefficients" in model.tables


def sharing_text(model: Model) -> str:
    if _is_joint(model):
        return (
            "Records and survey share one likelihood: a Poisson process, of which the records are "
            "a thinned sample (Fithian et al. 2015)"
        )
    if model.training.is_integrated:
        return (
            "The algorithm learns from the records. Its log odds then guide a Gaussian process and "
            "a forest on the survey, which correct its shape and set its level"
        )
    if model.name == "community":
        return (
            "Fitted together with the other species of the survey, from which it borrows strength"
        )
    return ""


def place_text(model: Model) -> str:
    if has_place_set_aside(model):
        return "The model has a term for place, which is set aside here."
    if model.place is None:
        return "Not modelled."
    sites = model.training
    smooth = "a smooth surface through what the predictors leave unexplained at the survey's sites"
    near = "odds that fall with the distance to the nearest record"
    terms = smooth if sites.family.is_calibrated else near
    if sites.is_integrated:
        terms = f"{smooth}, and {near}"
    elif "target group" in model.provenance["background"]:
        terms += ", and a smooth surface of the species' share of the group's records"
    return f"Modelled by a term for place, refitted in each fold: {terms}."


def steps_text(model: Model) -> str:
    about = model.provenance
    if "steps" not in about:
        return ""
    axes = [
        f"along {dim} ({own['size']:,} steps, {own['span']}) by {own['rule']}, from {own['column']}"
        for dim, own in about["steps"].items()
    ]
    return f"Each site has the {', '.join(about['varying'])} of its own step: {'; '.join(axes)}"
