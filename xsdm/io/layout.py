"""Where a table starts and how it is separated. The coordinates' names give both away."""

import csv
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from xsdm.common.messages import listing, refusal, warn
from xsdm.grid.coordinate_names import CoordinateColumns
from xsdm.grid.points import plain_name

FindCoordinates: TypeAlias = Callable[[Sequence[str]], CoordinateColumns | None]

HEADER_WITHIN = 100  # lines
_IDENTIFIES_ROWS = re.compile(r".*(id|key|number)|no|nr|n|site|plot|station|record|point")
_NUMBER = re.compile(r"[-+]?\d+(?P<fraction>[.,]\d+)?(?:[eE][-+]?\d+)?")

# From the least to the most like coordinates.
_TEXT = 0
_WHOLE_NUMBERS = 1
_DECIMALS = 2


@dataclass(frozen=True)
class Layout:
    header: list[str]
    separator: str
    skip_lines: int
    """Those before the first record."""
    quote: str | None = '"'


def find_layout(lines: list[str], find_coordinates: FindCoordinates) -> Layout:
    """The layout of a file that starts with these lines."""
    # Spaces come last, since any title has them.
    for separators in "\t,;|", " ":
        for number, line in enumerate(lines[:HEADER_WITHIN]):
            for separator in separators:
                header = split_line(line, separator)
                if found := find_coordinates(header):
                    below = [each for each in lines[number + 1 :] if each.strip()]
                    if _has_row_names(header, found, below, separator):
                        header.insert(0, "")
                    return Layout(header, separator, number + 1)
    raise no_header([line for line in lines if line.strip()])


def no_header(first_rows: Sequence[object]) -> Exception:
    start = listing(str(row)[:200] for row in first_rows[:1])
    return refusal(
        "Found no pair of coordinate columns, such as lon and lat, x and y, or decimalLongitude "
        f"and decimalLatitude. It starts with {start}.",
        python="Name the columns with x=... and y=....",
        command_line="Name the columns with --x and --y.",
    )


def split_line(line: str, separator: str, quote: str | None = '"') -> list[str]:
    if quote is None:
        return line.split(separator)
    if separator == " ":
        line = line.replace("\t", " ").strip()
    line = line[: csv.field_size_limit()]
    return next(csv.reader([line], delimiter=separator, quotechar=quote, skipinitialspace=True), [])


def _has_row_names(
    header: list[str], found: CoordinateColumns, lines: list[str], separator: str
) -> bool:
    """Whether each row starts with a name that has no heading, as from R's ``write.table``.

    A row also has a field too many if it ends in a separator, or holds a decimal comma.
    """
    rows = [split_line(line, separator) for line in lines]
    longer = [row for row in rows if len(row) == len(header) + 1]
    if not header[0] or 2 * len(longer) <= len(rows):
        return False
    is_quoted = lines[0].startswith('"')
    if not _could_name_rows([row[0] for row in longer], is_quoted, separator):
        return False

    positions = [header.index(str(name)) for name in (found.x, found.y)]
    as_headed = min(_likeness(longer, position) for position in positions)
    shifted = min(_likeness(longer, position + 1) for position in positions)
    if shifted < as_headed:
        return False
    is_tie = shifted == as_headed
    starts_with_id = _IDENTIFIES_ROWS.fullmatch(plain_name(header[0])) is not None
    if is_tie and starts_with_id and _likeness(longer, 1) != _WHOLE_NUMBERS:
        return False
    ends_empty = not any(row[-1].strip() for row in longer)
    is_in_doubt = is_tie and ends_empty
    has_numbered_rows = longer[0][0].isdecimal() and not starts_with_id
    if is_quoted and (has_numbered_rows or not is_in_doubt):
        return True
    if is_in_doubt and shifted != _TEXT:
        raise ValueError(
            "Its rows have one more field than its header, and the last is empty. Either they "
            "start with R's row names or they end in a spare separator. Give every column a "
            "heading, or write it with row.names = FALSE."
        )
    if shifted == _TEXT or (separator == "," and shifted < _DECIMALS):
        return False
    warn("The rows have one more field than the header, so the first was taken for R's row names.")
    return True


def _could_name_rows(names: list[str], is_quoted: bool, separator: str) -> bool:
    if not all(names) or len(set(names)) < len(names):
        return False
    if is_quoted:
        return True
    if any(name.isdecimal() for name in names):
        # R numbers the copies of row 2 as 2.1, 2.2 and so on.
        return all(name.partition(".")[0] in names or name.isdecimal() for name in names)
    # Commas and spaces also occur within text, such as a species' name.
    return separator not in ", " and not any(map(_NUMBER.fullmatch, names))


def _likeness(rows: list[list[str]], position: int) -> int:
    """How much a column looks like coordinates."""
    cells = [row[position].strip() for row in rows]
    stated = [cell for cell in cells if cell not in ("", "NA")]
    numbers = [number for number in map(_NUMBER.fullmatch, stated) if number]
    if any("°" in cell for cell in stated):
        return _DECIMALS
    if 2 * len(numbers) <= len(stated):
        return _TEXT
    return _DECIMALS if any(number["fraction"] for number in numbers) else _WHOLE_NUMBERS
