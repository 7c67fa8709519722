"""Delimited text to cells, block by block on all cores: by Arrow or, in long files, a kernel."""

import csv
import io
import itertools
import re
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from xsdm.io.layout import Layout
from xsdm.io.tables import Cells, named_table
from xsdm.io.text_blocks import Text

_STRAY_QUOTE = 'opens a quote (") that runs on into the next records. Remove or double it.'
_TOO_LONG = (
    "has more fields than the header. Is there a separator, or a decimal comma, in a value that "
    "is not quoted?"
)
_ROWS_PER_REPEATED_VALUE = 10
BLOCKS_BEFORE_KERNEL = 16
"""A shorter file is read in less time than Numba takes to start."""


class _BadRow(Exception):
    """A block knows a row's position, but not its number in the file."""

    def __init__(self, position: int, fault: str) -> None:
        self.position = position
        self.fault = fault


class _QuotesMatter(Exception):
    """The lines do not all have the header's number of tabs."""


def read_delimited(text: Text, layout: Layout) -> pd.DataFrame:
    """Cells of text, indexed by their row in the file."""
    width = len(layout.header)
    first_row = layout.skip_lines + 1
    cells = None
    if layout.separator == "\t" and layout.quote == '"':
        # GBIF separates by tabs and never quotes, so a quote there is only a character.
        try:
            splitter = _Splitter("\t", None, width, must_be_even=True)
            cells = _split_all(text.blocks(layout.skip_lines), splitter, first_row)
        except _QuotesMatter:
            pass
    has_quotes_left = cells is not None
    if cells is None:
        splitter = _Splitter(layout.separator, layout.quote, width)
        blocks = splitter.whole_records(text.blocks(layout.skip_lines))
        cells = _split_all(blocks, splitter, first_row)
    return named_table(cells, layout.header, first_row, unquote=has_quotes_left)


def _split_all(blocks: Iterator[bytes], splitter: "_Splitter", first_row: int) -> list[list[Cells]]:
    parts: list[list[Cells]] = []
    try:
        first = splitter.split(next(blocks, b"\n"))
        # Most columns of a download repeat a few values, which are then kept and examined once.
        repeats = [len(pc.unique(cells)) * _ROWS_PER_REPEATED_VALUE < len(cells) for cells in first]
        parts.append(_compact(first, repeats))
        for part in _in_order(partial(_split_further, splitter, repeats), blocks):
            parts.append(part)
    except _BadRow as bad:
        row = first_row + sum(part[0].rows for part in parts) + bad.position
        raise ValueError(f"Row {row} {bad.fault}") from None
    return [list(column) for column in zip(*parts, strict=True)]


def _split_further(
    splitter: "_Splitter", repeats: list[bool], number: int, block: bytes
) -> list[Cells]:
    if number >= BLOCKS_BEFORE_KERNEL and splitter.is_plain(block):
        from xsdm.io.text_kernel import split_even

        if columns := split_even(block, splitter.separator, repeats):
            return columns
    return _compact(splitter.split(block), repeats)


def _compact(columns: list[pa.Array], repeats: list[bool]) -> list[Cells]:
    return [
        _coded(cells) if is_repetitive else Cells(cells)
        for cells, is_repetitive in zip(columns, repeats, strict=True)
    ]


def _coded(cells: pa.Array) -> Cells:
    encoded = cells.dictionary_encode()
    return Cells.coded(encoded.dictionary, encoded.indices.to_numpy())


def _in_order(
    parse: Callable[[int, bytes], list[Cells]], blocks: Iterator[bytes]
) -> Iterator[list[Cells]]:
    """Unlike ``Executor.map``, this reads only a few blocks ahead."""
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        started = (pool.submit(parse, number, block) for number, block in enumerate(blocks))
        waiting = deque(itertools.islice(started, 2 * pa.cpu_count()))
        while waiting:
            yield waiting.popleft().result()
            waiting.extend(itertools.islice(started, 1))


@dataclass(frozen=True)
class _Splitter:
    separator: str
    quote: str | None
    width: int
    must_be_even: bool = False

    def whole_records(self, blocks: Iterator[bytes]) -> Iterator[bytes]:
        """Join the blocks that a line break within quotes has parted."""
        pending: list[bytes] = []
        for block in blocks:
            reopened = (self.quote or "").encode() if pending else b""
            pending.append(block)
            if not self._ends_in_quotes(reopened + block):
                yield b"".join(pending)
                pending = []
        if pending:
            yield b"".join(pending)

    def split(self, block: bytes) -> list[pa.Array]:
        """The block's columns, as bytes."""
        if self._ends_in_quotes(block):
            raise _BadRow(sum(1 for _ in self._rows(block)) - 1, _STRAY_QUOTE)
        if self._is_padded(block):
            columns = self._parse(self._evened(block), '"')
        else:
            try:
                columns = self._parse(block, self.quote)
            except pa.ArrowInvalid:  # Arrow takes only rows of one length.
                columns = self._parse(self._evened(block), '"')
        if self._has_quotes(block) and len(columns[0]) < block.count(b"\n"):
            self._check_no_swallowed_rows(columns)
        return columns

    def is_plain(self, block: bytes) -> bool:
        """Whether every separator ends a field, and every line feed a row."""
        return self.separator != " " and not self._has_quotes(block)

    def _parse(self, block: bytes, quote: str | None) -> list[pa.Array]:
        names = [str(position) for position in range(self.width)]
        table = pyarrow.csv.read_csv(
            pa.BufferReader(block),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(block)),
            pyarrow.csv.ParseOptions(
                delimiter=self.separator,
                quote_char=quote or False,
                newlines_in_values=quote is not None,
                ignore_empty_lines=False,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.binary())),
        )
        return [
            column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
            for column in table.columns
        ]

    def _has_quotes(self, block: bytes) -> bool:
        return self.quote is not None and self.quote.encode() in block

    def _ends_in_quotes(self, block: bytes) -> bool:
        """A quote opens a value only at the start of a field, so counting them is not enough."""
        if not self._has_quotes(block):
            return False
        quote = re.escape(str(self.quote))
        end = re.escape(self.separator) + r"\n"
        quoted = f"{quote}(?:[^{quote}]|{quote}{quote})*{quote}(?:[^{quote}{end}][^{end}]*)?"
        bare = f"[^ {quote}{end}][^{end}]*"
        return not _matches(block, f"^(?: *(?:{quoted}|{bare})?[{end}])*$")

    def _is_padded(self, block: bytes) -> bool:
        """With runs of spaces between the fields, or with spaces before an opening quote."""
        if self.separator == " ":
            return True
        start = rf"(?:^|[\n{re.escape(self.separator)}])"
        return self._has_quotes(block) and _matches(block, f"{start} +{re.escape(str(self.quote))}")

    def _rows(self, block: bytes) -> Iterator[list[str]]:
        text = block.decode()
        if self.quote is None:
            return (line.split(self.separator) for line in text.split("\n")[:-1])
        if self.separator == " ":
            text = text.replace("\t", " ")
        # The limit is the whole process's, so it is only ever raised.
        csv.field_size_limit(max(csv.field_size_limit(), min(len(text), 2**31 - 1)))
        lines = io.StringIO(text)
        return csv.reader(
            lines, delimiter=self.separator, quotechar=self.quote, skipinitialspace=True
        )

    def _evened(self, block: bytes) -> bytes:
        """The block with short rows filled up, and without spare separators or padding."""
        evened = io.StringIO()
        writer = csv.writer(evened, delimiter=self.separator, quoting=csv.QUOTE_ALL)
        for position, row in enumerate(self._rows(block)):
            if self.must_be_even and len(row) != self.width and "".join(row).strip():
                raise _QuotesMatter
            if "".join(row[self.width :]).strip():
                raise _BadRow(position, _TOO_LONG)
            writer.writerow(row[: self.width] + [""] * (self.width - len(row)))
        return evened.getvalue().encode()

    def _check_no_swallowed_rows(self, columns: list[pa.Array]) -> None:
        """Refuse a value of several lines that has a record's separators and coordinates."""
        for cells in columns:
            for position in pc.indices_nonzero(pc.match_substring(cells, "\n")).to_pylist():
                text = cells[position].as_py().decode()
                pieces = text.replace("\n", self.separator).split(self.separator)
                numbers = [piece for piece in pieces if re.search(r"\d[.,°]\d|^-?\d+$", piece)]
                if text.count(self.separator) >= self.width - 1 and len(numbers) >= 2:
                    raise _BadRow(position, _STRAY_QUOTE)


def _matches(block: bytes, pattern: str) -> bool:
    """Arrow's regular expressions run in linear time, and let other threads work."""
    return bool(pc.match_substring_regex(pa.scalar(block, pa.large_binary()), pattern).as_py())
