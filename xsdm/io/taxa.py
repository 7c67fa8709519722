"""Which species a record is of, however its name is spelt."""

import re
import unicodedata

import numpy as np
import pandas as pd

from xsdm.io import columns
from xsdm.io.columns import columns_named

_NO_NAME = {"", "na", "n/a", "nan", "null", "none"}
_FLAGS = {"0", "1", "0.0", "1.0", "true", "false"}
_DOUBTS = {"cf": "cf.", "cfr": "cf.", "aff": "aff.", "nr": "nr.", "near": "nr.", "gr": "gr."}
_UNNAMED = {"sp", "spp", "spec", "indet"}
_SUBGENUS = re.compile(r"^(\S+) (?:\([^\W\d]+\.?\)|subg(?:en)?\. \S+)(?= \S)")
_HYBRID_SIGN = re.compile(r"\s*×\s*|(?:^| )[xX] ")


def species_names(records: pd.DataFrame) -> pd.Series:
    """Each record's species, in a form that its subspecies and spellings with authors share.

    Hybrids, doubtful names (``cf.``) and unnamed species (``sp. 2``) stay apart from the rest.

    Parameters
    ----------
    records
        A table with a column such as ``species``, ``scientificName`` or ``species_name``.

    Returns
    -------
    pandas.Series
        Named by the column that it came from. All missing, and unnamed, if there is none.
    """
    scientific = _filled(records, columns.SCIENTIFIC_NAMES) or _filled(records, columns.EPITHET)
    if scientific:
        names = _with_genus(scientific[0], records)
        # GBIF leaves `species` empty for a record that is known only to its genus.
        for other in scientific[1:]:
            names = names.where(names.notna(), other)
        spellings = {name: _species(name) for name in names.dropna().unique()}
        # The sign of a named hybrid is optional.
        signed = {name.replace(" × ", " "): name for name in spellings.values() if "×" in name}
        spellings = {given: signed.get(name, name) for given, name in spellings.items()}
        return names.map(spellings).rename(scientific[0].name)
    if labels := _filled(records, columns.SPECIES_LABELS):
        distinct = labels[0].dropna().unique()
        return labels[0].map({label: label.capitalize() for label in distinct})
    return pd.Series(np.nan, records.index, dtype=object)


def _filled(records: pd.DataFrame, names: tuple[str, ...]) -> list[pd.Series]:
    """The columns as tidy text, but for those that are empty or hold a 0/1 response."""
    found = []
    for column in columns_named(records, names):
        position, distinct = pd.factorize(column)
        texts = [_tidy(value) for value in distinct]
        if {text.lower() for text in texts} <= _NO_NAME | _FLAGS:
            continue
        known = [np.nan if text.lower() in _NO_NAME else text for text in texts]
        values = np.array([*known, np.nan], object)[position]
        found.append(pd.Series(values, column.index, dtype=object, name=column.name))
    return found


def _tidy(value: object) -> str:
    words = unicodedata.normalize("NFKC", str(value)).replace("_", " ").split()
    return " ".join(words)


def _with_genus(names: pd.Series, records: pd.DataFrame) -> pd.Series:
    """Some tables keep the genus in one column and only the epithet in ``species``."""
    epithets = [name for name in names.dropna().unique() if name.split()[0].islower()]
    genera = _filled(records, columns.GENUS) if epithets else []
    if not genera:
        return names
    pairs = zip(genera[0], names, names.isin(epithets) & genera[0].notna(), strict=True)
    joined = [
        f"{genus} {name}" if is_epithet and name.split()[0] != genus.lower() else name
        for genus, name, is_epithet in pairs
    ]
    return pd.Series(joined, names.index, dtype=object)


def _species(name: str) -> str:
    if " " not in name:
        name = re.sub(r"(?<=[a-z])\.(?=[a-z])", " ", name)  # As R rewrites names.
    parts = [part for part in _HYBRID_SIGN.split(_SUBGENUS.sub(r"\1", name)) if part]
    if not parts:
        return name
    first = _binomial(parts[0])
    genus = first.split()[0]
    return " × ".join([first, *(_other_parent(part, genus) for part in parts[1:])])


def _other_parent(name: str, genus: str) -> str:
    """What follows a hybrid's sign, without the genus if that is the same."""
    first, *rest = name.split()
    if first.islower() or not rest:
        return first.lower()
    if first.capitalize() in (genus, f"{genus[0]}."):
        return rest[0].lower()
    return _binomial(name)


def _binomial(name: str) -> str:
    words = name.replace("(", " (").split()
    plain = [word.lower().strip(".,") for word in words]
    if plain[0] in _DOUBTS and len(words) > 1:
        return f"{_DOUBTS[plain[0]]} {_binomial(' '.join(words[1:]))}"
    genus = words[0].capitalize()
    if len(words) == 1:
        return genus
    if plain[1] in _UNNAMED:
        return " ".join([genus, "sp.", *plain[2:]])
    if plain[1] in _DOUBTS:
        return " ".join([genus, _DOUBTS[plain[1]], *plain[2:3]])
    if re.fullmatch(r"[A-Z]\w*[.,]|\([A-Z].*,", words[1]):  # A genus and its author.
        return genus
    # Not Latin, so that every word counts: "Great Spotted Cuckoo", "virtual species 2".
    is_vernacular = words[1][0].isupper() and not name.isupper() and not re.search(r"[(.,]", name)
    is_numbered = re.fullmatch(r"\d{1,3}", plain[-1]) is not None
    if is_vernacular or is_numbered:
        return " ".join([genus, *plain[1:]])
    return f"{genus} {plain[1]}"
