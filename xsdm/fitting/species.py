"""``SpeciesModels``: the models of many species."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd
import xarray as xr

from xsdm.arrays import Array
from xsdm.common.docstrings import described
from xsdm.fitting.model import Model
from xsdm.fitting.model_archive import write_archive
from xsdm.fitting.model_file import pack_species
from xsdm.fitting.scores import Rule
from xsdm.io.locations import PathLike, StorageOptions

if TYPE_CHECKING:
    from xsdm.io.zones import ZoneSource


@dataclass(eq=False, repr=False)
class SpeciesModels(Mapping[Hashable, Model]):
    """What ``fit_species`` returns: a mapping from each species to its ``Model``.

    Attributes
    ----------
    models
        The mapping as a plain dictionary.
    failures
        For each species without a model, the reason.
    """

    models: dict[Hashable, Model]
    failures: dict[Hashable, str]

    def __getitem__(self, species: Hashable) -> Model:
        if species in self.failures:
            raise KeyError(f"{species!r} has no model. {self.failures[species]}")
        return self.models[species]

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self.models)

    def __len__(self) -> int:
        return len(self.models)

    @property
    def scores(self) -> pd.DataFrame:
        """A row per species."""
        scores = pd.DataFrame({name: model.scores for name, model in self.items()})
        return scores.T.rename_axis("species")

    @property
    def thresholds(self) -> xr.DataArray:
        """Along ``species``, as ``binary``, ``area``, ``zonal`` and ``range_change`` take them."""
        values = [model.threshold for model in self.values()]
        names = pd.Index(list(self), tupleize_cols=False).to_numpy()
        return xr.DataArray(values, {"species": names}, "species", name="threshold")

    @described(Model.save)
    def save(
        self, path: PathLike, *, overwrite: bool = False, storage_options: StorageOptions = None
    ) -> None:
        """Write all the models, and the failures, to one file for ``xsdm.load``.

        It is as confidential as the records: with the rasters, it shows where they lie.
        """
        arrays: dict[str, Array] = {}
        contents = {name: model._contents() for name, model in self.items()}
        document = pack_species(contents, self.failures, arrays)
        write_archive(document, arrays, path, overwrite=overwrite, storage_options=storage_options)

    @described(Model.report)
    def report(
        self,
        path: PathLike,
        *,
        env: xr.Dataset | None = None,
        future: xr.Dataset | None = None,
        title: str | None = None,
        records: bool = True,
        dispersal: str | float = "unlimited",
        borders: ZoneSource | None = None,
        overwrite: bool = False,
        storage_options: StorageOptions = None,
    ) -> None:
        """Write maps of richness and a table of the species as one self-contained page.

        For counts, the maps are of the total abundance. The species are mapped one at a time.
        Lazy layers are first copied, uncompressed, to the system's temporary folder, unless that
        would take over half of its free space.

        Parameters
        ----------
        env
            The Dataset to map; by default the one the models were fitted on, if any. Without one,
            as after ``xsdm.load``, the page has no maps or areas.
        future
            Scenarios, for the change of richness and of each species' range.
        title
            The heading.
        records
            The page marks no site. False also reports spatial models as ``potential``, since an
            occupied range shows where a species was found.
        dispersal
            "unlimited", "none", or how many km each species can move from its present range.
        """
        from xsdm.report.species_page import write_species_report

        write_species_report(
            self,
            path,
            env=env,
            future=future,
            title=title,
            records=records,
            dispersal=dispersal,
            borders=borders,
            overwrite=overwrite,
            storage_options=storage_options,
        )

    def with_threshold(self, rule: Rule) -> SpeciesModels:
        """Cut every model at another threshold.

        Parameters
        ----------
        rule
            As for ``Model.with_threshold``.

        Returns
        -------
        SpeciesModels
            A copy.
        """
        models = {name: model.with_threshold(rule) for name, model in self.items()}
        return SpeciesModels(models, self.failures)

    def __repr__(self) -> str:
        failed = "".join(f"\n  {name}: {reason}" for name, reason in self.failures.items())
        return f"<xsdm.SpeciesModels: {len(self)} fitted, {len(self.failures)} failed>{failed}"
