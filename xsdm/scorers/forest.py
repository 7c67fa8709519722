"""Sums of decision trees: the stored form, and its translation for the kernel."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from xsdm.arrays import Array
from xsdm.scorers.base import Scorer, check_rows
from xsdm.scorers.buffers import new_tile
from xsdm.scorers.forest_kernel import (
    CUTS_PER_ROW,
    GROUP,
    LEAVES_IN_REGISTERS,
    PAGE,
    WORTH_SKIPPING,
    ByteRows,
    Program,
    sum_trees,
)
from xsdm.scorers.forest_patches import Room, Walk, is_smooth, sum_patches
from xsdm.scorers.forest_sums import Ordered
from xsdm.scorers.jit import checked_kernel
from xsdm.scorers.lanes import REGISTER_BYTES
from xsdm.scorers.patches import none_done
from xsdm.scorers.ranks import rank_tables

MAX_LEAVES = 2**16
_MOST_QUANTA = 2**31 - 2**21  # An int32, with room for what rounding adds.
_MOST_ROUNDING = 1e-6  # Of a quantum times √trees, which is 3.5 times a sum's usual error.
_SKIPS_ON_ROUGH_GROUND = 100  # Splits. In a smaller tree, some cell takes nearly every branch.
_LEAST_BUDGET = 900  # Smaller forests cost less than setting up the kernel for patches.


@checked_kernel
def _walk(left: Array, right: Array, roots: Array) -> tuple[Array, Array, Array, Array]:
    """List splits in pre-order and leaves from left to right, tree after tree.

    A split's row holds its node, the first leaf below it, the first leaf of its right branch,
    and the end of its leaves; leaves count from 0 in each tree.
    """
    splits, leaves = np.empty((len(left), 4), np.intp), np.empty(len(left), np.intp)
    split_starts = np.zeros(len(roots) + 1, np.intp)
    leaf_starts = np.zeros(len(roots) + 1, np.intp)
    path = np.empty(len(left), np.intp)
    n_splits = n_leaves = 0
    for tree in range(len(roots)):
        node, depth = roots[tree], 0
        while True:
            while left[node] >= 0:
                splits[n_splits, 0], splits[n_splits, 1] = node, n_leaves - leaf_starts[tree]
                splits[n_splits, 2] = 0
                path[depth] = n_splits
                depth, n_splits, node = depth + 1, n_splits + 1, left[node]
            leaves[n_leaves] = node
            n_leaves += 1
            while depth and splits[path[depth - 1], 2]:
                depth -= 1
                splits[path[depth], 3] = n_leaves - leaf_starts[tree]
            if depth == 0:
                break
            splits[path[depth - 1], 2] = n_leaves - leaf_starts[tree]
            node = right[splits[path[depth - 1], 0]]
        split_starts[tree + 1], leaf_starts[tree + 1] = n_splits, n_leaves
    return splits[:n_splits], leaves[:n_leaves], split_starts, leaf_starts


def _quantum(leaf_values: Array, leaf_starts: Array, offset: float, most: int) -> float:
    """The least power of two, of which no sum is more than ``most``; 0 if there is none."""
    largest = np.maximum.reduceat(np.abs(leaf_values), leaf_starts[:-1])
    reach = float(largest.sum()) + abs(offset)
    return 2.0 ** math.frexp(reach / most)[1] if 1e-30 < reach < 1e30 else 0.0


@dataclass(frozen=True, eq=False)
class Forest(Scorer):
    """Trees as arrays over all their nodes. A node whose ``left`` is negative is a leaf.

    A split sends a cell left if its input is at most ``value`` or, where ``category_set`` is not
    negative, if the input's integer part is in that set. ``set_members`` lists (set, category)
    pairs. The trees form ``outputs`` equal runs, each summed to one output.
    """

    roots: Array
    left: Array
    right: Array
    input: Array
    value: Array
    offset: float = 0.0
    outputs: int = 1
    category_set: Array | None = None
    set_members: Array = field(default_factory=lambda: np.empty((0, 2), np.int64))

    def rounded(self) -> "Forest":
        """With leaves that are whole numbers of one quantum, if that moves no sum to speak of.

        Their sum is then exact: quicker, since any order will do, and the same on every processor.
        """
        _, leaves, _, leaf_starts = self._listed()
        quantum = _quantum(self.value[leaves], leaf_starts, self.offset, _MOST_QUANTA)
        if self.outputs != 1 or not 0 < quantum * math.sqrt(len(self.roots)) <= _MOST_ROUNDING:
            return self
        value = self.value.astype(np.float64)
        value[leaves] = np.rint(value[leaves] / quantum) * quantum
        return replace(self, value=value, offset=round(self.offset / quantum) * quantum)

    def _listed(self) -> tuple[Array, Array, Array, Array]:
        return _walk(*(np.array(part, np.intp) for part in (self.left, self.right, self.roots)))

    def _leaf_values(self, leaves: Array, leaf_starts: Array) -> tuple[Array, float]:
        """As int32, with their quantum, if they were ``rounded``; otherwise as float32, with 0."""
        values = np.append(self.value[leaves], np.zeros(PAGE))
        if quantum := _quantum(values, leaf_starts, self.offset, 2**31 - 1):
            quanta = np.append(values, self.offset) / quantum
            if (quanta == np.rint(quanta)).all():
                return quanta[:-1].astype(np.int32), quantum
        return values.astype(np.float32), 0.0

    @cached_property
    def _compiled(self) -> tuple[int, ByteRows, Program, Walk | None]:
        splits, leaves, split_starts, leaf_starts = self._listed()
        nodes, first, middle, end = splits.T
        most_leaves = np.diff(leaf_starts).max()
        if most_leaves > MAX_LEAVES or self.outputs < 1 or len(self.roots) % self.outputs:
            raise ValueError("The trees are too large, or do not form equal runs.")
        rows, row, cut = self._byte_rows(nodes)
        needed = int(rows.inputs.max(initial=-1)) + 1
        leaf_number = np.uint8 if most_leaves <= 256 else np.uint16
        fill = 0x01010101 if leaf_number == np.uint8 else 0x00010001
        words = row * GROUP, cut % 256 * 0x01010101, first * fill, middle * fill, end - first - 1
        values, quantum = self._leaf_values(leaves, leaf_starts)
        unit = quantum or 1.0
        in_registers = bool(most_leaves <= LEAVES_IN_REGISTERS)
        program = Program(
            splits=np.column_stack(words).astype(np.uint32),
            leaf_numbers=np.empty(0, leaf_number),
            split_starts=split_starts.astype(np.uintp),
            leaf_starts=leaf_starts,
            leaf_values=values,
            unit=unit,
            leaf_doubles=np.empty(0) if in_registers else values.astype(np.float64) * unit,
            in_registers=in_registers,
        )
        is_finite = np.isfinite(self.value[nodes]).all() and np.isfinite(values).all()
        if rows.planes.any() or not (is_finite and self._is_worth_patches):
            return needed, rows, program, None
        cuts = row * CUTS_PER_ROW + cut + 128
        return needed, rows, program, self._in_pre_order(splits, cuts, program, needed, quantum)

    def _in_pre_order(
        self, splits: Array, cuts: Array, program: Program, inputs: int, quantum: float
    ) -> Walk:
        nodes, first, middle, _ = splits.T
        split_starts = program.split_starts.astype(np.intp)
        leaf_starts = program.leaf_starts
        leaves = int(leaf_starts[-1])
        earlier_leaves = np.repeat(leaf_starts[:-1], np.diff(split_starts)) + first
        at = np.arange(len(nodes)) + earlier_leaves
        is_leaf = np.ones(len(nodes) + leaves, bool)
        is_leaf[at] = False
        trees = np.repeat(np.arange(len(self.roots)), np.diff(leaf_starts))
        links = np.empty((len(is_leaf), 2), np.uint64)
        links[at, 1] = 2 * (middle - first) << 32 | self.input[nodes].astype(np.intp)
        links[is_leaf, 1] = trees << 32 | inputs
        values = links.view(np.float64)
        values[at, 0] = self.value[nodes]
        values[is_leaf, 0] = program.leaf_values[:leaves]
        is_used = np.bincount(cuts) > 0
        numbers = np.zeros(len(is_leaf), np.int32)
        numbers[at] = np.cumsum(is_used)[cuts] - 1
        return Walk(
            roots=(split_starts + leaf_starts)[:-1].astype(np.uintp),
            nodes=links,
            values=values,
            cuts=numbers,
            cut_count=int(is_used.sum()),
            inputs=inputs,
            budget=self._budget,
            most_below=int(0.3 * len(is_leaf)),
            quantum=quantum,
        )

    @cached_property
    def _budget(self) -> int:
        """What ``sum_trees`` costs a patch, less what ``sum_patches`` costs at the least."""
        ranking = 35 * len(np.unique(self.input[self.left >= 0]))
        return ranking + 10 * len(self.left) // REGISTER_BYTES - len(self.roots)

    @property
    def _is_worth_patches(self) -> bool:
        return self.outputs == 1 and self._budget >= max(len(self.roots), _LEAST_BUDGET)

    @property
    def gains_from_neighbours(self) -> bool:
        return self._is_worth_patches or len(self.left) > 4 * WORTH_SKIPPING * len(self.roots)

    def _byte_rows(self, nodes: Array) -> tuple[ByteRows, Array, Array]:
        """Express every split as "is this byte above that cut?"."""
        inputs = self.input[nodes].astype(np.uint32).astype(np.intp)
        sets = np.full(len(nodes), -1) if self.category_set is None else self.category_set[nodes]
        row, cut = np.zeros((2, len(nodes)), np.intp)
        columns = []
        edge_lists = []
        masks = [np.empty(0, np.uint8)]
        row_starts = [0]
        keys = 2 * inputs + (sets >= 0)
        for key in np.unique(keys):
            own = np.flatnonzero(keys == key)
            if key % 2:
                edges, mask, position = self._category_masks(sets[own])
                row[own] = row_starts[-1] + position
                n_rows = len(mask)
                columns.append((key // 2, mask.shape[1]))
                masks.append(mask.ravel())
            else:
                edges, rank = np.unique(self.value[nodes[own]], return_inverse=True)
                row[own] = row_starts[-1] + rank // CUTS_PER_ROW
                cut[own] = rank % CUTS_PER_ROW - 128
                n_rows = math.ceil(len(edges) / CUTS_PER_ROW)
                columns.append((key // 2, 0))
            edge_lists.append(edges)
            row_starts.append(row_starts[-1] + n_rows)
        used, planes = np.array(columns, np.intp).reshape(-1, 2).T.copy()
        tables = rank_tables(edge_lists)
        most = int(planes.max(initial=0))
        rows = ByteRows(used, tables, np.array(row_starts), planes, most, np.concatenate(masks))
        return rows, row, cut

    def _category_masks(self, sets: Array) -> tuple[Array, Array, Array]:
        """Edges around each category, a bit mask per distinct set, and each split's mask."""
        used, position = np.unique(sets, return_inverse=True)
        pairs = self.set_members[np.isin(self.set_members[:, 0], used)]
        levels, level = np.unique(pairs[:, 1], return_inverse=True)
        members = np.zeros((len(used), max(len(levels), 1)), bool)
        members[np.searchsorted(used, pairs[:, 0]), level] = True
        packed = np.packbits(members, axis=1, bitorder="little")
        masks, distinct = np.unique(packed, axis=0, return_inverse=True)
        edges = np.nextafter(np.column_stack([levels, levels + 1]).astype(float), -np.inf)
        edges[levels == 0, 0] = -1.0  # Truncation takes (-1, 1) to 0.
        return edges.ravel(), masks, distinct.ravel()[position]

    def __call__(self, tile: Array) -> Array:
        needed, rows, program, walk = self._compiled
        check_rows(tile, needed)
        out = new_tile(int(self.outputs), tile.shape[1])
        is_done = none_done(tile)
        if walk is not None and is_smooth(tile, walk):
            sizes = len(walk.roots), walk.most_visits, walk.most_sets
            ordered = None if walk.quantum else Ordered.of(*sizes, in_batches=program.in_registers)
            sum_patches(tile, walk, Room.of(walk), ordered, float(self.offset), out, is_done)
        if walk is None or not is_done.all():
            skips_from = WORTH_SKIPPING if walk is None else _SKIPS_ON_ROUGH_GROUND
            sum_trees(tile, rows, program, skips_from, float(self.offset), out, is_done)
        return out
