"""The study area: where background comes from, and so what a model's scores speak of."""

from dataclasses import dataclass, field

import numpy as np
import xarray as xr
from scipy.spatial import KDTree

from xsdm.arrays import Array
from xsdm.grid.geodesy import chord, size_range
from xsdm.grid.grid import Grid
from xsdm.grid.lottery import Cells
from xsdm.grid.points import Places
from xsdm.prepare.masks import Buffer, within_buffer

# docs/benchmarks/study_area.md has the measurements behind these.
_NEIGHBOURS = 0.2  # The spread is how far a typical record must look to find this share of them.
_RADIUS_PER_SPREAD = 1.7  # For 100 records. More of them mark the edge of a range better.
_FEWEST_CELLS = 8  # Along the radius, which leaves some 200 for background around a lone patch.
SPANNING_SHARE = 0.5
"""Records whose buffer holds this share of the valid cells span the grid."""

_STEPS_PER_RADIUS = 4
_MOST_RECORDS = 500


@dataclass(frozen=True, eq=False)
class StudyArea:
    """Where a model's background or absences came from.

    Attributes
    ----------
    description
        In words.
    radius_km
        For an area that was derived from the records, how far it reaches from them.
    centres
        The points that it reaches from, in Earth-centred km. They are the records, rounded to a
        quarter of the radius.
    mask
        The user's own mask, if there was one. It is not saved.
    """

    description: str
    radius_km: float | None = None
    centres: Array | None = field(default=None, repr=False)
    mask: xr.DataArray | None = field(default=None, repr=False)

    def __str__(self) -> str:
        return self.description

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"mask": None}

    @property
    def buffer(self) -> Buffer | None:
        """For a derived area, the test of which cells lie in it."""
        if self.centres is None or self.radius_km is None:
            return None
        return Buffer(self.centres, chord(self.radius_km))

    def on(self, env: xr.Dataset) -> xr.DataArray | None:
        """Give the area as a mask.

        Parameters
        ----------
        env
            The predictors, for their grid and their valid cells.

        Returns
        -------
        DataArray or None
            True within the area; lazy if ``env`` is. None if the area is the whole grid, or if it
            is the user's mask and that is of another grid or was not saved.
        """
        grid = Grid.of(env)
        if self.buffer is not None and grid.crs is not None:
            return within_buffer(env, self.buffer)
        if self.mask is not None and grid.matches(Grid.of(self.mask)):
            return self.mask
        return None


WHOLE_GRID = StudyArea("the whole grid")
AS_GIVEN = StudyArea("that of the sites given")


def unless_spanning(area: StudyArea, grid: Grid, drawn: Cells) -> StudyArea:
    """The whole grid, if a buffer holds most of the cells that were drawn from all of it."""
    if area.buffer and area.buffer.holds(grid, drawn.rows, drawn.columns).mean() >= SPANNING_SHARE:
        return WHOLE_GRID
    return area


def area_of_mask(mask: xr.DataArray) -> StudyArea:
    origin = f", made with {mask.attrs['made_with']}" if "made_with" in mask.attrs else ""
    return StudyArea(f"the mask given{origin}", mask=mask)


def area_around(records: Places, cells: Array, grid: Grid) -> StudyArea:
    """A buffer that grows with the spread of the records, within a patch if they lie in several.

    ``cells`` numbers each record's cell, so that repeated visits do not shrink the spread.
    """
    if grid.crs is None or not len(records):
        return WHOLE_GRID
    space = records[np.unique(cells, return_index=True)[1]].in_space()
    factor = max(_RADIUS_PER_SPREAD * (100 / len(space)) ** 0.25, 1.0)
    radius = max(factor * _spread(space), _FEWEST_CELLS * size_range(grid)[1].max())
    radius = float(f"{radius:.2g}")
    step = radius / _STEPS_PER_RADIUS
    centres = np.unique(np.round(space / step), axis=0) * step
    return StudyArea(f"within about {radius:,g} km of the records", radius, centres)


def _spread(space: Array) -> float:
    # Sorted by place, so that the sample does not depend on the order of rows or of axes.
    sample = space[np.lexsort(space.round(3).T)][:: len(space) // _MOST_RECORDS + 1]
    neighbour = min(max(round(_NEIGHBOURS * len(sample)), 5), len(sample) - 1)
    distances, _ = KDTree(sample).query(sample, [neighbour + 1])
    return float(np.median(distances))
