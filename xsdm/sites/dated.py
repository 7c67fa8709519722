"""Sites on layers that vary in time or depth: their steps, and background that follows them."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.stats import ks_2samp

from xsdm.arrays import Array
from xsdm.common.messages import refusal, with_context
from xsdm.common.seeds import derive
from xsdm.grid.lottery import Cells
from xsdm.grid.points import Points, as_table
from xsdm.grid.stack import Stack
from xsdm.grid.step_lottery import Order, draw_at_steps, share_out, step_ranks
from xsdm.grid.steps import Steps
from xsdm.prepare.matching import Match, Matched, has_columns, match_for, match_steps
from xsdm.sites.area import StudyArea, unless_spanning
from xsdm.sites.background import BACKGROUND_SIZE
from xsdm.sites.pool import Pool
from xsdm.sites.table import NONE, Source

_UNLIKE_SHARES = 0.25  # The largest gap between two cumulative distributions over the steps.
_FEWEST_STEPS = 8
_SPARSE_SHARE = 0.25


@dataclass(frozen=True)
class Timeline:
    """The steps of all the rows of a call."""

    matched: Matched
    varying: tuple[Hashable, ...]
    """The layers that are not static."""

    @classmethod
    def of(
        cls,
        stack: Stack,
        tables: Sequence[Points],
        match: Match,
        *,
        background: Points | str | None,
        seed: int,
    ) -> "Timeline":
        """The records come first. ``background`` that states no steps is dealt theirs."""
        first = match_steps(stack, tables[0], match)
        parts = [first]
        for table in tables[1:]:
            if table is background and stack.extra and not has_columns(stack, table, match):
                step = _dealt(first, len(as_table(table)), derive(seed, "steps"))
                parts.append(replace(first, step=step, faults={}))
                continue
            try:
                parts.append(match_steps(stack, table, match_for(table, match)))
            except ValueError as error:
                what = "background" if table is background else "absences or the survey"
                raise with_context(f"Cannot match the {what}.", error) from error
        reasons = dict.fromkeys(reason for part in parts for reason in part.faults)
        faults = {
            reason: np.concatenate(
                [part.faults.get(reason, np.zeros(len(part.step), bool)) for part in parts]
            )
            for reason in reasons
        }
        step = np.concatenate([part.step for part in parts])
        pairs = zip(stack.names, stack.variables, strict=True)
        varying = tuple(name for name, variable in pairs if variable.ndim > 2)
        return cls(replace(first, step=step, faults=faults), varying)

    @property
    def axes(self) -> tuple[Steps, ...]:
        return self.matched.axes

    def columns(self, step: Array | None) -> dict[str, Array]:
        """What ``Sites`` keep of these steps."""
        if step is None or not self.axes:
            return {}
        positions = np.unravel_index(np.maximum(step, 0), [len(axis) for axis in self.axes])
        pairs = [pair for pair in zip(self.axes, positions, strict=True) if pair[0].is_time]
        if not pairs:
            return {"step": step}
        axis, position = min(pairs, key=lambda pair: pair[0].length)
        when = axis.middle[position] + axis.origin
        return {"step": step, "when": np.where(step == NONE, np.nan, when)}

    def applied_to(self, pool: Pool) -> Pool:
        """With each row's step, and without the rows that have none."""
        if not self.axes:
            return pool
        sites = pool.sites.assign(**self.columns(self.matched.step))
        pool = replace(pool, sites=replace(sites, axes=self.axes), about=self._about()).leaving_out(
            self.matched.faults
        )
        return replace(pool, notes=(*pool.notes, *self._notes(pool)))

    def _about(self) -> dict[str, object]:
        steps = {
            str(axis.dim): {"size": len(axis), "span": str(axis), "rule": axis.rule, "column": name}
            for axis, name in zip(self.axes, self.matched.columns, strict=True)
        }
        return {"steps": steps, "varying": list(map(str, self.varying))}

    def _notes(self, pool: Pool) -> list[str]:
        sites = pool.sites[pool.usable]
        ranks = step_ranks(self.axes, sites.step)
        presences = ranks[sites.source == Source.RECORD]
        background = ranks[sites.source == Source.BACKGROUND]
        if not (len(presences) and len(background)):
            return []
        test = ks_2samp(presences, background, method="asymp")
        if test.statistic < _UNLIKE_SHARES or test.pvalue > 0.001:
            return []
        return [
            "The background is spread over the steps unlike the records, so when people looked may "
            "pass for a preference. Draw it with sample_background(..., records=...)."
        ]

    def refuse_sparse_layers(self, values: Mapping[Hashable, Array]) -> None:
        """``xarray.merge`` leaves a yearly layer empty on all the days of a daily one but one."""
        if len(self.varying) < 2:
            return
        table = pd.DataFrame({name: values[name] for name in self.varying})
        has_value = table.notna().groupby(self.matched.step).any()
        has_value = has_value[has_value.any(axis=1)]
        for name, found in has_value.items():
            if len(found) >= _FEWEST_STEPS and found.mean() < _SPARSE_SHARE:
                raise refusal(
                    f"Layer {name!r} has values at only {found.sum():,} of the {len(found):,} "
                    "steps at which other layers have records.",
                    python="If it was merged with layers of shorter steps, combine them with "
                    "xsdm.open_predictors([...]) instead. Otherwise leave it out, or keep the "
                    "records that env.sdm.clean keeps.",
                    command_line="Leave it out, or give only the records of its own period.",
                )

    def draw(
        self,
        pool: Pool,
        layers: Stack,
        areas: Mapping[Hashable, StudyArea],
        values: Mapping[Hashable, Array],
        seed: int,
        *,
        has_mask: bool,
        has_bias: bool,
    ) -> tuple[dict[Hashable, StudyArea], dict[Hashable, Cells]]:
        """Each species' area, and background whose steps are those of its presences in the fit.

        ``layers`` end with any mask and bias. ``values`` are theirs at the rows, but for the bias.
        """
        is_lost = pd.DataFrame(values).isna().any(axis=1).to_numpy()
        if has_mask:
            is_lost = is_lost | (values[layers.names[-1 - has_bias]] == 0)
        pool = pool.leaving_out({"unusable": is_lost})
        orders = {}
        for name in pool.chosen:
            quotas = self._quotas(pool, name, seed)
            orders[name, "whole"] = Order(seed, quotas)
            if (buffer := areas[name].buffer) is not None:
                orders[name, "near"] = Order(seed, quotas, buffer)
        found = draw_at_steps(
            layers, self.axes, list(orders.values()), has_mask=has_mask, has_bias=has_bias
        )
        drawn = dict(zip(orders, found, strict=True))
        settled = dict(areas)
        draws = {}
        for name in pool.chosen:
            whole = drawn[name, "whole"]
            settled[name] = unless_spanning(areas[name], layers.grid, whole)
            draws[name] = whole if settled[name].buffer is None else drawn[name, "near"]
        return settled, draws

    def _quotas(self, pool: Pool, name: Hashable, seed: int) -> dict[int, int]:
        own = pool.usable_records(name)
        if not len(own):  # Its fit will say why.
            return {int(self.matched.step.max()): 1}
        if pool.thin:
            own = own[~pd.MultiIndex.from_arrays([own.cell, own.step]).duplicated()]
        return share_out(BACKGROUND_SIZE, self.axes, own.step, own.weight, derive(seed, "shares"))


def _dealt(records: Matched, size: int, seed: int) -> Array:
    quotas = share_out(size, records.axes, records.step[records.step >= 0], None, seed)
    return np.random.default_rng(seed).permutation(np.repeat([*quotas], [*quotas.values()]))
