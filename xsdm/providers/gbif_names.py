"""From a name as it was typed to the one species that GBIF knows by it."""

from typing import Any, NamedTuple

from xsdm.common.messages import listing
from xsdm.providers.service import Service

CHECKLISTS = {
    "col": "7ddf754f-d193-4cc9-b351-99906754a03b",
    "backbone": "d7dddbf4-2cf0-4f39-9b2a-bb099caae36c",
}
_MATCH = "v2/species/match"
_SPECIES_OR_BELOW = ("SPECIES", "SUBSPECIES", "VARIETY", "SUBVARIETY", "FORM", "INFRASPECIFIC_NAME")


class Taxon(NamedTuple):
    key: str
    name: str
    is_synonym: bool
    """Whether the name that was typed is another one for it."""


def match_name(service: Service, name: str, kingdom: str | None, checklist: str) -> Taxon:
    query = {"scientificName": name, "kingdom": kingdom, "checklistKey": checklist}
    reply = service.json(_MATCH, query | {"verbose": "true"})
    if "diagnostics" not in reply:
        raise service.unexpected(_MATCH)
    usage = reply.get("usage") or {}
    kind = reply["diagnostics"].get("matchType")
    found = _name_of(usage)
    if kind == "NONE" or "key" not in usage:
        raise _no_species(f"GBIF knows no single species named {name!r}.", reply)
    if kind == "HIGHERRANK" or usage.get("rank") not in _SPECIES_OR_BELOW:
        rank = str(usage.get("rank", "taxon")).lower()
        raise _no_species(f"GBIF matches {name!r} only to the {rank} {found!r}.", reply)
    # One letter can be all that tells two species apart.
    if kind != "EXACT" and not f"{name.lower()} ".startswith(f"{found.lower()} "):
        raise _no_species(f"GBIF knows no species spelled {name!r}.", reply)
    accepted = reply.get("acceptedUsage") or usage
    if "key" not in accepted:
        raise service.unexpected(_MATCH)
    return Taxon(str(accepted["key"]), _name_of(accepted) or name, accepted["key"] != usage["key"])


def _name_of(usage: dict[str, Any]) -> str:
    return str(usage.get("canonicalName") or usage.get("name") or "")


def _no_species(cause: str, reply: dict[str, Any]) -> ValueError:
    matches = [reply, *(reply["diagnostics"].get("alternatives") or ())]
    usages = [match.get("usage") or {} for match in matches]
    # With their authors, which tell namesakes apart.
    names = [u.get("name") or _name_of(u) for u in usages if u.get("rank") in _SPECIES_OR_BELOW]
    if names:
        return ValueError(f"{cause} Did you mean {listing(dict.fromkeys(names), 5)}?")
    return ValueError(f"{cause} Give the scientific name of a species, such as 'Bufo bufo'.")
