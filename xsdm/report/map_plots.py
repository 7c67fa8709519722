"""The methods of ``model.plot`` that draw what a model says of rasters."""

from __future__ import annotations

import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from xsdm.arrays import Array
from xsdm.common.docstrings import described
from xsdm.grid.grid import Grid
from xsdm.grid.points import Points
from xsdm.io.zones import ZoneSource
from xsdm.project.applicability import applicability
from xsdm.project.area import binary
from xsdm.project.centre import centre_of_sums, lazy_centre_sums
from xsdm.project.interval import interval
from xsdm.project.novelty import novelty
from xsdm.project.predict import predict
from xsdm.report.amounts import as_mask, computed, lazy_totals
from xsdm.report.atlas import change_map
from xsdm.report.confidence import interval_maps
from xsdm.report.home import is_home, mapped_model
from xsdm.report.labels import map_label, quantity
from xsdm.report.maps import (
    MOST_PANELS,
    check_panels,
    draw_map,
    extra_dims,
    lines_of,
    outline,
    plot_map,
    small,
)
from xsdm.report.marks import recorded_steps
from xsdm.report.overlay import Overlay
from xsdm.report.plots_base import Plots
from xsdm.report.series import amount_label, draw_series
from xsdm.report.shown_steps import Shown
from xsdm.report.site_marks import site_marks


class MapPlots(Plots):
    @described()
    def map(
        self,
        env: xr.Dataset | None = None,
        *,
        records: bool = True,
        hatch: bool = False,
        ax: Axes | None = None,
        figure: Figure | None = None,
        title: str | None = None,
        borders: ZoneSource | None = None,
        **imshow: object,
    ) -> Axes | Array:
        """Suitability or abundance, with the sites and the edge of the study area.

        A spatial model maps the occupied range only on the layers of its fit, and with ``records``.
        Otherwise this is the map of ``model.potential``, as its scale then says.

        Parameters
        ----------
        env
            The predictors; by default those that the model was fitted on.
        records
            False leaves out the sites and the study area, which gives their places away.
        hatch
            True hatches what lies outside the area of applicability.
        title
            Written above the map.
        borders
            Lines or polygons to draw: a GeoDataFrame, or a file that GeoPandas reads.
        **imshow
            For matplotlib's ``imshow``, such as ``cmap``.

        Returns
        -------
        matplotlib.axes.Axes
            An array of them if the predictors have other dimensions: a panel for each step, or for
            a few of many, with the sites of that step.
        """
        env = self._env(env)
        model = mapped_model(self._model, is_home=self._is_home(env), records=records)
        layer = predict(env, model).assign_attrs(long_name=map_label(model))
        marks = site_marks(model, layer) if records else []
        shown = Shown.of(layer, extra_dims(layer), recorded_steps(marks), MOST_PANELS)
        check_panels(shown, ax, layer)
        applicable = None
        if hatch:
            cells = self._coarse(env, shown)
            applicable = applicability(cells, model)["applicable"]
        edge = outline(model.study_area.on(env)) if records else None
        overlay = Overlay(marks, edge, applicable, lines_of(borders))
        return draw_map(small(shown.take(layer)), shown, overlay, ax, figure, title, imshow)

    @described(map)
    def novelty(
        self,
        env: xr.Dataset | None = None,
        *,
        layer: str = "mess",
        points: Points | None = None,
        study_area: xr.DataArray | None = None,
        ax: Axes | None = None,
        figure: Figure | None = None,
        title: str | None = None,
        borders: ZoneSource | None = None,
        **imshow: object,
    ) -> Axes | Array:
        """Where the predictors are unlike those of the training sites.

        Parameters
        ----------
        layer
            One of those of ``ds.sdm.novelty``. In "mess", orange is outside the training range.
        points
            Records to mark on the map.
        study_area
            A mask on the same grid, whose edge is drawn.

        Returns
        -------
        matplotlib.axes.Axes
            An array of them if the predictors have other dimensions.
        """
        found = novelty(self._env(env), self._model)[layer]
        return plot_map(
            found,
            points,
            ax=ax,
            figure=figure,
            title=title,
            study_area=study_area,
            borders=borders,
            applicable=None,
            match=None,
            **imshow,
        )

    @described(novelty)
    def range_change(
        self,
        future: xr.Dataset,
        env: xr.Dataset | None = None,
        *,
        dispersal: str | float = "unlimited",
        points: Points | None = None,
        study_area: xr.DataArray | None = None,
        ax: Axes | None = None,
        figure: Figure | None = None,
        title: str | None = None,
        borders: ZoneSource | None = None,
        **imshow: object,
    ) -> Axes | Array:
        """Loss, stable range and gain, at the model's threshold; for counts, abundance's change.

        For a spatial model, both times are mapped with ``model.potential``.

        Parameters
        ----------
        future
            The predictors of one scenario, or of several.
        env
            Those of the present; by default those that the model was fitted on.
        dispersal
            "unlimited", "none", or how many km the species can move from its present range.

        Returns
        -------
        matplotlib.axes.Axes
            An array of them for several scenarios.
        """
        model = self._model.potential
        before = predict(self._env(env), model)
        change = change_map(model, before, predict(future, model), dispersal)
        if model.training.family.is_count:
            change = change.assign_attrs(long_name=f"Change in the {quantity(model)}")
        return plot_map(
            change,
            points,
            ax=ax,
            figure=figure,
            title=title,
            study_area=study_area,
            borders=borders,
            applicable=None,
            match=None,
            **imshow,
        )

    @described(map)
    def applicability(
        self,
        env: xr.Dataset | None = None,
        *,
        ax: Axes | None = None,
        figure: Figure | None = None,
        title: str | None = None,
        borders: ZoneSource | None = None,
        **imshow: object,
    ) -> Axes | Array:
        """The dissimilarity of ``ds.sdm.applicability``, hatched where the scores do not apply.

        Returns
        -------
        matplotlib.axes.Axes
            An array of them if the predictors have other dimensions.
        """
        env = self._env(env)
        shown = self._shown(env, ax)
        found = applicability(self._coarse(env, shown), self._model)
        overlay = Overlay(applicable=found["applicable"], borders=lines_of(borders))
        return draw_map(found["dissimilarity"], shown, overlay, ax, figure, title, imshow)

    @described(map, interval)
    def interval(
        self,
        env: xr.Dataset | None = None,
        *,
        level: float = 0.9,
        ax: Axes | None = None,
        figure: Figure | None = None,
        title: str | None = None,
        borders: ZoneSource | None = None,
        **imshow: object,
    ) -> Axes | Array:
        """After ``bootstrap``: what is surely habitat, or surely not; for counts, interval widths.

        Returns
        -------
        matplotlib.axes.Axes
            An array of them if the predictors have other dimensions.
        """
        env = self._env(env)
        shown = self._shown(env, ax)
        maps = interval_maps(self._model, self._coarse(env, shown), level)
        layer = maps.get("habitat", maps["width"])
        return draw_map(layer, shown, Overlay(borders=lines_of(borders)), ax, figure, title, imshow)

    @described(map)
    def series(
        self,
        env: xr.Dataset | None = None,
        *,
        whole: bool = False,
        figure: Figure | None = None,
    ) -> Array:
        """The area of habitat and its centre, along time or depth; for counts, the expected total.

        Parameters
        ----------
        whole
            True measures the whole map. The default is the study area, as in the report.

        Returns
        -------
        numpy.ndarray
            The axes of the area, and with a CRS those of the centre's latitude and longitude.
        """
        env = self._env(env)
        model = mapped_model(self._model, is_home=self._is_home(env), records=True)
        layer: xr.DataArray = predict(env, model)
        if not model.training.family.is_count:
            layer = binary(layer, model.threshold)
        if not whole and (area := model.study_area.on(env)) is not None:
            layer = layer.where(as_mask(area, layer))
        has_km = Grid.of(layer).crs is not None
        sums = {"amount": lazy_totals(layer)} | (
            {"centre": lazy_centre_sums(layer)} if has_km else {}
        )
        sums = computed(sums)
        centre = centre_of_sums(sums["centre"]) if has_km else None
        return draw_series(sums["amount"][0], centre, amount_label(model, has_km=has_km), figure)

    def _is_home(self, env: xr.Dataset) -> bool:
        """Only a spatial model needs to know."""
        return self._model.place is None or is_home(self._model, env)
