"""A sum of additive models as one: a broken line per input, and one list of products."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xsdm.arrays import Array
from xsdm.scorers.affine import Affine, Clamp, ClampedProducts, Products
from xsdm.scorers.base import Scorer
from xsdm.scorers.curves import Curve, Curves


class Additive(NamedTuple):
    """``offset + scale · Σ terms``, on chosen inputs that are held within bounds."""

    sources: Array
    low: Array
    high: Array
    terms: Sequence[Scorer]
    scale: float
    offset: float

    @classmethod
    def of(
        cls, before: Sequence[Scorer], terms: Sequence[Scorer], after: Sequence[Scorer]
    ) -> "Additive | None":
        """From the steps around a sum of terms; None unless they have this form."""
        match before:
            case [Affine() as pick] if _only_picks(pick):
                low = np.full(len(pick.offset), -np.inf)
                high = -low
            case [Affine() as pick, Clamp(low, high)] if _only_picks(pick):
                if low.shape != pick.offset.shape or not (low <= high).all():
                    return None
            case _:
                return None
        match after:
            case []:
                scale, offset = 1.0, 0.0
            case [Affine(weights, shift)] if weights.shape == (1, 1):
                scale, offset = weights.item(), shift.item()
            case _:
                return None
        if not all(map(_is_term, terms)):
            return None
        return cls(pick.weights.argmax(axis=1), low, high, terms, scale, offset)


def _only_picks(step: Affine) -> bool:
    is_one = step.weights == 1
    has_one_each = (is_one.sum(axis=1) == 1).all()
    return bool(has_one_each and (step.weights == is_one).all() and not step.offset.any())


def _is_term(term: Scorer) -> bool:
    match term:
        case Affine(weights):
            return len(weights) == 1
        case Curves(pieces=pieces, reduction="sum"):
            return bool(pieces.shape[1] <= 3)
    return isinstance(term, Products)


def merged(models: Sequence[Additive]) -> list[Scorer]:
    """At most two scorers whose sum is that of the models, but for rounding."""
    lines: defaultdict[int, list[tuple[Curve, Additive]]] = defaultdict(list)
    products = []
    offset = 0.0
    for model in models:
        offset += model.offset
        for term in model.terms:
            if isinstance(term, Products):
                products.append((term, model))
                continue
            if isinstance(term, Affine):
                offset += model.scale * term.offset.item()
            for curve in _as_curves(term):
                lines[model.sources[curve.input]].append((curve, model))
    curves = [_sum_of_lines(source, own) for source, own in lines.items()]
    if curves:
        curves[0].coefficients[:, 0] += offset
    else:
        curves = [Curve.steps(0, np.empty(0), np.array([offset]))]
    return [Curves.of(curves, "sum"), *([_all_products(products)] if products else [])]


def _as_curves(term: Scorer) -> list[Curve]:
    if isinstance(term, Curves):
        return term.curves
    assert isinstance(term, Affine)
    return [
        Curve(input, np.empty(0), np.zeros(1), np.array([[0.0, slope]]))
        for input, slope in enumerate(term.weights[0])
        if slope
    ]


def _sum_of_lines(source: int, lines: Sequence[tuple[Curve, Additive]]) -> Curve:
    """One broken line, with a break wherever any of the lines has one or meets its bound."""
    bounds = np.array([(model.low[line.input], model.high[line.input]) for line, model in lines])
    breaks = np.concatenate([bounds[np.isfinite(bounds)], *(line.breaks for line, _ in lines)])
    breaks = np.unique(breaks) if len(breaks) else np.zeros(1)
    origins = np.append(breaks[0], breaks)
    ends = np.append(breaks, np.inf)
    coefficients = np.zeros((len(ends), 2))
    for (line, model), (low, high) in zip(lines, bounds, strict=True):
        piece = line.breaks.searchsorted(np.minimum(np.maximum(ends, low), high))
        own = model.scale * line.coefficients[piece]
        coefficients[:, 0] += own[:, 0]
        if own.shape[1] > 1:
            held = np.minimum(np.maximum(origins, low), high)
            coefficients[:, 0] += (held - line.origins[piece]) * own[:, 1]
            coefficients[:, 1] += np.where((ends > low) & (ends <= high), own[:, 1], 0)
    return Curve(source, breaks, origins, coefficients)


def _all_products(products: Sequence[tuple[Products, Additive]]) -> Scorer:
    factors = np.concatenate(
        [
            np.column_stack([model.sources, model.low, model.high])[term.pairs.ravel()]
            for term, model in products
        ]
    )
    distinct, pairs = np.unique(factors, axis=0, return_inverse=True)
    joined = Products(
        pairs.reshape(-1, 2),
        np.concatenate([model.scale * term.weights for term, model in products]),
        np.concatenate([term.low for term, _ in products]),
        np.concatenate([term.high for term, _ in products]),
    )
    return ClampedProducts(distinct[:, 0].astype(np.intp), distinct[:, 1:], joined)
