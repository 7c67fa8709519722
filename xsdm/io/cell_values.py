"""From the text in a table's cells to numbers and coordinates."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from xsdm.arrays import Array
from xsdm.grid.coordinate_names import AxisName, in_hemisphere

CATEGORIES_BEYOND_ROWS = 1_000_000
"""As plain text, the repeats of a download this long would take more memory than its file."""

_HEMISPHERES = {"x": "EW", "y": "NS"}
_TRUE = ["TRUE", "True", "true"]
_FALSE = ["FALSE", "False", "false"]
_FIRST_ROWS = 200  # They settle most columns.
_MISSING = ["", "na", "n/a", "#n/a", "nan", "null", "none", "-", "--", "?", "\\n", "unknown"]
# A leading zero, or more digits than a double holds, marks an identifier.
_IDENTIFIER = r"^(?:0\d|\d{16})"
_PLAIN_NUMBER = r"[-+]?(?:(?:0|[1-9]\d{0,14})(?:MARK\d*)?|MARK\d+)(?:[eE][-+]?\d{1,3})?"
_DECIMAL = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_PART = r"\d+(?:\.\d+)?"
_ANGLE = re.compile(
    rf"""(?P<before>[NSEW])?\s*(?P<sign>[-+])?\s*(?P<degrees>{_PART})
    (?:\s*[°º˚:\s]\s*(?:(?P<minutes>{_PART})
    (?:\s*['′’´:\s]\s*(?:(?P<seconds>{_PART})\s*(?:["″”]|['′’´]{{2}})?)?)?)?)?
    \s*(?P<after>[NSEW])?""",
    re.VERBOSE,
)


def typed(column: pd.Series, decimal: str) -> pd.Series:
    """Numbers if every cell is one; else the text as it stands, so that Namibia stays NA."""
    if not isinstance(column.dtype, pd.CategoricalDtype):
        texts = _as_arrow(column)
        values = _values(texts, decimal)
        cells = _as_text(texts) if values is None else values
        return pd.Series(cells, column.index, name=column.name, copy=False)
    texts = _as_arrow(column.cat.categories)
    values = _values(texts, decimal)
    if values is None and len(column) > CATEGORIES_BEYOND_ROWS:
        return column
    distinct = _as_text(texts) if values is None else values
    cells = pd.api.extensions.take(distinct, column.array.codes, allow_fill=True)
    return pd.Series(cells, column.index, name=column.name, copy=False)


def _as_arrow(cells: pd.Series | pd.Index) -> pa.ChunkedArray:
    texts = pa.array(cells, from_pandas=True)
    texts = texts if isinstance(texts, pa.ChunkedArray) else pa.chunked_array([texts])
    return texts if pa.types.is_large_string(texts.type) else texts.cast(pa.string())


def _as_text(texts: pa.ChunkedArray) -> Array | pd.api.extensions.ExtensionArray:
    """As this version of pandas holds text, with NaN where there is none."""
    column = texts.to_pandas()
    return column.where(column.notna()).to_numpy() if column.dtype == object else column.array


def _all(holds: pa.ChunkedArray) -> bool:
    """Whether it holds in every cell that is not empty."""
    return bool(pc.all(holds, min_count=0).as_py())


def _values(texts: pa.ChunkedArray, decimal: str) -> Array | None:
    """Numbers, or true and false; None for a column of text."""
    numbers = _bare_numbers(texts)
    if numbers is None:
        numbers = _written_numbers(texts, decimal)
    if numbers is None:
        return _truths(texts)
    values = np.require(numbers.to_numpy(), requirements="W")
    if values.dtype == float and _are_whole(values[:_FIRST_ROWS]) and _are_whole(values):
        return values.astype(np.int64)
    return values


def _are_whole(values: Array) -> bool:
    return bool(((values.round() == values) & (np.abs(values) < 2**53)).all())


def _bare_numbers(texts: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """Numbers as programs write them."""
    try:
        texts.slice(0, _FIRST_ROWS).cast(pa.float64())
        # A pattern is slow, so it sees only the cells that could be identifiers.
        is_suspect = pc.or_(pc.starts_with(texts, "0"), pc.greater(pc.binary_length(texts), 15))
        if pc.any(pc.match_substring_regex(texts.filter(is_suspect), _IDENTIFIER)).as_py():
            return None
        return texts.cast(pa.int64() if _all(pc.ascii_is_decimal(texts)) else pa.float64())
    except pa.ArrowInvalid:
        return None


def _written_numbers(texts: pa.ChunkedArray, decimal: str) -> pa.ChunkedArray | None:
    """Numbers as people write them: with decimal commas, thousands and words for missing."""
    pattern = _PLAIN_NUMBER.replace("MARK", re.escape(decimal))
    group = "[ '\u202f" + ("." if decimal == "," else ",") + "]"
    # One mark alone, as in 1,250, could be either kind. With decimals after it, it cannot.
    grouped = rf"-?\d{{1,3}}(?:{group}\d{{3}})+"
    first = texts.slice(0, _FIRST_ROWS)
    if pc.any(pc.match_substring_regex(first, rf"^{grouped}[{decimal}]\d+$")).as_py():
        pattern += rf"|{grouped}(?:[{decimal}]\d+)?"
    for cells in first, texts:
        stated = pc.if_else(pc.is_in(pc.ascii_lower(cells), pa.array(_MISSING)), None, cells)
        if not _all(pc.match_substring_regex(stated, f"^(?:{pattern})$")):
            return None
    if stated.null_count == len(stated):
        return None
    digits = pc.replace_substring_regex(stated, rf"{group}|^\+", "")
    return pc.replace_substring(digits, decimal, ".").cast(pa.float64())


def _truths(texts: pa.ChunkedArray) -> Array | None:
    words = pa.array([*_TRUE, *_FALSE, None])
    if not all(_all(pc.is_in(cells, words)) for cells in (texts.slice(0, _FIRST_ROWS), texts)):
        return None
    truths = pc.is_in(texts, pa.array(_TRUE)).to_numpy()
    if not texts.null_count:
        return truths
    return np.where(texts.is_null().to_numpy(), np.nan, truths.astype(object))


def uses_decimal_comma(column: pd.Series) -> bool:
    if pd.api.types.is_numeric_dtype(column):
        return False
    return bool(column.astype("string").str.contains(r"\d,\d", na=False).any())


def coordinates(column: pd.Series, axis: AxisName, *, projected: bool) -> Array:
    """Decimal numbers with a point or a comma, or degrees, minutes and seconds.

    The column's index gives the row numbers for messages, and its name may give a hemisphere.
    """
    has_own_hemisphere = np.zeros(len(column), bool)
    if pd.api.types.is_numeric_dtype(column):
        values = column.to_numpy(float, na_value=np.nan)
    else:
        texts = column.astype("string").str.strip()
        values = _written_coordinates(texts, _HEMISPHERES[axis], projected)
        letter = r"(?i)^[NSEW]|[NEW]$|^[^m]*S$|s\s*S$"  # Not the s of 17d4m48s.
        has_own_hemisphere = texts.str.contains(letter, na=False).to_numpy(bool)
    if projected:
        return values
    if not has_own_hemisphere.any():
        return in_hemisphere(values, column.name, axis)
    values[~has_own_hemisphere] = in_hemisphere(values[~has_own_hemisphere], column.name, axis)
    return values


def _written_coordinates(column: pd.Series, hemispheres: str, projected: bool) -> Array:
    is_missing = column.isna() | column.str.lower().isin(_MISSING)
    texts = column.mask(is_missing).str.replace("[−–]", "-", regex=True)
    grouped = texts.dropna().str.fullmatch(r"-?\d{1,3}(?:,\d{3})+")
    if projected and len(grouped) and grouped.all():
        raise ValueError(
            f"In column {column.name!r}, the comma of {texts.dropna().iloc[0]!r} may mark decimals "
            "or thousands. Save the file without thousands separators, or with decimal points."
        )
    texts = texts.str.replace(",", ".", regex=False)
    is_decimal = texts.str.fullmatch(_DECIMAL, na=False).to_numpy(bool)
    values = texts.where(is_decimal).astype("Float64").to_numpy(float, na_value=np.nan, copy=True)
    others = np.flatnonzero(~is_decimal & texts.notna().to_numpy())
    for position, text in zip(others, texts.iloc[others], strict=True):
        try:
            values[position] = _angle(text, hemispheres)
        except ValueError as error:
            raise ValueError(
                f"Row {column.index[position]}, column {column.name!r}: "
                f"{column.iloc[position]!r} {error}"
            ) from None
    return values


def _angle(text: str, hemispheres: str) -> float:
    lettered = re.sub(rf"d\s*({_PART})\s*m(?:\s*({_PART})\s*s)?", r"°\1'\2", text)
    match = _ANGLE.fullmatch(lettered.upper())
    if match is None:
        raise ValueError("is not a coordinate. Correct it, or leave the cell empty.")
    degrees, minutes, seconds = (float(match[p] or 0) for p in ("degrees", "minutes", "seconds"))
    letters = (match["before"] or "") + (match["after"] or "")
    if letters and letters not in list(hemispheres):
        raise ValueError(f"should lie {' or '.join(hemispheres)}. Are the columns swapped?")
    if minutes >= 60 or seconds > 60:
        raise ValueError("has minutes or seconds beyond 60.")
    if match["sign"] == "-" and letters == hemispheres[0]:
        raise ValueError("has a sign that contradicts its hemisphere.")
    size = degrees + minutes / 60 + seconds / 3600
    return -size if match["sign"] == "-" or letters == hemispheres[1] else size
