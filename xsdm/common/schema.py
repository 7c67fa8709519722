"""Predictors by name: which they are, which are categories, and how text becomes numbers."""

import unicodedata
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from xsdm.arrays import Array
from xsdm.common.messages import listing
from xsdm.common.names import match_names, missing_predictors

UNSEEN_LABEL = -1
Values: TypeAlias = Array | pd.Series


def as_names(names: str | Iterable[Any] | None) -> tuple[Any, ...]:
    """Take a lone name as a list of one."""
    if names is None:
        return ()
    return (names,) if isinstance(names, str) else tuple(names)


def check_present(needed: Iterable[Hashable], available: Collection[Hashable], where: str) -> None:
    if missing := [name for name in needed if name not in available]:
        raise missing_predictors(missing, available, where)


def class_labels(attrs: Mapping[Hashable, object]) -> dict[float, str]:
    """The label of each class, from a layer's CF attributes; empty if it has none."""
    meanings = str(attrs.get("flag_meanings", "")).split()
    values = np.ravel(np.asarray(attrs.get("flag_values", range(len(meanings)))))
    if len(values) != len(meanings):
        return {}
    return {float(value): text for value, text in zip(values, meanings, strict=True)}


def is_text(values: Values) -> bool:
    return np.asarray(values[:0]).dtype.kind in "OUST"


def _numbers_or_text(values: Values) -> Array:
    """A plain array, whatever pandas' nullable, categorical or object type held it."""
    if isinstance(values.dtype, np.dtype) and values.dtype.kind != "O":
        return np.asarray(values)
    flat = pd.Series(np.asarray(values, object).ravel(), dtype=object)
    may_be_text = pd.api.types.infer_dtype(flat) in ("string", "mixed", "mixed-integer")
    if may_be_text and any(isinstance(value, str) for value in flat.unique()):
        return flat.to_numpy().reshape(values.shape)
    return flat.to_numpy(float, na_value=np.nan).reshape(values.shape)


def _folded(label: str) -> str:
    """Without the differences that typing makes: case, spacing and the coding of accents."""
    return " ".join(unicodedata.normalize("NFKC", label).casefold().split())


def check_spellings(column: Hashable, labels: Iterable[Hashable]) -> None:
    """Refuse labels that may be one class typed in two ways, or two codes such as Bk and BK."""
    seen: dict[str, Hashable] = {}
    for label in labels:
        other = seen.setdefault(_folded(str(label)), label)
        if other != label:
            raise ValueError(
                f"Column {column!r} holds both {other!r} and {label!r}, which differ only in case "
                "or spacing. Spell them alike if they are the same, or rename one."
            )


def text_codes(values: Array, labels: Sequence[str] = ()) -> Array:
    """Positions in ``labels``; ``UNSEEN_LABEL`` for other text, NaN for none."""
    position, distinct = pd.factorize(values.ravel())
    known = {_folded(label): code for code, label in enumerate(labels)}
    known |= {label: code for code, label in enumerate(labels)}
    codes = [
        known.get(text, known.get(_folded(text), UNSEEN_LABEL)) if text else np.nan
        for text in map(str, distinct)
    ]
    return np.array([*codes, np.nan], np.float32)[position].reshape(values.shape)


@dataclass(frozen=True)
class Schema:
    """The predictors of a model, in the order its scorer reads them."""

    names: tuple[Any, ...]
    categorical: tuple[Any, ...] = ()
    labels: Mapping[Any, Sequence[str]] = field(default_factory=dict)
    """For predictors held as text: the labels that codes 0, 1, … stand for."""

    @classmethod
    def of(cls, table: pd.DataFrame, categorical: Iterable[Hashable] = ()) -> "Schema":
        """Columns of text or of pandas' category type are categorical without being named."""
        declared = as_names(categorical)
        check_present(declared, table.columns, "the predictors")
        if table.columns.has_duplicates:
            raise ValueError(f"Predictor names repeat: {listing(table.columns)}.")
        found = []
        labels = {}
        for name, column in table.items():
            named = name in declared or isinstance(column.dtype, pd.CategoricalDtype)
            if is_text(values := _numbers_or_text(column)):
                texts = {str(text) for text in pd.unique(values[pd.notna(values)])}
                labels[name] = sorted(texts - {""})
                check_spellings(name, labels[name])
                if not named:
                    _check_looks_categorical(name, labels[name], len(column))
            if named or name in labels:
                found.append(name)
        return cls(tuple(table.columns), tuple(found), labels)

    def with_categorical(self, more: Iterable[Hashable]) -> "Schema":
        """Also treat these names or positions as classes."""
        named = [
            n if n in self.names or isinstance(n, str) else self.names[n] for n in as_names(more)
        ]
        check_present(named, self.names, "the predictors")
        classes = {*self.categorical, *named}
        return replace(self, categorical=tuple(name for name in self.names if name in classes))

    @property
    def is_categorical(self) -> Array:
        return np.array([name in self.categorical for name in self.names], bool)

    def encode(self, name: Hashable, values: Values) -> Array:
        array = _numbers_or_text(values)
        if name in self.labels:
            if is_text(array) or np.isnan(array).all():
                return text_codes(array, self.labels[name])
            raise ValueError(
                f"Predictor {name!r} held text in training ({listing(self.labels[name], 5)}) but "
                "holds numbers here. Use the same labels, or the same codes, in both."
            )
        if array.dtype.kind not in "biuf":
            raise ValueError(
                f"Predictor {name!r} must hold numbers, but holds {listing(array.ravel()[:3])}."
            )
        return array

    def columns(self, table: pd.DataFrame) -> list[Array]:
        if not isinstance(table, pd.DataFrame):
            raise TypeError(
                f"Predictors match by name, so pass a DataFrame with {listing(self.names)}, "
                f"not {type(table).__name__}."
            )
        spellings = match_names(self.names, table.columns, "the table")
        pairs = zip(self.names, spellings, strict=True)
        return [self.encode(name, table[spelling]) for name, spelling in pairs]

    def matrix(self, table: pd.DataFrame) -> Array:
        """float64, a row per site, with each column contiguous."""
        return np.array(self.columns(table), np.float64).T

    def decode(self, name: Hashable, codes: Array) -> Array:
        if name not in self.labels:
            return codes
        known = np.array([*self.labels[name], None], object)
        return known[np.nan_to_num(codes, nan=-1).astype(int)]

    def table(self, matrix: Array) -> pd.DataFrame:
        return pd.DataFrame({n: self.decode(n, matrix[:, k]) for k, n in enumerate(self.names)})


def _check_looks_categorical(name: Hashable, labels: list[str], rows: int) -> None:
    is_number = pd.to_numeric(pd.Series(labels).str.replace(",", "."), errors="coerce").notna()
    if is_number.mean() > 0.5:
        examples = np.array(labels)[np.argsort(is_number.to_numpy(), kind="stable")][:3]
        raise ValueError(
            f"Column {name!r} holds numbers as text ({listing(examples)}). Convert it with "
            "pandas.to_numeric, or name it in `categorical`."
        )
    if len(labels) > max(50, rows / 2):
        raise ValueError(
            f"Column {name!r} holds {len(labels):,} different texts, like an identifier. Leave it "
            "out with `predictors=[...]`, or name it in `categorical`."
        )
