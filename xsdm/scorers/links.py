"""Link functions: from a raw score to 0-1, or to an abundance."""

import math
from dataclasses import dataclass

import numpy as np

from xsdm.arrays import Array
from xsdm.scorers.base import Scorer
from xsdm.scorers.buffers import new_tile
from xsdm.scorers.jit import inline, kernel
from xsdm.scorers.lanes import (
    CELLS,
    Lanes,
    absolute,
    load,
    low_bits_as_exponent,
    multiply_add,
    splat,
    square_root,
    store,
    where,
)

_LOG2_E, _LN_2 = math.log2(math.e), math.log(2)
# Adding this rounds to an integer and leaves the biased exponent in the low bits.
_ROUNDER = 1.5 * 2**52 + 1023
_TAYLOR = tuple(1 / math.factorial(power) for power in range(9, -1, -1))
# Abramowitz & Stegun 26.2.17: the normal tail within 7.5e-8.
_TAIL_SCALE = 0.2316419
_TAIL = tuple(
    term / math.sqrt(2 * math.pi)
    for term in (1.330274429, -1.821255978, 1.781477937, -0.356563782, 0.319381530, 0.0)
)


@inline
def _polynomial(coefficients: tuple[float, ...], x: Lanes) -> Lanes:
    total = splat(coefficients[0], CELLS)
    for k in range(1, len(coefficients)):
        total = multiply_add(total, x, coefficients[k])
    return total


@inline
def exp(x: Lanes) -> Lanes:
    """Within 1e-11, relatively. The bounds keep later arithmetic clear of slow denormals."""
    x = where(x > -300.0, x, -300.0)
    x = where(x < 300.0, x, 300.0)
    rounded = multiply_add(x, _LOG2_E, _ROUNDER)
    rest = multiply_add(rounded - _ROUNDER, -_LN_2, x)
    return _polynomial(_TAYLOR, rest) * low_bits_as_exponent(rounded)


@inline
def _upper_tail(size: Lanes) -> Lanes:
    t = 1.0 / multiply_add(size, _TAIL_SCALE, 1.0)
    return exp(size * size * -0.5) * _polynomial(_TAIL, t)


@kernel
def _exp(scores: Array, out: Array) -> None:
    for i in range(0, scores.size, CELLS):
        store(out, i, exp(load(scores, i, CELLS)))


@kernel
def _logistic(scores: Array, out: Array) -> None:
    for i in range(0, scores.size, CELLS):
        store(out, i, 1.0 / (1.0 + exp(0.0 - load(scores, i, CELLS))))


@kernel
def _probit(scores: Array, out: Array) -> None:
    for i in range(0, scores.size, CELLS):
        x = load(scores, i, CELLS)
        tail = _upper_tail(absolute(x))
        store(out, i, where(x > 0.0, 1.0 - tail, tail))


@kernel
def _cloglog(scores: Array, out: Array) -> None:
    for i in range(0, scores.size, CELLS):
        rate = exp(load(scores, i, CELLS))
        # The series keeps tiny scores in order, where 1 - exp(-rate) would round to zero.
        store(out, i, where(rate < 1e-5, rate * (1.0 - 0.5 * rate), 1.0 - exp(0.0 - rate)))


@kernel
def _chi_square_tail(scores: Array, freedom: int, out: Array) -> None:
    for i in range(0, scores.size, CELLS):
        x = 1.0 - load(scores, i, CELLS)
        x = where(x > 0.0, x, 0.0)
        term, total = exp(x * -0.5), splat(0.0, CELLS)
        if freedom % 2:
            root = square_root(x)
            total = 2.0 * _upper_tail(root)
            term = term * root * math.sqrt(2 / math.pi)
        for k in range(2 + freedom % 2, freedom + 1, 2):
            total = total + term
            term = term * x * (1.0 / k)
        store(out, i, where(x < 600.0, where(total < 1.0, total, 1.0), 0.0))


_LINKS = {
    "exp": _exp,
    "logistic": _logistic,
    "probit": _probit,
    "cloglog": _cloglog,
    "clip": lambda scores, out: np.clip(scores, 0.0, 1.0, out=out),
    "sqrt": np.sqrt,
    "log": lambda rates, out: np.log(np.maximum(rates, 1e-300), out=out),
    "odds_against": lambda odds, out: np.divide(1, 1 + odds, out=out),
}


@dataclass(frozen=True, eq=False)
class Link(Scorer):
    """One of the functions named in ``_LINKS``, applied to every value."""

    name: str

    def __call__(self, tile: Array) -> Array:
        out = new_tile(*tile.shape)
        _LINKS[self.name](tile, out)
        return out


@dataclass(frozen=True, eq=False)
class ChiSquareTail(Scorer):
    """From ``1 - D²`` to the chance that a χ² variable exceeds ``D²``."""

    freedom: int

    def __call__(self, tile: Array) -> Array:
        out = new_tile(*tile.shape)
        _chi_square_tail(tile, self.freedom, out)
        return out
