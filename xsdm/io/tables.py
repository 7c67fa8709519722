"""From a grid of cells to a table of text, without what is only layout."""

import io
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from xsdm.arrays import Array
from xsdm.common.messages import listing, refusal, require, warn
from xsdm.grid.points import plain_name
from xsdm.io.layout import HEADER_WITHIN, FindCoordinates, no_header

_SUMMARIES = {"total", "totals", "grandtotal", "sum", "mean", "average", "median"}
_SUMMARIES_WITHIN = 5  # last rows


class Cells(NamedTuple):
    """Some rows of one column: their text or, with ``codes``, entries that the rows point to."""

    entries: pa.Array
    codes: Array | None = None

    @classmethod
    def coded(cls, entries: pa.Array, codes: Array) -> "Cells":
        return cls(entries, codes.astype(np.min_scalar_type(len(entries))))

    @property
    def rows(self) -> int:
        return len(self.entries if self.codes is None else self.codes)


def named_table(
    cells: list[list[Cells]], header: Sequence[str], first_row: int, *, unquote: bool = False
) -> pd.DataFrame:
    """Name the columns, and drop blank rows and repeats of the header.

    ``cells`` is emptied as it is read, so that a huge table is not in memory twice. Columns that
    come with codes become categorical.
    """
    index = pd.RangeIndex(first_row, first_row + sum(part.rows for part in cells[0]))
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        jobs = [pool.submit(_column, cells.pop(0), unquote) for _ in header]
    columns: dict[str, pd.Series] = {}
    blank = np.ones(len(index), bool)
    repeated = np.ones(len(index), bool)
    for position, heading in enumerate(name.strip() for name in header):
        column = pd.Series(jobs[position].result(), index, copy=False)
        if blank.any():
            blank &= column.isna().to_numpy()
        if heading and repeated.any():
            repeated &= (column == heading).to_numpy(bool, na_value=False)
        if heading or column.notna().any():
            name = heading or f"column_{position + 1}"
            columns[f"{name}_{position + 1}" if name in columns else name] = column
    return _without(pd.DataFrame(columns, copy=False), blank | repeated)


def without_summaries(table: pd.DataFrame) -> pd.DataFrame:
    """Spreadsheets often end in a row of totals or means."""
    is_summary = np.zeros(len(table), bool)
    labels = table.iloc[-_SUMMARIES_WITHIN:, 0]
    is_summary[-_SUMMARIES_WITHIN:] = [plain_name(label) in _SUMMARIES for label in labels]
    if is_summary.any():
        rows = listing(table.index[is_summary])
        warn(f"Left out row {rows}, which is a total or a mean and not a record.")
    return _without(table, is_summary)


def _without(table: pd.DataFrame, rows: Array) -> pd.DataFrame:
    if not rows.any():
        return table
    table = table[~rows].copy(deep=False)
    # A column's type is judged by its categories, so a repeated heading must not stay among them.
    for name in table.select_dtypes("category"):
        table[name] = table[name].cat.remove_unused_categories()
    return table


def _column(parts: list[Cells], unquote: bool) -> pd.api.extensions.ExtensionArray:
    entries = [part.entries for part in parts]
    if parts[0].codes is None:
        return pd.arrays.ArrowExtensionArray(_tidy(pa.chunked_array(entries), unquote))
    # Each block has its own entries, and tidying may make two of them the same.
    merged = _tidy(pa.concat_arrays(entries), unquote).dictionary_encode()
    smallest = np.min_scalar_type(-len(merged.dictionary) - 2)
    code_of_entry = merged.indices.fill_null(-1).to_numpy().astype(smallest)
    codes = []
    start = 0
    for part in parts:
        codes.append(code_of_entry[start:].take(part.codes))
        start += len(part.entries)
    categories = pd.Index(merged.dictionary.to_pandas())
    return pd.Categorical.from_codes(np.concatenate(codes), categories, validate=False)


def _tidy(cells: pa.Array | pa.ChunkedArray, unquote: bool) -> pa.Array | pa.ChunkedArray:
    """Text without padding, and null where there is none."""
    try:
        texts = cells.cast(pa.string())
    except pa.ArrowInvalid as error:
        raise UnicodeError("It is not valid UTF-8.") from error
    if pc.all(pc.ascii_is_decimal(texts)).as_py():
        return texts
    if not pc.all(pc.string_is_ascii(texts)).as_py():
        texts = pc.replace_substring(texts, "\xa0", " ")
    texts = pc.utf8_trim_whitespace(texts)
    if unquote and pc.any(pc.ends_with(texts, '"')).as_py():
        is_quoted = pc.match_substring_regex(texts, '^"(?:[^"]|"")*"$')
        inside = pc.replace_substring(pc.utf8_slice_codeunits(texts, 1, -1), '""', '"')
        texts = pc.if_else(is_quoted, pc.utf8_trim_whitespace(inside), texts)
    is_empty = pc.equal(pc.binary_length(texts), 0)
    return pc.if_else(is_empty, None, texts) if pc.any(is_empty).as_py() else texts


def read_workbook(
    data: bytes, find_coordinates: FindCoordinates, sheet: str | None
) -> pd.DataFrame:
    """The one sheet that holds coordinates."""
    calamine = require("python_calamine", "excel")
    options = {"header": None, "dtype": str, "keep_default_na": False, "engine": "calamine"}
    try:
        sheets = pd.read_excel(io.BytesIO(data), sheet_name=sheet and [sheet], **options)
    except calamine.CalamineError as error:
        raise ValueError(f"It is not a readable workbook: {error}.") from error
    found = {}
    for name, cells in sheets.items():
        cells = cells.fillna("").replace("\xa0", " ", regex=True)
        for position, *header in cells.head(HEADER_WITHIN).itertuples():
            if find_coordinates(header):
                body = cells.iloc[position + 1 :]
                columns = [[Cells(pa.array(body[each].tolist(), pa.string()))] for each in body]
                found[name] = named_table(columns, header, first_row=position + 2)
                break
    if len(found) > 1:
        raise refusal(
            f"Sheets {listing(found)} all hold coordinates.",
            python="Choose one with layer=....",
            command_line="Choose one with --layer.",
        )
    if not found:
        raise no_header([cells.head(1).to_numpy().tolist() for cells in sheets.values()])
    return found.popitem()[1]
