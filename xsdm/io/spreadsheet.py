"""CSV files that a spreadsheet opens safely."""

import pandas as pd

from xsdm.io.locations import Location, PathLike
from xsdm.io.staging import staged_file

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def _inert(value: object) -> object:
    is_formula = isinstance(value, str) and (value.lstrip(" ").startswith(_FORMULA_STARTS))
    return f"'{value}" if is_formula else value


def _inert_column(column: pd.Series) -> pd.Series:
    if pd.api.types.is_numeric_dtype(column):
        return column
    return column.astype(object).map(_inert)


def write_csv(table: pd.DataFrame, path: PathLike, *, overwrite: bool = False) -> None:
    """Text that would run as a formula gets a leading apostrophe; numbers stay numbers."""
    plain = pd.DataFrame(table.drop(columns=getattr(table, "active_geometry_name", None) or []))
    plain = plain.reset_index(drop=plain.index.names == [None], allow_duplicates=True)
    safe = plain.apply(_inert_column)
    with staged_file(Location.of(path), overwrite=overwrite) as staged:
        # The byte order mark tells Excel that this is UTF-8.
        safe.rename(columns=_inert).to_csv(
            staged, index=False, encoding="utf-8-sig", lineterminator="\r\n"
        )
