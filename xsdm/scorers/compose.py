"""Scorers made of scorers."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from xsdm.arrays import Array
from xsdm.scorers.additive import Additive, merged
from xsdm.scorers.affine import Affine, Clamp
from xsdm.scorers.base import Scorer
from xsdm.scorers.buffers import new_tile
from xsdm.scorers.links import Link


@dataclass(frozen=True, eq=False)
class Chain(Scorer):
    """Each step scores the output of the one before."""

    steps: tuple[Scorer, ...]

    def __call__(self, tile: Array) -> Array:
        for step in self.steps:
            tile = step(tile)
        return tile

    @property
    def has_spread(self) -> bool:
        return self.steps[-1].has_spread

    def spread(self, tile: Array) -> Array:
        return self.steps[-1].spread(Chain(self.steps[:-1])(tile))

    def with_spread(self, tile: Array) -> tuple[Array, Array]:
        return self.steps[-1].with_spread(Chain(self.steps[:-1])(tile))


def chain(*steps: Scorer | None) -> Scorer:
    """Join the steps that are not None, folding neighbouring linear maps into one."""
    flat: list[Scorer] = []
    for step in filter(None, steps):
        for part in step.steps if isinstance(step, Chain) else (step,):
            if flat and isinstance(before := flat[-1], Affine) and isinstance(part, Affine):
                flat[-1] = before.then(part)
            else:
                flat.append(part)
    return flat[0] if len(flat) == 1 else Chain(tuple(flat))


@dataclass(frozen=True, eq=False)
class Stacked(Scorer, storable=False):
    """The outputs of all the parts, one below the other."""

    parts: tuple[Scorer, ...]

    def __call__(self, tile: Array) -> Array:
        return _stack([part(tile) for part in self.parts])


def _stack(tiles: Sequence[Array]) -> Array:
    return np.concatenate(tiles, out=new_tile(sum(map(len, tiles)), tiles[0].shape[1]))


@dataclass(frozen=True, eq=False)
class Total(Scorer):
    """The sum, or the product, of the parts."""

    parts: tuple[Scorer, ...]
    operation: str = "sum"

    @cached_property
    def _fewest_parts(self) -> Sequence[Scorer]:
        """With any additive models merged. Every call uses these, so that all round alike."""
        models = [_as_additive(part) for part in self.parts]
        additive = [model for model in models if model is not None]
        if self.operation != "sum" or len(additive) < 2:
            return self.parts
        others = [part for part, model in zip(self.parts, models, strict=True) if model is None]
        return [*merged(additive), *others]

    def __call__(self, tile: Array) -> Array:
        join = {"sum": np.add, "product": np.multiply}[self.operation]
        first, *rest = self._fewest_parts
        result = first(tile)
        for part in rest:
            result = join(result, part(tile), out=new_tile(*result.shape))
        return result


def _as_additive(scorer: Scorer) -> Additive | None:
    steps = scorer.steps if isinstance(scorer, Chain) else ()
    body = 2 if len(steps) > 1 and isinstance(steps[1], Clamp) else 1
    match steps[body:]:
        case [Total(terms, "sum"), *after]:
            return Additive.of(steps[:body], terms, after)
        case [term, *after]:
            return Additive.of(steps[:body], [term], after)
    return None


def total(parts: Iterable[Scorer], operation: str = "sum") -> Scorer:
    listed = tuple(parts)
    return listed[0] if len(listed) == 1 else Total(listed, operation)


@dataclass(frozen=True, eq=False)
class Combine(Scorer):
    """The weighted mean, or the median, of replicates or ensemble members."""

    members: tuple[Scorer, ...]
    weights: Array
    median: bool = False

    def _mean(self, rows: Iterable[Array]) -> Array:
        weighted = sum(weight * row for weight, row in zip(self.weights, rows, strict=True))
        return np.asarray(weighted) / sum(self.weights)

    def _centre(self, scores: Iterable[Array]) -> Array:
        if self.median:
            return np.median(_stack(list(scores)), axis=0, keepdims=True)
        return self._mean(scores)

    def __call__(self, tile: Array) -> Array:
        return self._centre(member(tile) for member in self.members)

    def spread(self, tile: Array) -> Array:
        return self.with_spread(tile)[1]

    def with_spread(self, tile: Array) -> tuple[Array, Array]:
        """The variance is that between the members, plus that within any that have a posterior."""
        pairs = [
            member.with_spread(tile) if member.has_spread else (member(tile), 0.0)
            for member in self.members
        ]
        scores = [score for score, _ in pairs]
        mean = self._mean(scores)
        variance = self._mean((score - mean) ** 2 + within**2 for score, within in pairs)
        return self._centre(scores) if self.median else mean, np.sqrt(variance)


@dataclass(frozen=True, eq=False)
class Draws(Scorer):
    """The posterior mean of the probabilities from a scorer with a latent output per draw."""

    latent: Scorer

    def _chances(self, tile: Array) -> Iterator[Array]:
        """Narrow slices keep a thousand draws in the cache."""
        for start in range(0, tile.shape[1], 256):
            yield Link("probit")(self.latent(tile[:, start : start + 256].copy()))

    def __call__(self, tile: Array) -> Array:
        return np.concatenate([part.mean(axis=0) for part in self._chances(tile)])[None]

    def spread(self, tile: Array) -> Array:
        return self.with_spread(tile)[1]

    def with_spread(self, tile: Array) -> tuple[Array, Array]:
        both = np.hstack([(part.mean(axis=0), part.std(axis=0)) for part in self._chances(tile)])
        return both[:1], both[1:]


@dataclass(frozen=True, eq=False)
class Spread(Scorer, storable=False):
    """Another scorer's standard deviation, as a score."""

    scorer: Scorer

    def __post_init__(self) -> None:
        if not self.scorer.has_spread:
            raise ValueError(
                "This model has no measure of uncertainty yet. Get one with model = "
                "model.bootstrap(100). Ensembles, models averaged over replicates, 'bart' and 'gp' "
                "have one of their own."
            )

    def __call__(self, tile: Array) -> Array:
        return self.scorer.spread(tile)


@dataclass(frozen=True, eq=False)
class WithSpread(Scorer, storable=False):
    """Another scorer's result, and below it its standard deviation."""

    scorer: Scorer

    def __call__(self, tile: Array) -> Array:
        return _stack(self.scorer.with_spread(tile))
