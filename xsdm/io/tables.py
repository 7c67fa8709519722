"""Tables of records as people save them. The coordinates' names find the header and separator."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from charset_normalizer import from_bytes

from xsdm.common.messages import listing, require
from xsdm.io.cell_values import holds_text

IsHeader = Callable[[Sequence[str]], bool]
_HEADER_WITHIN = 100  # lines
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_HEAD_ROWS = 20_000
_IDENTIFIER = r"0\d|\d{16}"  # A number would lose its leading zero, or its last digits.
_NOTHING = "\x01"
_SPARE = 1  # column, to catch rows that are longer than the header


def decode(data: bytes) -> str:
    # Strictest first: the library's own ranking takes UTF-8 with a few symbols for Windows-1252.
    matches = from_bytes(data, cp_isolation=_ENCODINGS, threshold=9)
    if not matches:
        raise ValueError("It is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8 CSV.")
    return str(min(matches, key=lambda match: _ENCODINGS.index(match.encoding)))


def _no_header(first_rows: Sequence[Any]) -> ValueError:
    return ValueError(
        "Found no pair of coordinate columns, such as lon and lat, x and y, or decimalLongitude "
        f"and decimalLatitude. It starts with {listing([str(r)[:200] for r in first_rows[:1]])}. "
        "Name the columns with x=... and y=...."
    )


def read_delimited(text: str, is_header: IsHeader) -> pd.DataFrame:
    """Numbers and text, indexed by their row in the file."""
    lines = re.split(r"\r\n|\r|\n", text[:2_000_000], maxsplit=_HEADER_WITHIN + 1)[:_HEADER_WITHIN]
    # Spaces come last, since any title has them.
    tries = [(n, s) for group in ("\t,;|", " ") for n in range(len(lines)) for s in group]
    found = next(((n, s) for n, s in tries if is_header(_split(lines[n], s))), None)
    if found is None:
        raise _no_header([line for line in lines if line.strip()])
    number, separator = found
    header, first = (_split(line, separator) for line in [*lines, ""][number : number + 2])
    if len(first) == len(header) + 1 and lines[number + 1].startswith(f'"1"{separator}'):
        header.insert(0, "")  # R's write.table gives its row names no heading.
    data = text.replace("\xa0", " ").encode().replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    del text
    data = b"".join(data.split(b"\n", number + 1)[number + 1 :])
    return _parse(data, header, separator, number + 2)


def _split(line: str, separator: str) -> list[str]:
    line = (line.strip() if separator == " " else line)[: csv.field_size_limit()]
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def _parse(body: bytes, header: list[str], separator: str, first_row: int) -> pd.DataFrame:
    # GBIF separates by tabs and never quotes, so a quote there is only a character.
    literal = separator == "\t" and all(
        line.count(b"\t") == len(header) - 1 or not line.strip() for line in io.BytesIO(body)
    )
    width = len(header) + _SPARE
    # A full-width first line stops pandas from taking surplus fields for an index.
    body = separator.encode().join([_NOTHING.encode()] * width) + b"\n" + body
    options = {
        "sep": r"\s+" if separator == " " else separator,
        "header": None,
        "keep_default_na": False,
        "na_values": ["", _NOTHING],
        "skip_blank_lines": False,
        "skipinitialspace": True,
        "quoting": csv.QUOTE_NONE if literal else csv.QUOTE_MINIMAL,
    }
    try:
        head = pd.read_csv(io.BytesIO(body), dtype=str, nrows=_HEAD_ROWS, **options)
        as_text = {
            k: str for k, column in head.items() if column.str.match(_IDENTIFIER, na=False).any()
        }
        cells = pd.read_csv(io.BytesIO(body), dtype=as_text, low_memory=False, **options).iloc[1:]
    except pd.errors.ParserError as error:
        place = re.search(r"(line|row) (\d+)", str(error))
        row = int(place[2]) + first_row - (2 if place[1] == "line" else 1) if place else first_row
        raise (_stray_quote if "EOF" in str(error) else _too_long)(row) from None
    cells.index = pd.RangeIndex(first_row, first_row + len(cells))
    if (surplus := _tidy(cells.pop(width - 1)).notna()).any():
        raise _too_long(surplus.idxmax())
    if b'"' in body:
        for name, column in cells.items():
            if not holds_text(column):
                continue
            if literal:
                cells[name] = _unquoted(column)
            else:
                _check_no_swallowed_rows(column, separator, len(header))
    return _with_header(cells, header)


def _unquoted(column: pd.Series) -> pd.Series:
    if not column.str.startswith('"', na=False).any():
        return column
    quoted = column.str.fullmatch(r'"(?:[^"]|"")*"', na=False)
    return column.mask(quoted, column.str.slice(1, -1).str.replace('""', '"', regex=False))


def _check_no_swallowed_rows(column: pd.Series, separator: str, fields: int) -> None:
    for row, text in column[column.str.contains("\n", regex=False, na=False)].items():
        numbers = [p for p in re.split(f"[{separator}\n]", text) if re.search(r"\d[.,°]\d", p)]
        if text.count(separator) >= fields - 1 and len(numbers) >= 2:
            raise _stray_quote(row)


def _stray_quote(row: Any) -> ValueError:
    return ValueError(
        f'Row {row} opens a quote (") that runs on into the next records. Remove or double it.'
    )


def _too_long(row: Any) -> ValueError:
    return ValueError(
        f"Row {row} has more fields than the header. Is there a separator, or a decimal comma, in "
        "a value that is not quoted?"
    )


def _tidy(column: pd.Series) -> pd.Series:
    if not holds_text(column):
        return column
    stripped = column.str.strip()
    return (
        column
        if stripped.equals(column) and not (column == "").any()
        else stripped.mask(stripped == "")
    )


def _with_header(cells: pd.DataFrame, header: Sequence[str]) -> pd.DataFrame:
    """Name the columns, and drop what is only layout: blank rows and repeats of the header."""
    columns: dict[str, pd.Series] = {}
    blank, repeated = np.ones((2, len(cells)), bool)
    for position, heading in enumerate(name.strip() for name in header):
        column = _tidy(cells.pop(position))
        if blank.any():
            blank &= column.isna().to_numpy()
        if heading and repeated.any():
            repeated &= holds_text(column) and (column == heading).to_numpy(bool, na_value=False)
        if heading or column.notna().any():
            name = heading or f"column_{position + 1}"
            columns[f"{name}_{position + 1}" if name in columns else name] = column
    table = pd.DataFrame(columns, copy=False)
    return table[~(blank | repeated)] if (blank | repeated).any() else table


def read_workbook(data: bytes, is_header: IsHeader, sheet: str | None) -> pd.DataFrame:
    """The one sheet that holds coordinates."""
    require("python_calamine", "excel")
    options = {"header": None, "dtype": str, "keep_default_na": False, "engine": "calamine"}
    sheets = pd.read_excel(io.BytesIO(data), sheet_name=sheet and [sheet], **options)
    found = {}
    for name, cells in sheets.items():
        cells = cells.replace("\xa0", " ", regex=True).set_axis(cells.index + 1)
        for row, *header in cells.head(_HEADER_WITHIN).fillna("").itertuples():
            if is_header(header):
                found[name] = _with_header(cells.iloc[row:].copy(), header)
                break
    if len(found) > 1:
        raise ValueError(
            f"Sheets {listing(found)} all hold coordinates. Choose one with layer=...."
        )
    if not found:
        raise _no_header([cells.head(1).to_numpy().tolist() for cells in sheets.values()])
    return found.popitem()[1]
