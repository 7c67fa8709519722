"""What the methods of ``model.plot`` share."""

import xarray as xr
from matplotlib.axes import Axes

from xsdm.fitting.model import Model
from xsdm.report.lattice import Lattice, predictor_stack, strided
from xsdm.report.maps import MOST_PANELS, check_panels
from xsdm.report.shown_steps import Shown

_CELLS = 160_000


class Plots:
    def __init__(self, model: Model) -> None:
        self._model = model

    def _env(self, env: xr.Dataset | None) -> xr.Dataset:
        env = self._model.env if env is None else env
        if env is None:
            raise ValueError("This model was not fitted on rasters here. Pass the Dataset to map.")
        return env

    def _shown(self, env: xr.Dataset, ax: Axes | None, most: int = MOST_PANELS) -> Shown:
        shown = Shown.of(env, predictor_stack(self._model, env).extra, most=most)
        check_panels(shown, ax, env)
        return shown

    def _coarse(self, env: xr.Dataset, shown: Shown, cells: int = _CELLS) -> xr.Dataset:
        """The predictors at about as many cells as a picture can show."""
        stack = predictor_stack(self._model, env)
        return Lattice.of(
            stack, shown, strided(stack.grid, max(cells // shown.count, 100))
        ).layers()
