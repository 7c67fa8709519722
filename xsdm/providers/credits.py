"""Whom to cite, and on what terms. It travels in the ``attrs`` of records and of layers."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, fields


@dataclass(frozen=True)
class Credit:
    source: str
    citation: str
    terms: str

    @property
    def attrs(self) -> dict[str, str]:
        """Plain text, so that any file format can hold it."""
        return {f"xsdm_{key}": text for key, text in asdict(self).items()}


def sources_of(role: str, holders: Iterable[object]) -> list[dict[str, str]]:
    """The distinct credits of some tables or layers, as a model's provenance lists them."""
    found: dict[Credit, None] = {}
    for holder in holders:
        attrs = getattr(holder, "attrs", {})
        if "xsdm_citation" in attrs:
            texts = (str(attrs.get(f"xsdm_{field.name}", "")) for field in fields(Credit))
            found[Credit(*texts)] = None
    return [{"role": role, **asdict(credit)} for credit in found]
