"""Giving the folds of time what they need of the sites."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from xsdm.common.messages import check_choice
from xsdm.evaluation.folds import Split
from xsdm.evaluation.time_folds import DatedPlaces, TimeSplitter
from xsdm.grid.points import Places, Points, as_table
from xsdm.prepare.matching import Match, record_times
from xsdm.sites.pool import Pool
from xsdm.sites.table import NONE, Sites, Source


def with_times(pool: Pool, tables: Sequence[Points], cv: object, match: Match) -> Pool:
    """With the dates that the tables state, if the folds need them and no axis of time gave any."""
    if not isinstance(cv, TimeSplitter) or not np.isnan(pool.sites.when).all():
        return pool
    name: Hashable = (match or {}).get("time") if cv.date_column is None else cv.date_column
    if name is not None:
        check_choice("column", name, getattr(tables[0], "columns", ()))
    frames = [as_table(points) for points in tables]
    when = [record_times(frame, name if name in frame else None) for frame in frames]
    return replace(pool, sites=pool.sites.assign(when=np.concatenate(when)))


def time_splits(cv: TimeSplitter, sites: Sites) -> list[Split]:
    """Sites that are not scored, such as records beside a survey, go by their own dates too."""
    if (sites.group != NONE).any():
        raise ValueError(f"{type(cv).__name__} would split the groups. Leave out groups=.")
    if lacking := int((np.isnan(sites.when) & (sites.source != Source.BACKGROUND)).sum()):
        raise ValueError(
            f"Folds of time need a date for every record and surveyed site, but {lacking:,} have "
            f"none. Drop those, or name the column with {type(cv).__name__}(date_column=...)."
        )
    unknown = np.full(len(sites), np.nan)
    places = sites.places or Places(unknown, unknown, None)
    dated = DatedPlaces(places.x, places.y, places.crs, sites.when)
    is_tested = sites.is_tested
    splits = cv.split(sites.X[:, sites.numeric], sites.y & is_tested, dated)
    return [(learn, test[is_tested[test]]) for learn, test in splits if is_tested[test].any()]
