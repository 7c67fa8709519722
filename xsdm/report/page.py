"""One self-contained HTML page about a model."""

import tempfile
from collections.abc import Hashable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np
import pandas as pd
import xarray as xr

from xsdm.common.parallel import meanwhile
from xsdm.fitting.model import Model
from xsdm.io.locations import Location, PathLike, StorageOptions
from xsdm.io.staging import staged_file
from xsdm.io.zones import ZoneSource
from xsdm.report import tables
from xsdm.report.atlas import Atlas
from xsdm.report.choices import Choices
from xsdm.report.confidence import Applicability, Intervals
from xsdm.report.findings import cautions, map_cautions
from xsdm.report.home import is_home, mapped_model
from xsdm.report.labels import effort_unit, quantity, rounded, share
from xsdm.report.map_facts import MapFacts, map_facts
from xsdm.report.map_pictures import MapPictures
from xsdm.report.method_texts import sample_text
from xsdm.report.methods import odmap
from xsdm.report.pictures import ModelPictures, model_pictures
from xsdm.report.zone_facts import ZoneFacts
from xsdm.report.zone_tables import held_table, zone_table


class Report(NamedTuple):
    html: str
    map: bytes
    """Its main map as a PNG; empty if it has none."""


def write_report(
    model: Model,
    path: PathLike,
    *,
    env: xr.Dataset | None,
    future: xr.Dataset | None,
    dropped: pd.DataFrame | None,
    title: str | None,
    records: bool,
    overwrite: bool,
    storage_options: StorageOptions,
    zones: ZoneSource | None = None,
    by: Hashable | None = None,
    dispersal: str | float = "unlimited",
    borders: ZoneSource | None = None,
) -> None:
    """``Model.report``."""
    env = model.env if env is None else env
    if future is not None and env is None:
        raise ValueError("Range change needs the present too: pass env=.")
    if zones is not None and env is None:
        raise ValueError("Zones are measured on a map: pass env=.")
    choices = Choices.of(records=records, dispersal=dispersal, zones=zones, by=by, borders=borders)
    with staged_file(Location.of(path, storage_options), overwrite=overwrite) as staged:
        _ = model.validation  # On all cores, if it was put off.
        facts = in_zones = None
        if env is None:
            pictures = model_pictures(model, records=records, is_mapped=False)
        else:
            at_home = is_home(model, env)
            model = mapped_model(model, is_home=at_home, records=records)
            with meanwhile(partial(model_pictures, model, records=records)) as drawn:
                atlas = Atlas.of(
                    model, env, future, is_home=at_home, choices=choices, distance=False
                )
                facts, in_zones = _measured(atlas)
            pictures = drawn()
        report = render(model, pictures, facts, dropped=dropped, title=title, zones=in_zones)
        staged.write_text(report.html, encoding="utf-8")


def _measured(atlas: Atlas) -> tuple[MapFacts, ZoneFacts | None]:
    if atlas.choices.zones is None:
        return map_facts(atlas), None
    # Zones take further passes, which should not score the cells again.
    with tempfile.TemporaryDirectory() as scratch:
        stored = atlas.stored(Path(scratch))
        return map_facts(stored), ZoneFacts.of(stored, atlas.choices.zones)


def render(
    model: Model,
    pictures: ModelPictures,
    facts: MapFacts | None,
    *,
    dropped: pd.DataFrame | None = None,
    title: str | None = None,
    zones: ZoneFacts | None = None,
    area_intervals: pd.DataFrame | None = None,
) -> Report:
    """``area_intervals`` is the headline's table from ``area_interval``, if that is at hand."""
    title = title or model.provenance.get("species", "")
    reasons = {} if dropped is None else dropped["reason"].value_counts().to_dict()
    page: dict[str, Any] = {
        "model": model,
        "title": title,
        "sample": sample_text(model),
        "quantity": quantity(model),
        "effort_unit": effort_unit(model),
        "cautions": cautions(model),
        "scores": tables.scores(model),
        "coefficients": tables.coefficients(model),
        "sites": tables.sites(model, reasons),
        "is_home": facts is None or facts.atlas.is_home,
        "pictures": pictures,
        "has_exact_intervals": area_intervals is not None,
    }
    mapped = scenarios = None
    if facts is not None:
        scorer = pictures.applicability
        applicability = None if scorer is None else Applicability.of(facts, scorer)
        intervals = Intervals.of(facts, area_intervals) if model.refits else None
        page |= _of_maps(MapPictures(facts, applicability, intervals), title)
        if zones is not None:
            page |= {"held": held_table(facts, zones), "zones": zone_table(facts, zones)}
        page["cautions"] += map_cautions(facts, applicability)
        mapped = str(facts.grid)
        scenarios = tables.scenarios_text(facts)
    overlays = [] if facts is None else facts.atlas.choices.sources
    page["odmap"] = odmap(model, title, reasons, mapped, scenarios, overlays)
    return Report(filled("page.html", page), page["main"].png if "main" in page else b"")


def filled(template: str, values: Mapping[str, object]) -> str:
    """Text among the values stays text."""
    templates = jinja2.Environment(loader=jinja2.PackageLoader("xsdm.report", "."), autoescape=True)
    templates.filters |= {"rounded": rounded, "share": share}
    return templates.get_template(template).render(values)


def _of_maps(maps: MapPictures, title: str) -> dict[str, Any]:
    facts = maps.facts
    return {
        "maps": maps,
        "main": maps.main(title),
        "where": facts.where,
        "has_km": facts.grid.crs is not None,
        "has_panels": facts.atlas.shown.count > 1,
        "stride": facts.samples[facts.view].stride,
        "applicability": maps.applicability,
        "limits": maps.intervals and maps.intervals.amount,
        "amounts": tables.amounts(facts),
        "changes": tables.changes(facts, maps.intervals and maps.intervals.change_percent),
        **_headline(facts),
    }


def _headline(facts: MapFacts) -> dict[str, object]:
    """Of one map, its amount; of several, the least and the most, and where they are."""
    areas = facts.headline
    amount = areas.amount.where(areas.mapped > 0)
    if amount.isnull().all():
        return {}
    if amount.size == 1:
        return {"headline": {"amount": amount.item(), "mean": amount.item() / areas.mapped.item()}}
    extremes = []
    for number in np.nanargmin(amount.values), np.nanargmax(amount.values):
        positions = np.unravel_index(number, amount.shape)
        title = facts.atlas.shown.title(dict(zip(amount.dims, map(int, positions), strict=True)))
        extremes.append((amount.values[positions], title))
    return {"extremes": extremes}
