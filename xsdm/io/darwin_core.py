"""Darwin Core archives, read as their ``meta.xml`` describes them."""

import codecs
import posixpath
import re
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import IO
from urllib.parse import unquote
from xml.etree import ElementTree

import numpy as np
import pandas as pd

from xsdm.common.messages import with_context
from xsdm.grid.points import plain_name
from xsdm.io.delimited import read_delimited
from xsdm.io.layout import Layout, split_line
from xsdm.io.text_blocks import Text

_RECORD_TYPES = ("occurrence", "simpledarwinrecord")
_SAMPLE_LINES = 100


@dataclass(frozen=True)
class _Field:
    term: str
    index: int | None
    default: str | None


@dataclass(frozen=True)
class Core:
    """The ``<core>`` element. Where it is silent, the Darwin Core text guide's defaults hold."""

    element: ElementTree.Element

    @classmethod
    def of(cls, meta: bytes) -> "Core | None":
        """None for a ``meta.xml`` of another kind."""
        try:
            element = ElementTree.fromstring(meta).find("{*}core")
        except ElementTree.ParseError as error:
            raise ValueError(f"Its meta.xml is damaged: {error}.") from error
        return None if element is None else cls(element)

    @property
    def holds_records(self) -> bool:
        return _last_word(self.element.get("rowType", "Occurrence")).lower() in _RECORD_TYPES

    @property
    def locations(self) -> list[str]:
        """Relative to ``meta.xml``."""
        stated = [each.text or "" for each in self.element.findall("{*}files/{*}location")]
        paths = [posixpath.normpath(unquote(path.strip()).replace("\\", "/")) for path in stated]
        return list(dict.fromkeys(paths)) or ["occurrence.txt"]

    def read(self, open_file: Callable[[str], IO[bytes]], only: str | None = None) -> pd.DataFrame:
        """The cells of all the core's files, or of one, with the terms as headings."""
        if not self.holds_records:
            raise ValueError(
                "The core of this Darwin Core archive is not occurrences, so its rows are not "
                "records of a species. Join the occurrence table to it first."
            )
        locations = [only] if only else self.locations
        tables = [self._read_file(open_file, location) for location in locations]
        table = tables[0] if len(tables) == 1 else pd.concat(tables)
        for field in self._fields():
            if field.default:
                table[field.term] = _filled(table, field.term, field.default)
        return table

    def _read_file(self, open_file: Callable[[str], IO[bytes]], location: str) -> pd.DataFrame:
        if re.match(r"\w+:|/|\.\./", location):
            raise ValueError(
                f"Its meta.xml puts the records at {location!r}, outside the archive. Put that "
                "file beside meta.xml, and give its name as the <location>."
            )
        opener = partial(open_file, location)
        try:
            encoding = self._encoding()
            text = Text(opener, encoding) if encoding else Text.of(opener)
            layout = self._layout(text)
            table = read_delimited(text, layout)
        except (KeyError, FileNotFoundError):
            raise ValueError(f"Its meta.xml names {location!r}, which is not there.") from None
        except UnicodeError as error:
            raise ValueError(
                f"{location} is not {encoding or 'UTF-8'} throughout. Correct the encoding in "
                "meta.xml, or save the file in that encoding."
            ) from error
        except ValueError as error:
            raise with_context(f"In {location}:", error) from error
        for field in self._fields():
            if field.index is not None and field.term not in table:  # Two terms share a column.
                table[field.term] = table[layout.header[field.index]]
        return table

    def _fields(self) -> list[_Field]:
        fields = []
        for element in self.element.findall("{*}field"):
            index = element.get("index")
            term = _last_word(element.get("term", ""))
            fields.append(_Field(term, int(index) if index else None, element.get("default")))
        return fields

    def _encoding(self) -> str | None:
        encoding = self.element.get("encoding")
        try:
            return encoding and codecs.lookup(encoding).name
        except LookupError:
            raise ValueError(f"meta.xml states an unknown encoding, {encoding!r}.") from None

    def _characters(self, attribute: str, default: str) -> str:
        text = self.element.get(attribute, default)
        return text.replace("\\t", "\t").replace("\\n", "\n").replace("\\r", "\r")

    def _layout(self, text: Text) -> Layout:
        # XML turns a tab or a line break that is typed into an attribute into a space.
        separator = self._characters("fieldsTerminatedBy", ",").replace(" ", "\t")
        line_end = self._characters("linesTerminatedBy", "\n")
        quote = self._characters("fieldsEnclosedBy", '"')
        if len(separator) != 1 or len(quote) > 1 or line_end.strip():
            raise ValueError(
                f"meta.xml separates fields by {separator!r} and lines by {line_end!r}, and quotes "
                f"with {quote!r}. Only single characters and ordinary line ends can be read."
            )
        skip_lines = int(self.element.get("ignoreHeaderLines") or 0)
        lines = text.first_lines(skip_lines + _SAMPLE_LINES)
        rows = [split_line(line, separator, quote or None) for line in lines]
        return Layout(self._header(rows, skip_lines), separator, skip_lines, quote or None)

    def _header(self, rows: list[list[str]], skip_lines: int) -> list[str]:
        """The terms; a column that has none keeps the file's own heading."""
        fields = self._fields()
        terms = {field.index: field.term for field in reversed(fields) if field.index is not None}
        if (identifier := self.element.find("{*}id[@index]")) is not None:
            terms.setdefault(int(identifier.attrib["index"]), "id")
        mapped = max(terms, default=0) + 1
        widest = max(map(len, rows), default=mapped)
        if widest < mapped:
            raise ValueError(
                f"meta.xml describes {mapped} columns, but there are {widest}. Check its "
                "fieldsTerminatedBy."
            )
        widths = [len(row) for row in rows[skip_lines:] if any(row)]
        width = max(mapped, statistics.mode(widths or [0]))
        own = next((row for row in reversed(rows[:skip_lines]) if len(row) >= width), [""] * width)
        taken = {plain_name(field.term) for field in fields}
        unmapped = ["" if plain_name(heading) in taken else heading for heading in own]
        return [terms.get(position, heading) for position, heading in enumerate(unmapped)]


def _last_word(uri: str) -> str:
    return re.split("[/#:]", uri.strip().rstrip("/"))[-1]


def _filled(table: pd.DataFrame, term: str, default: str) -> pd.Categorical:
    if term not in table:
        return pd.Categorical.from_codes(np.zeros(len(table), np.int8), [default])
    return pd.Categorical(table[term].astype(object).fillna(default))
