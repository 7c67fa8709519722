"""``SpeciesModels``: the models of many species."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass

import pandas as pd
import xarray as xr

from xsdm.arrays import Array
from xsdm.common.docstrings import described
from xsdm.fitting.model import Model
from xsdm.fitting.model_archive import write_archive
from xsdm.fitting.model_file import pack_species
from xsdm.fitting.scores import Rule
from xsdm.io.locations import PathLike, StorageOptions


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
