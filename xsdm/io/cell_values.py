"""From the text in a table's cells to numbers and coordinates."""

import re

import numpy as np
import pandas as pd

from xsdm.scorers.base import Array

_MISSING = ["", "na", "n/a", "#n/a", "nan", "null", "none", "-", "--", "?", "\\n", "unknown"]
# A leading zero, or more digits than a double holds, marks an identifier.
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


def holds_text(column: pd.Series) -> bool:
    return bool(pd.api.types.infer_dtype(column) == "string")


def _is_missing(texts: pd.Series) -> pd.Series:
    return texts.isna() | texts.str.lower().isin(_MISSING)


def typed(column: pd.Series, decimal: str) -> pd.Series:
    """Numbers if every cell is one; else the text as it stands, so that Namibia stays NA."""
    if holds_text(column):
        pattern = _PLAIN_NUMBER.replace("MARK", re.escape(decimal))
        group = "[ '\u202f" + ("." if decimal == "," else ",") + "]"
        # One mark alone, as in 1,250, could be either kind. With decimals after it, it cannot.
        grouped = rf"-?\d{{1,3}}(?:{group}\d{{3}})+"
        if column.iloc[:200].str.fullmatch(rf"{grouped}[{decimal}]\d+", na=False).any():
            pattern += rf"|{grouped}(?:[{decimal}]\d+)?"
        for texts in column.iloc[:200], column:  # The first rows settle most columns.
            missing = _is_missing(texts)
            if not (missing | texts.str.fullmatch(f"(?:{pattern})", na=False)).all():
                return column
        if missing.all() and column.notna().any():
            return column
        column = column.mask(missing).str.replace(group, "", regex=True)
        column = column.str.replace(decimal, ".", regex=False).astype(float)
    is_whole = column.dtype == float and ((column % 1 == 0) & (column.abs() < 2**53)).all()
    return column.astype(np.int64) if is_whole else column


def uses_decimal_comma(column: pd.Series) -> bool:
    return holds_text(column) and bool(column.str.contains(r"\d,\d", na=False).any())


def coordinates(column: pd.Series, hemispheres: str, *, projected: bool) -> Array:
    """Decimal numbers with a point or a comma, or degrees, minutes and seconds.

    The column's index gives the row numbers for messages.
    """
    if pd.api.types.is_numeric_dtype(column):
        return column.to_numpy(float, na_value=np.nan)
    column = column.astype("string").str.strip()
    texts = column.mask(_is_missing(column)).str.replace("[−–]", "-", regex=True)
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
