"""``Wrapper``: a recipe that an option of ``fit`` puts around the user's own."""

from xsdm.fitting.training import Recipe
from xsdm.sites.family import Family


class Wrapper(Recipe):
    """It has the name and the needs of the recipe within."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.name = recipe.name
        self.keeps_incomplete_rows = recipe.keeps_incomplete_rows
        self.needs_background = recipe.needs_background
        self.gives_probabilities = recipe.gives_probabilities
        self.categorical = recipe.categorical

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.recipe!r})"

    def _check_family(self, family: Family) -> None:
        self.recipe._check_family(family)
