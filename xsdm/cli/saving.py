"""What a run writes after the fit: for one species, or a folder for each and what they share."""

import tempfile
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd
import xarray as xr

from xsdm.cli.map_options import MapOptions
from xsdm.cli.outputs import save_model_results
from xsdm.cli.result_names import species_folders
from xsdm.cli.stages import stage
from xsdm.fitting.model import Model
from xsdm.fitting.species import SpeciesModels
from xsdm.grid.grid import Grid
from xsdm.io.local_copy import local_copies
from xsdm.io.spreadsheet import write_csv
from xsdm.io.write import write
from xsdm.report.choices import Choices
from xsdm.report.findings import cautions
from xsdm.report.map_facts import MapFacts
from xsdm.report.species_facts import Tally
from xsdm.report.species_maps import JointMaps, counts_everywhere
from xsdm.report.species_page import render_species
from xsdm.report.species_tables import species_sheet

MaskOn = Callable[[xr.Dataset], xr.DataArray]
"""Makes the run's study area from the predictors."""


@dataclass(frozen=True)
class Saver:
    env: xr.Dataset
    future: xr.Dataset | None
    options: MapOptions
    refits: int | bool | None
    """True asks for the default number."""

    def save_one(self, name: Hashable, model: Model, dropped: pd.DataFrame, out: Path) -> None:
        self._save(name, self._bootstrapped(name, model), dropped, out)

    def save_many(
        self,
        models: SpeciesModels,
        dropped: Mapping[Hashable, pd.DataFrame],
        out: Path,
        mask_on: MaskOn | None,
    ) -> None:
        """The rasters are read once, and every map is made from a copy of them."""
        with tempfile.TemporaryDirectory(dir=out) as name:
            scratch = Path(name)
            stage("Reading the layers for all the species")
            env, future = local_copies(self.env, self.future, self.env.data_vars, scratch)
            if mask_on is not None:  # The fit's own mask would read the files again.
                models = _with_mask(models, mask_on(env))
            replace(self, env=env, future=future)._save_all(models, dropped, out, scratch)

    def _save_all(
        self,
        models: SpeciesModels,
        dropped: Mapping[Hashable, pd.DataFrame],
        out: Path,
        scratch: Path,
    ) -> None:
        folders = dict(zip(models, species_folders(list(models)), strict=True))
        tally = Tally(counts_everywhere(models, self.env, records=self.options["records"]))
        saved = {}
        zones = {}
        for name, model in models.items():
            saved[name] = self._bootstrapped(name, model)
            facts, table = self._save(name, saved[name], dropped[name], out / folders[name])
            tally.add(name, facts)
            if table is not None:
                zones[name] = table
        SpeciesModels(saved, models.failures).save(out / "models.xsdm")
        has_km = Grid.of(self.env).crs is not None
        write_csv(species_sheet(tally.species, models.failures, has_km=has_km), out / "species.csv")
        if zones:
            write_csv(pd.concat(zones, names=["species"]), out / "zones.csv")

        stage("Mapping the species together")
        mapped = {name: facts.model for name, facts in tally.species.items()}
        maps = JointMaps.of(mapped, self.env, tally.everywhere).stored(scratch)
        for layer in maps.summed, maps.weighted:
            if layer is not None:
                write(layer, out / f"{layer.name}.tif")
        pictures = maps.pictures(self.env, self.future, Choices.of(**self.options), tally.net_gain)
        links = {name: f"{folder}/report.html" for name, folder in folders.items()}
        page = render_species(tally.species, models.failures, self.env, pictures, links=links)
        (out / "report.html").write_text(page, encoding="utf-8")

    def _bootstrapped(self, name: Hashable, model: Model) -> Model:
        if not self.refits:
            return model
        stage(f"Bootstrapping {name}".strip())
        return model.bootstrap() if self.refits is True else model.bootstrap(self.refits)

    def _save(
        self, name: Hashable, model: Model, dropped: pd.DataFrame, out: Path
    ) -> tuple[MapFacts, pd.DataFrame | None]:
        found = save_model_results(
            model, self.env, self.future, out, title=str(name), dropped=dropped, **self.options
        )
        extra = (f"  Caution      {text}" for text in cautions(model) if text not in model.notes)
        print("\n".join([str(name), repr(model), *extra]).strip())
        return found


def _with_mask(models: SpeciesModels, mask: xr.DataArray) -> SpeciesModels:
    masked = {
        name: replace(model, study_area=replace(model.study_area, mask=mask))
        for name, model in models.items()
        if model.study_area.mask is not None
    }
    return SpeciesModels(models.models | masked, models.failures)
