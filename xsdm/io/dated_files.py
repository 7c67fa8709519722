"""Files whose paths say which step they hold, as in ``sst/{time}.tif``."""

import itertools
import re
import string
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import PurePosixPath
from typing import TypeAlias

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from xsdm.arrays import Array
from xsdm.common.messages import listing
from xsdm.common.names import short_name
from xsdm.grid.calendars import DAY, Dates, Spans
from xsdm.grid.steps import end_names, step_text
from xsdm.io.date_spans import Reading, date_spans, month_numbers, possible_orders
from xsdm.io.layers import Layer
from xsdm.io.locations import Location
from xsdm.io.series import on_one_grid, time_axis

_Labels: TypeAlias = dict[Hashable, Array]
"""For each dimension, the label of each file."""

_FIELD = re.compile(r"\{[A-Za-z_]\w*(?::[^{}]*)?\}")
_DATE = r"\d{4}(?:[-_./]?\d\d){0,2}(?:T[\d:]+Z?)?|\d{7}"
_USUAL = {"time": _DATE, "date": _DATE, "year": r"\d{4}", "month": r"\d\d?", "day": r"\d\d?"}
_LAST_YEAR = 2500


def has_fields(location: Location) -> bool:
    return _FIELD.search(location.path) is not None and not location.fs.exists(location.path)


def wildcards(location: Location) -> Location:
    """The pattern that finds the files."""
    return Location(location.fs, re.sub(r"\*+", "*", _FIELD.sub("*", location.path)))


def dated_layers(
    pattern: Location, files: Sequence[Location], read: Callable[[Location], list[Layer]]
) -> list[Layer]:
    """The layers of the files, with a dimension for each field. Year, month and day make one."""
    parts = list(string.Formatter().parse(pattern.path))
    formats = {name: spec or "" for _, name, spec, _ in parts if name}
    found = [_match(parts, file.path) for file in files]
    texts = pd.DataFrame([match.groupdict() for match in found], dtype=object)
    labels, are_months = _labels(texts, formats)
    namesakes: dict[str, list[tuple[int, Layer]]] = defaultdict(list)
    for number, (file, match) in enumerate(zip(files, found, strict=True)):
        for layer in read(file):
            name = (layer.long_name or layer.name).replace(file.name.stem, _plain_stem(match))
            namesakes[name].append((number, replace(layer, name=short_name(name), long_name=name)))
    layers = []
    for pairs in namesakes.values():
        own = [layer for _, layer in pairs]
        if any(layer.time is not None and max(layer.time.sizes.values()) > 1 for layer in own):
            layers += own  # Each file has its own axis, which says more than its name.
        else:
            numbers = [number for number, _ in pairs]
            steps = {dim: values[numbers] for dim, values in labels.items()}
            layers.append(_stacked_layer(own, steps, are_months=are_months))
    return layers


def _match(parts: list[tuple[str, str | None, str | None, str | None]], path: str) -> re.Match[str]:
    """The usual forms of dates come first, to tell them from the digits of a layer's name."""
    for forms in _USUAL, {}:
        expression = ""
        for text, name, _, _ in parts:
            expression += re.escape(text).replace(r"\*", "[^/]*?")
            if name and f"(?P<{name}>" in expression:
                expression += f"(?P={name})"
            elif name:
                expression += f"(?P<{name}>{forms.get(name, '[^/]+?')})"
        if match := re.fullmatch(expression, path):
            return match
    raise ValueError(f"The file {PurePosixPath(path).name!r} does not fit the pattern's fields.")


def _plain_stem(match: re.Match[str]) -> str:
    """The file's name without its fields; or if nothing else is left, its folder's."""
    path = match.string
    for start, end in sorted(map(match.span, match.groupdict()), reverse=True):
        path = f"{path[:start]}\0{path[end:]}"
    # A unit goes with its number, as in "100m".
    plain = PurePosixPath(re.sub(r"\0[A-Za-z]{1,2}(?![A-Za-z])", "\0", path)).with_suffix("")
    names = [re.sub(r"[-_. ]*(\0[-_. ]*)+", "_", part).strip("_/") for part in plain.parts]
    return next(filter(None, reversed(names)), "layer")


def _labels(texts: pd.DataFrame, formats: dict[str, str]) -> tuple[_Labels, bool]:
    """And whether the times are months."""
    texts = texts.rename(columns={"date": "time"})
    formats = {"time" if name == "date" else name: spec for name, spec in formats.items()}
    if "month" in texts and (months := month_numbers(texts["month"])).notna().all():
        texts["month"] = months.map("{:02.0f}".format)
    if "time" in texts:  # Others then only repeat it, as the name of a folder.
        texts = texts.drop(columns=["year", "month", "day"], errors="ignore")
    elif "year" in texts and "doy" in texts:
        texts["time"] = texts.pop("year") + texts.pop("doy").str.zfill(3)
    elif "year" in texts and "month" in texts:
        others = [texts.pop(name) for name in ("month", "day") if name in texts]
        texts["time"] = texts.pop("year").str.cat(others, sep="-")
    labels: _Labels = {}
    are_months = False
    for name, column in texts.items():
        numbers = pd.to_numeric(column, errors="coerce")
        labels[name] = numbers.to_numpy() if numbers.notna().all() else column.to_numpy(str)
        if name == "time" and (spans := _dates(column, formats.get("time", ""))) is not None:
            dates = Dates.of_years(spans.first)
            labels[name] = dates.days + dates.second.astype("timedelta64[s]")
            are_months = bool(np.allclose(spans.last - spans.first, 1 / 12, atol=DAY))
    return labels, are_months


def _dates(texts: pd.Series, form: str) -> Spans | None:
    """None for numbers that are no dates, such as years before the present."""
    if not form and texts.str.fullmatch(r"[12]\d{6}").all():
        form = "%Y%j"
    if form:
        return date_spans(pd.to_datetime(texts, format=form), Reading())
    orders = possible_orders(texts)
    spans = date_spans(texts, Reading(orders[0]))
    is_date = (spans.first >= 1000) & (spans.first <= _LAST_YEAR)
    if len(orders) == 1 and is_date.all():
        return spans
    if texts.str.fullmatch(r"-?(0|[1-9]\d{0,6}|0\d{1,4})(\.\d+)?").all():
        return None
    cause = (
        "Cannot read a date from"
        if len(orders) == 1
        else "Day and month could be either way round in"
    )
    raise ValueError(
        f"{cause} {listing(texts if is_date.all() else texts[~is_date], 3)}. "
        "Narrow the pattern, or state the form of its dates, as in {time:%d-%m-%Y}."
    )


def _stacked_layer(parts: list[Layer], labels: _Labels, *, are_months: bool) -> Layer:
    axes = {dim: np.unique(values) for dim, values in labels.items()}
    positions = [np.searchsorted(axes[dim], values).tolist() for dim, values in labels.items()]
    files: dict[tuple[int, ...], list[Layer]] = defaultdict(list)
    for part, at in zip(parts, zip(*positions, strict=True), strict=True):
        files[at].append(part)
    ordered = []
    for at in itertools.product(*(range(len(axis)) for axis in axes.values())):
        if len(files[at]) != 1:
            step = ", ".join(step_text(axis[k]) for axis, k in zip(axes.values(), at, strict=True))
            raise ValueError(
                f"Layer {parts[0].name!r} needs one file for {step}, but has {len(files[at])}."
            )
        ordered += files[at]
    steps = xr.Dataset(coords=axes)
    if are_months:  # January of every year must not pass for the whole year.
        start, end = end_names("time")
        months = axes["time"].astype("datetime64[M]")
        following = (months + np.timedelta64(1, "M")).astype(axes["time"].dtype)
        steps = steps.assign_coords({start: ("time", axes["time"]), end: ("time", following)})
    return replace(parts[0], build=partial(_stacked, ordered, steps), time=time_axis(steps))


def _stacked(parts: list[Layer], steps: xr.Dataset, nodata: float | None) -> xr.DataArray:
    first, variables = on_one_grid(parts, nodata)
    arrays = [each.transpose(*first.dims).data for each in variables]
    for size in reversed(list(steps.sizes.values())):
        arrays = [da.stack(arrays[k : k + size]) for k in range(0, len(arrays), size)]
    coords = {**first.coords.variables, **steps.coords.variables}
    return xr.DataArray(arrays[0], coords, (*steps.sizes, *first.dims), attrs=first.attrs)
