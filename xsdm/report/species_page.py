"""One self-contained HTML page about many species."""

import tempfile
from collections import Counter
from collections.abc import Hashable, Mapping
from pathlib import Path

import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from xsdm.common.parallel import active_client, progress
from xsdm.fitting.species import SpeciesModels
from xsdm.grid.grid import Grid
from xsdm.grid.stack import Stack
from xsdm.io.local_copy import local_copies
from xsdm.io.locations import Location, PathLike, StorageOptions
from xsdm.io.staging import staged_file
from xsdm.io.zones import ZoneSource
from xsdm.report.atlas import Atlas
from xsdm.report.choices import Choices
from xsdm.report.home import is_home, mapped_model
from xsdm.report.labels import effort_unit
from xsdm.report.map_facts import map_facts
from xsdm.report.methods import credit
from xsdm.report.page import filled
from xsdm.report.pictures import Picture
from xsdm.report.species_facts import Tally
from xsdm.report.species_maps import (
    JointMaps,
    JointPictures,
    are_probabilities,
    counts_everywhere,
    layers_used,
)
from xsdm.report.species_tables import Species, presences, scenario_table, species_table
from xsdm.report.style import BLUE

_FEWEST_TO_PLOT = 10  # The table shows fewer at a glance.


def write_species_report(
    models: SpeciesModels,
    path: PathLike,
    *,
    env: xr.Dataset | None,
    future: xr.Dataset | None,
    title: str | None,
    records: bool,
    dispersal: str | float,
    borders: ZoneSource | None,
    overwrite: bool,
    storage_options: StorageOptions,
) -> None:
    """``SpeciesModels.report``."""
    if not models:
        raise ValueError("No species has a model to report. See .failures for the reasons.")
    env = next(iter(models.values())).env if env is None else env
    if future is not None and env is None:
        raise ValueError("The change of richness needs the present too: pass env=.")
    choices = Choices.of(records=records, dispersal=dispersal, zones=None, by=None, borders=borders)
    with staged_file(Location.of(path, storage_options), overwrite=overwrite) as staged:
        tally = Tally(env is None or counts_everywhere(models, env, records=records))
        pictures = None
        if env is None:
            for name, model in models.items():
                _ = model.validation  # If it was put off, it may add notes.
                tally.add_unmapped(name, model)
        else:
            with tempfile.TemporaryDirectory() as scratch:
                pictures = _map_all(models, env, future, choices, tally, Path(scratch))
        html = render_species(tally.species, models.failures, env, pictures, title=title)
        staged.write_text(html, encoding="utf-8")


def _map_all(
    models: SpeciesModels,
    env: xr.Dataset,
    future: xr.Dataset | None,
    choices: Choices,
    tally: Tally,
    scratch: Path,
) -> JointPictures:
    given = env
    if active_client() is None:  # A cluster's workers may not see this folder.
        env, future = local_copies(env, future, layers_used(models, env), scratch)
    with progress("species", len(models)) as bar:
        for name, model in models.items():
            _ = model.validation
            at_home = given is model.env or is_home(model, env)
            mapped = mapped_model(model, is_home=at_home, records=choices.records)
            atlas = Atlas.of(mapped, env, future, is_home=at_home, choices=choices, distance=False)
            tally.add(name, map_facts(atlas))
            bar.update()
    drawn = {name: facts.model for name, facts in tally.species.items()}
    maps = JointMaps.of(drawn, env, tally.everywhere)
    return maps.pictures(env, future, choices, tally.net_gain)


def render_species(
    species: Species,
    failures: Mapping[Hashable, str],
    env: xr.Dataset | None,
    maps: JointPictures | None,
    *,
    title: str | None = None,
    links: Mapping[Hashable, str] | None = None,
) -> str:
    """``links`` are the relative paths of the species' own pages."""
    models = {name: facts.model for name, facts in species.items()}
    first = next(iter(models.values()))
    is_count = first.training.family.is_count
    has_km = env is not None and Grid.of(env).crs is not None
    shared, own = _sorted_cautions(species)
    score = ("spearman", "rank correlation") if is_count else ("auc", "AUC")
    scores = pd.Series([model.scores.get(score[0]) for model in models.values()], dtype=float)
    sources = [each for model in models.values() for each in model.provenance.get("sources", ())]
    page = {
        "title": title,
        "first": first,
        "algorithms": ", ".join(dict.fromkeys(model.name for model in models.values())),
        "is_count": is_count,
        "is_expected": are_probabilities(models),
        "is_placed": any(model.place is not None for model in models.values()),
        "effort_unit": effort_unit(first),
        "has_study_areas": any(facts.study_area for facts in species.values()),
        "has_buffers": any(model.study_area.buffer for model in models.values()),
        "has_steps": env is not None and bool(Stack.of(env, first.predictors).extra),
        "maps": maps,
        "score": score[1],
        "scores": scores.dropna(),
        "score_picture": _score_picture(species, scores, score[1]),
        "species": species_table(species, has_km=has_km),
        "scenarios": scenario_table(species),
        "links": [(links or {}).get(name) for name in species],
        "shared_cautions": shared,
        "own_cautions": own,
        "failures": failures,
        "credits": dict.fromkeys(map(credit, [*sources, *(maps.sources if maps else ())])),
    }
    return filled("species_page.html", page)


def _sorted_cautions(species: Species) -> tuple[list[str], list[list[str]]]:
    """Those of every species, to be said once; and the rest, for each species in turn."""
    counts = Counter(text for facts in species.values() for text in dict.fromkeys(facts.cautions))
    shared = [text for text, count in counts.items() if count == len(species)]
    own = [[text for text in facts.cautions if text not in shared] for facts in species.values()]
    return shared, own


def _score_picture(species: Species, scores: pd.Series, label: str) -> Picture | None:
    if scores.count() < _FEWEST_TO_PLOT:
        return None

    def draw(figure: Figure) -> None:
        ax = figure.add_subplot()
        sites = [presences(facts.model) for facts in species.values()]
        ax.scatter(sites, scores, s=16, color=BLUE, alpha=0.6, linewidths=0)
        ax.set(xlabel="Sites with the species", ylabel=f"Held-out {label}", xlim=(0, None))

    return Picture.of(draw, "A point for each species.", (5, 3))
