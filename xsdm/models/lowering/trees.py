"""From the trees of LightGBM, scikit-learn, stochtree and xsdm itself to one ``Forest``."""

import json
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from xsdm.arrays import Array
from xsdm.models.solvers.forest import Trees
from xsdm.scorers.forest import MAX_LEAVES, Forest

_LIGHTGBM_ZERO = float(np.float32(1e-35))


class CannotLowerError(TypeError):
    """The estimator has no form as plain arrays."""


def _starts(sizes: Array) -> Array:
    return np.cumsum(sizes) - sizes


def _check_size(leaf_counts: Array | list[int]) -> None:
    if max(leaf_counts) > MAX_LEAVES:
        raise CannotLowerError(f"A tree has more than {MAX_LEAVES:,} leaves.")


def lightgbm_forest(model_text: str, scale: float = 1.0) -> Forest:
    """Read ``Booster.model_to_string()``, which is several times quicker than its JSON dump."""
    text = model_text.partition("end of trees")[0]

    def lines(key: str) -> list[str]:
        return re.findall(rf"\n{key}=(.*)", text)

    def column(key: str, dtype: DTypeLike) -> Array:
        return np.array(" ".join(lines(key)).split(), dtype)

    leaves = column("num_leaves", int)
    decision = column("decision_type", int)
    if column("is_linear", int).any() or ((decision >> 2 & 3) == 1).any():
        raise CannotLowerError("Linear trees and zero_as_missing have no kernel.")
    _check_size(leaves)
    # All the splits come first, then all the leaves; LightGBM writes leaf k as ~k.
    first_split = _starts(leaves - 1)
    first_leaf = len(decision) + _starts(leaves)
    tree = np.repeat(np.arange(len(leaves)), leaves - 1)

    def with_leaves(of_splits: Array) -> Array:
        return np.append(of_splits, np.full(leaves.sum(), -1)).astype(np.int32)

    def children(key: str) -> Array:
        child = column(key, int)
        return with_leaves(
            np.where(child < 0, first_leaf[tree] + ~child, first_split[tree] + child)
        )

    threshold = column("threshold", float)
    is_category = decision & 1 == 1
    sets = np.where(is_category, _starts(column("num_cat", int))[tree] + threshold, -1)
    # LightGBM reads any value within 1e-35 of zero as zero.
    zero_side = np.where(threshold < 0, np.nextafter(-_LIGHTGBM_ZERO, -1), _LIGHTGBM_ZERO)
    threshold = np.where(np.abs(threshold) <= _LIGHTGBM_ZERO, zero_side, threshold)
    return Forest(
        roots=np.where(leaves > 1, first_split, first_leaf),
        left=children("left_child"),
        right=children("right_child"),
        input=with_leaves(column("split_feature", int)),
        value=np.append(threshold, scale * column("leaf_value", float)),
        category_set=with_leaves(sets),
        set_members=_bit_sets(lines("cat_boundaries"), column("cat_threshold", "<u4")),
    ).rounded()


def _bit_sets(boundary_lines: list[str], words: Array) -> Array:
    sizes = np.concatenate([[], *(np.diff(np.array(b.split(), int)) for b in boundary_lines)])
    sizes = sizes.astype(int)
    word, bit = np.divmod(np.flatnonzero(np.unpackbits(words.view("u1"), bitorder="little")), 32)
    owner = np.repeat(np.arange(len(sizes)), sizes)[word]
    return np.column_stack([owner, 32 * (word - _starts(sizes)[owner]) + bit])


def _before_float32_rounding(threshold: Array) -> Array:
    """The largest doubles that, rounded to float32 as scikit-learn does, still go left."""
    below = threshold.astype(np.float32)
    below = np.where(below > threshold, np.nextafter(below, np.float32(-np.inf)), below)
    middle = (below.astype(float) + np.nextafter(below, np.float32(np.inf))) / 2
    return np.where(middle.astype(np.float32) > below, np.nextafter(middle, -np.inf), middle)


def _joined(sizes: list[int], **columns: Array) -> dict[str, Any]:
    """Renumber the nodes of trees that lie end to end."""
    roots = _starts(np.array(sizes))
    shift = np.repeat(roots, sizes)
    for side in "left", "right":
        columns[side] = np.where(columns[side] < 0, -1, columns[side] + shift).astype(np.int32)
    return {**columns, "input": columns["input"].astype(np.int32), "roots": roots}


def sklearn_forest(trees: Sequence[Any], scale: float, offset: float = 0.0) -> Forest:
    """Sum the leaves' last column: the share of class 1, or a regression tree's value."""
    _check_size([tree.n_leaves for tree in trees])

    def column(name: str) -> Array:
        return np.concatenate([getattr(tree, name) for tree in trees])

    left = column("children_left")
    leaf_values = scale * column("value")[:, 0, -1]
    columns = _joined(
        [tree.node_count for tree in trees],
        left=left,
        right=column("children_right"),
        input=column("feature"),
        value=np.where(left < 0, leaf_values, _before_float32_rounding(column("threshold"))),
    )
    return Forest(**columns, offset=offset).rounded()


def grown_forest(trees: Trees) -> Forest:
    """The mean of xsdm's own trees, which were grown on float32."""
    is_leaf = trees.left < 0
    columns = _joined(
        trees.sizes.tolist(),
        left=trees.left,
        right=np.where(is_leaf, -1, trees.left + 1),
        input=trees.input,
        value=np.where(
            is_leaf, trees.value / len(trees.sizes), _before_float32_rounding(trees.value)
        ),
    )
    return Forest(**columns).rounded()


def stochtree_forest(container_json: str, draws: int, offset: float) -> Forest:
    """One output for each posterior draw. All splits are numeric."""

    def lists(name: str) -> list[str]:
        # Parsing the rest of this JSON would take longer than the sampler ran.
        return re.findall(rf'"{name}":\s*\[([^\]]*)', container_json)

    def column(name: str) -> Array:
        return np.array(json.loads(f"[{','.join(lists(name))}]"))

    left = column("left")
    columns = _joined(
        [nodes.count(",") + 1 for nodes in lists("left")],
        left=left,
        right=column("right"),
        input=column("split_index"),
        value=np.where(left < 0, column("leaf_value"), column("threshold")),
    )
    return Forest(**columns, offset=offset, outputs=draws)
