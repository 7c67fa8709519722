"""The many spellings of a bioclimatic variable, and which of them are one predictor."""

import re
from collections import Counter
from collections.abc import Collection, Hashable, Iterable

from xsdm.common.messages import listing

_NUMBER = r"0?(1\d|[1-9])"
_PUBLISHED_NAMES = [
    (rf"chelsa_bio10_{_NUMBER}(?:_land)?", r"bio\1"),  # Version 1.2 puts the number last.
    (rf"chelsa_bio_mon_.+\.nc_{_NUMBER}_\d{{4}}-\d{{4}}(?:_v1\.2)?", r"bio\1"),  # Its futures.
    (rf"(?:wc2|chelsa).*?_bio_?(?:\d+(?:\.\d+)?[ms]_)?{_NUMBER}(?:_.*)?", r"bio\1"),
    (rf"wc2.*_bioc_.*_{_NUMBER}", r"bio\1"),
    (r"wc2\.\d_\d+(?:\.\d+)?[ms]_([a-z]+(?:_\d\d)?)", r"\1"),
]
_WORLDCLIM_PART = re.compile(r"^(?:tile_\d+|[A-Z]{3})_(?=wc2)")  # A tile, or a country.
_BIOCLIM = re.compile(rf"bio[ _.-]?{_NUMBER}")


def short_name(name: str) -> str:
    """WorldClim's and CHELSA's long names as ``bio1``, ``elev``, …; any other as it is."""
    whole = _WORLDCLIM_PART.sub("", name).lower()
    for pattern, short in _PUBLISHED_NAMES:
        if match := re.fullmatch(pattern, whole):
            return match.expand(short)
    return name


def standard_name(name: Hashable) -> Hashable:
    """The same for all spellings of one variable: ``bio1`` for ``BIO01`` and ``bio_1``."""
    if not isinstance(name, str):
        return name
    short = short_name(name)
    match = _BIOCLIM.fullmatch(short.lower())
    return f"bio{match[1]}" if match else short


def is_bioclim(name: Hashable) -> bool:
    """Whether this is one of the 19 bioclimatic variables, in any spelling."""
    return _BIOCLIM.fullmatch(str(standard_name(name))) is not None


def find_name(wanted: Hashable, available: Collection[Hashable]) -> Hashable | None:
    """How ``available`` spells a predictor, or None if it lacks it."""
    if wanted in available:
        return wanted
    standard = standard_name(wanted)
    spellings = [name for name in available if standard_name(name) == standard]
    if len(spellings) > 1:
        raise ValueError(
            f"Predictor {wanted!r} could be any of {listing(spellings)}. Keep only one of them."
        )
    return spellings[0] if spellings else None


def match_names(
    needed: Iterable[Hashable], available: Collection[Hashable], where: str
) -> list[Hashable]:
    """How ``available`` spells each predictor. One that it lacks is an error."""
    found = {name: find_name(name, available) for name in needed}
    uses = Counter(found.values())
    # Two predictors are never one layer, however alike their names.
    missing = [
        name
        for name, spelling in found.items()
        if spelling is None or (spelling != name and uses[spelling] > 1)
    ]
    if missing:
        raise missing_predictors(missing, available, where)
    return list(found.values())


def missing_predictors(
    missing: Iterable[Hashable], available: Iterable[Hashable], where: str
) -> ValueError:
    return ValueError(
        f"Missing predictor {listing(missing)} in {where}, which has {listing(available)}. "
        "Predictors match by name: add it, or rename the one that holds it."
    )
