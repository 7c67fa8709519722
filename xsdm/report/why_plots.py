"""The methods of ``model.plot`` that say why a prediction is what it is."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from xsdm.arrays import Array
from xsdm.common.docstrings import described
from xsdm.common.messages import check_choice, listing
from xsdm.common.schema import as_names
from xsdm.explain.shapley_values import BASELINE, shapley
from xsdm.io.zones import ZoneSource
from xsdm.prepare.sample import sample
from xsdm.project import explanations
from xsdm.report.labels import quantity
from xsdm.report.limits import limiting_map
from xsdm.report.maps import MOST_PANELS, check_panels, draw_map, lines_of
from xsdm.report.overlay import Overlay
from xsdm.report.plots_base import Plots
from xsdm.report.shapley_charts import MOST_ROWS, draw_summary, draw_waterfall, some_sites
from xsdm.report.shown_steps import Shown
from xsdm.report.style import axes_or_new

_SUMMARY_SITES = 400
_SHAPLEY_CELLS = 12_000
_SHAPLEY_MAPS = 6


class WhyPlots(Plots):
    def _height(self) -> float:
        return 1.4 + 0.36 * min(len(self._model.predictors), MOST_ROWS)

    @described(shapley)
    def shapley(
        self,
        table: pd.DataFrame | None = None,
        *,
        reference: pd.DataFrame | None = None,
        ax: Axes | None = None,
    ) -> Axes:
        """A summary of ``xsdm.explain.shapley``: a dot for each site, for up to 12 predictors.

        Its colour is the rank of the predictor's value; classes are grey. Like all the plots of
        why, it shows a spatial model's ``potential``.

        Parameters
        ----------
        table
            The sites to explain. By default 400 training sites, of which up to half are presences.

        Returns
        -------
        matplotlib.axes.Axes
            What was drawn on.
        """
        model = self._model.potential
        sites = some_sites(model, _SUMMARY_SITES) if table is None else table
        values = shapley(model, sites, reference=reference, check_units=table is not None)
        ax = axes_or_new(ax, (7, self._height()))
        return draw_summary(ax, model, values, model.schema.matrix(sites))

    @described(shapley)
    def waterfall(
        self,
        site: pd.DataFrame | pd.Series,
        env: xr.Dataset | None = None,
        *,
        reference: pd.DataFrame | None = None,
        ax: Axes | None = None,
    ) -> Axes:
        """How each predictor moves one site from the baseline to its prediction.

        Parameters
        ----------
        site
            One row: of the predictors, or else of coordinates, and any date, to look them up at.
        env
            The layers to look them up in; by default those that the model was fitted on.

        Returns
        -------
        matplotlib.axes.Axes
            What was drawn on.

        Examples
        --------
        >>> env = xsdm.datasets.virtual_landscape((40, 50)).compute()
        >>> records = xsdm.datasets.virtual_species(env).presences(80, random_state=0)
        >>> model = env.sdm.fit(records, "glm", cv=None, random_state=0)
        >>> model.plot.waterfall(records[:1]).get_xlabel()
        'Suitability'
        """
        model = self._model.potential
        row = self._site(site, env)
        (X,) = model.schema.matrix(row)
        if missing := [name for name, x in zip(model.predictors, X, strict=True) if np.isnan(x)]:
            raise ValueError(
                f"That site has no {listing(missing)}, and so no prediction to explain."
            )
        values = shapley(model, row, reference=reference).iloc[0]
        return draw_waterfall(axes_or_new(ax, (7, self._height())), model, values, X)

    def _site(self, site: pd.DataFrame | pd.Series, env: xr.Dataset | None) -> pd.DataFrame:
        row = pd.DataFrame([site]) if isinstance(site, pd.Series) else site
        if len(row) != 1:
            raise ValueError(
                f"A waterfall explains one site, not {len(row):,}. Choose a row, or summarise them "
                "with model.plot.shapley(table)."
            )
        names = self._model.predictors
        if env is None and (self._model.env is None or set(names) <= set(row.columns)):
            return row
        return sample(self._env(env), row.drop(columns=names, errors="ignore"))

    @described(explanations.shapley)
    def shapley_maps(
        self,
        env: xr.Dataset | None = None,
        predictors: Iterable[Hashable] | None = None,
        *,
        reference: pd.DataFrame | xr.Dataset | None = None,
        figure: Figure | None = None,
        title: str | None = None,
        borders: ZoneSource | None = None,
        **imshow: object,
    ) -> Axes | Array:
        """A map of ``ds.sdm.shapley`` for each predictor: blue raises it, orange lowers it.

        Of a large grid, some 12,000 evenly spaced cells are explained.

        Parameters
        ----------
        env
            The predictors; by default those that the model was fitted on.
        predictors
            By default the six of most effect.
        title
            Written above the maps.
        borders
            Lines or polygons to draw: a GeoDataFrame, or a file that GeoPandas reads.
        **imshow
            For matplotlib's ``imshow``, such as ``cmap``.

        Returns
        -------
        numpy.ndarray
            The axes of the panels; for one panel, those alone.
        """
        model = self._model.potential
        names = list(as_names(predictors))
        for name in names:
            check_choice("predictor", name, model.predictors)
        env = self._env(env)
        steps = self._shown(env, None, most=_SHAPLEY_MAPS)
        cells = self._coarse(env, steps, _SHAPLEY_CELLS)
        if isinstance(reference, xr.Dataset):
            reference = self._coarse(reference, steps, _SHAPLEY_CELLS)
        values = explanations.shapley(cells, model, reference=reference).drop_sel(
            predictor=BASELINE
        )
        if not names:
            effects = abs(values).mean([dim for dim in values.dims if dim != "predictor"])
            count = min(_SHAPLEY_MAPS, MOST_PANELS // steps.count)
            names = list(effects.to_series().nlargest(count).index)
        values = values.sel(predictor=names).assign_attrs(
            long_name=f"Effect on the {quantity(model)}"
        )
        shown = Shown(
            {"predictor": np.arange(len(names)), **steps.chosen},
            {"predictor": list(map(str, names)), **steps.titles},
        )
        check_panels(shown, None, values)
        return draw_map(
            values, shown, Overlay(borders=lines_of(borders)), None, figure, title, imshow
        )

    @described(shapley_maps)
    def limiting_factor(
        self,
        env: xr.Dataset | None = None,
        *,
        ax: Axes | None = None,
        figure: Figure | None = None,
        title: str | None = None,
        borders: ZoneSource | None = None,
        **imshow: object,
    ) -> Axes | Array:
        """What ``ds.sdm.limiting_factor`` finds outside the habitat; for counts, everywhere.

        Returns
        -------
        matplotlib.axes.Axes
            An array of them if the predictors have other dimensions.
        """
        env = self._env(env)
        shown = self._shown(env, ax)
        layer = limiting_map(self._model.potential, self._coarse(env, shown))
        return draw_map(layer, shown, Overlay(borders=lines_of(borders)), ax, figure, title, imshow)
