"""``Refitter``: what a model keeps in order to be trained again, in memory and in its file."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from xsdm.arrays import Array
from xsdm.fitting import recipe_file
from xsdm.fitting.bootstrap import refit, spatial_blocks
from xsdm.fitting.ensemble import Ensemble, ModelLike, as_recipe
from xsdm.fitting.training import Algorithm, Options, Recipe
from xsdm.fitting.tuning import Tuned
from xsdm.prepare.pca import PCA
from xsdm.scorers.base import Plain, Scorer
from xsdm.sites.table import Sites, Source

_OTHERS_COLUMNS = "weight", "species", "group", "replicate"


@dataclass(frozen=True, eq=False)
class Refitter:
    """A recipe and all its sites, with those of other groups."""

    recipe: Recipe | None
    """None if a file could not hold it."""
    sites: Sites
    options: Options
    blocks: Array | None = None
    """In place of the coordinates, which a file does not hold."""
    name: str | None = None
    """That of a missing recipe which the user can supply again."""

    @classmethod
    def unknown(
        cls,
        sites: Sites,
        name: str,
        provenance: Mapping[str, Any],
        tables: Mapping[str, pd.DataFrame],
    ) -> Refitter:
        """For a file from before recipes were stored."""
        pca: PCA | bool = False
        if (loadings := tables.get("loadings")) is not None:
            pca = PCA(n_components=loadings.shape[1]).fit(sites.table[loadings.index])
        options = Options(balance=provenance.get("balance", True), pca=pca)
        return cls(None, sites, options, name=name)

    def refit(self, seed: int, n: int, model: ModelLike | None = None) -> tuple[Scorer, ...]:
        return refit(self._recipe(model), self.sites, self.options, seed, n, self.blocks)

    def _recipe(self, model: ModelLike | None) -> Recipe:
        if self.recipe is not None:
            if model is not None:
                raise ValueError("This model knows how it was fitted. Leave out model=.")
            return self.recipe
        if self.name is None:
            raise ValueError(
                "This model's file does not hold its recipe. Fit it again, and call bootstrap "
                "before saving it."
            )
        if model is None:
            raise ValueError(
                f"The file of this {self.name} model does not hold its recipe: it is from an "
                "earlier release, or has another library's parts. Pass what fit was given, as in "
                "bootstrap(n, model=...)."
            )
        recipe = as_recipe(model)
        if recipe.name != self.name:
            raise ValueError(
                f"The model was fitted as {self.name!r}, so refits of {recipe.name!r} would say "
                "nothing of it. Pass as model= what fit was given."
            )
        return recipe

    def to_plain(self, arrays: dict[str, Array]) -> dict[str, Plain]:
        """What the file's training sites lack, as JSON; arrays move into ``arrays``."""
        sites = self.sites
        blocks = spatial_blocks(sites) if self.blocks is None else self.blocks
        if blocks is not None:
            arrays["refitter/blocks"] = np.array(blocks)
        is_other = sites.source == Source.OTHER_GROUP
        others = sites[is_other]
        arrays["refitter/is_other"] = is_other
        arrays["refitter/bias"] = sites.bias
        for name in "X", *_OTHERS_COLUMNS:
            arrays[f"refitter/others/{name}"] = getattr(others, name)
        try:
            recipe = recipe_file.to_plain(self.recipe)
        except recipe_file.NotPlainError:
            recipe = None
        given = self.recipe if isinstance(self.recipe, Algorithm | Ensemble | Tuned) else None
        return {
            "recipe": recipe,
            "options": recipe_file.to_plain(self.options),
            "name": self.name if given is None else given.name,
        }

    @classmethod
    def from_plain(cls, plain: Plain, arrays: Mapping[str, Array], training: Sites) -> Refitter:
        """The inverse of ``to_plain``, given the sites that are scored."""
        columns: dict[str, Any] = {
            name: arrays[f"refitter/others/{name}"] for name in ("X", *_OTHERS_COLUMNS)
        }
        others = Sites.of(training.schema, source=Source.OTHER_GROUP, **columns)
        sites = Sites.joined([replace(training, bias=training.bias[:, :0]), others])
        order = np.argsort(arrays["refitter/is_other"], kind="stable")
        sites = replace(sites[np.argsort(order)], bias=arrays["refitter/bias"])
        recipe = recipe_file.from_plain(plain["recipe"])
        options = recipe_file.from_plain(plain["options"])
        return cls(recipe, sites, options, arrays.get("refitter/blocks"), plain["name"])
