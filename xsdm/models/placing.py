"""Spatial models on tables: the positions of rows, and the region that a model speaks of."""

from collections.abc import Sequence

import numpy as np

from xsdm.arrays import Array
from xsdm.common.messages import refusal
from xsdm.grid.blockwise import score_columns
from xsdm.grid.points import Places
from xsdm.scorers.base import Scorer
from xsdm.scorers.compose import Spread
from xsdm.scorers.place import Place, Placed

_MARGIN = 1.25  # Of the reach: sites seldom lie on the very edge of their region.


def not_transferable(cause: str) -> Exception:
    return refusal(
        f"A spatial model knows where the species is now, in the region of its fit, but {cause}.",
        python="For other times and regions use model.potential, the same model without place.",
        command_line="For other times and regions, fit without --spatial.",
    )


def check_region(place: Place, positions: Array, what: str, slack: float = 0.0) -> None:
    """Refuse positions of which none comes within ``slack`` of the training sites' region."""
    distances = np.linalg.norm(positions - place.centre, axis=-1)
    distances = distances[np.isfinite(distances)]
    if len(distances) and distances.min() > _MARGIN * place.reach + slack:
        raise not_transferable(f"{what} lies outside that region, or is in another CRS")


def positions_of(place: Place, places: Places | None) -> Array:
    """A row per site, in the space that the model measures distances in."""
    if places is None:
        raise ValueError(
            "A spatial model needs to know where each row lies. Give the table a geometry, or "
            "columns such as lon and lat; or use model.potential, the same model without place."
        )
    return places.to(place.crs).in_space()


def predict_placed(
    scorer: Scorer,
    place: Place,
    columns: Sequence[Array],
    places: Places | None,
    *,
    spread: bool = False,
) -> Array:
    """Predictions, or their ``spread``, as float32; NaN where a predictor or place is missing."""
    positions = positions_of(place, places)
    check_region(place, positions, "every row of the table")
    placed = Placed(scorer, place)
    return score_columns(Spread(placed) if spread else placed, [*columns, *positions.T], np.float32)
