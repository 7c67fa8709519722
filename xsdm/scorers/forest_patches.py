"""The forest kernel for smooth rasters: a whole patch goes down each tree as one cell would.

The range of each input over the patch settles most splits, and many trees then give one leaf for
all its cells. A split that the range leaves open divides a *set* of cells, held as bits, in two.
A *visit* is a set at a node: the set's number in the upper half of a uint64, and the node's below.

The leaves are added in the order and the precision of ``forest_kernel``. A last bit can matter:
many cells share a forest's score, and a threshold or an ensemble's scale may break just there.
"""

import math
from typing import NamedTuple

import numpy as np

from xsdm.arrays import Array
from xsdm.scorers.buffers import new_tile
from xsdm.scorers.forest_kernel import BATCH
from xsdm.scorers.jit import inline, kernel
from xsdm.scorers.lanes import (
    CELLS,
    any_lane,
    convert,
    load,
    lowest_bit,
    multiply_add,
    splat,
    store,
    to_bits,
)
from xsdm.scorers.patches import PATCH, value_range

_WORDS = PATCH // CELLS  # Of 32 bits, in a set.
_HALF = np.uint64(32)
_LOW = np.uint64(2**32 - 1)
_DOUBLE_BITS = (np.arange(256)[:, None] >> np.arange(8) & 1).astype(np.float64)
_SINGLE_BITS = _DOUBLE_BITS.astype(np.float32)
_SINGLES = 2 * CELLS  # Summed at a time.
_STEPS = 2  # Down the trees, before the visits that have stopped are sorted out.
_GROUP = 32  # Patches that go down the trees together, as the bits of a word.
_LONGEST_PAUSE = 15  # In patches.
_NEW_SET = 6  # What dividing a set costs, in visits to open splits.


class Walk(NamedTuple):
    """The nodes in pre-order, so that a left child follows its parent."""

    roots: Array
    nodes: Array
    """Two uint64 each, so as to share a cache line. The second has the input in its lower half,
    and above it the way to the right child. A leaf has the input after the last, and its tree."""
    values: Array
    """The same memory as doubles, of which the first is the node's value."""
    cuts: Array
    """Splits on the same input at the same value share a number."""
    cut_count: int
    inputs: int
    budget: int
    """The visits to open splits that would cost as much as the other kernel."""
    most_below: int
    """Nodes in the left branches of the first open splits, beyond which a patch is too rough."""
    in_batches: bool
    """Whether the other kernel sums batches of trees in float32."""


class Room(NamedTuple):
    """The kernel's working memory."""

    boxes: Array
    """For each patch of a group, each input's range."""
    lows: Array
    highs: Array
    """The same as float32, with the patches along the last axis."""
    starts: Array
    """For each patch of the group and each tree: the leaf, or the first split that is open."""
    pending: Array
    """Right branches that some patches have yet to take."""
    visits: Array
    moves: Array
    """How far each visit went at its last step."""
    stops: Array
    """The visits that have reached open splits."""
    ends: Array
    """The visits that have reached leaves."""
    places: Array
    """Per tree: where its ends' values go in ``amounts``, and their sets in ``owners``."""
    batch_ends: Array
    amounts: Array
    owners: Array
    sets: Array
    set_bytes: Array
    """The same memory. Set 0 holds the whole patch."""
    spread_out: Array
    """Part of each set, as float32 zeros and ones."""
    batch_sums: Array
    above: Array
    """For each cut, the cells above it."""
    last_use: Array
    """For each cut: the patch, the set that it divided there, and that set's left part."""

    @classmethod
    def of(cls, walk: Walk) -> "Room":
        batches = math.ceil(len(walk.roots) / BATCH)
        most_visits = len(walk.roots) + walk.budget + 1
        visits, moves, stops, ends, owners = new_tile(5, most_visits).view(np.uint64)
        most_sets = 2 * (walk.budget // _NEW_SET) + 3
        sets = new_tile(1, most_sets * _WORDS // 2)[0]
        lows, highs = np.zeros((2, walk.inputs, _GROUP), np.float32)
        boxes = np.empty((_GROUP, walk.inputs + 1, 2))
        boxes[:, -1] = -np.inf, np.inf  # No value settles this, so a leaf stops a visit.
        last_use = new_tile(walk.cut_count, 3).view(np.int64)
        last_use.fill(-1)
        spread_out = new_tile(most_sets if walk.in_batches else 0, _SINGLES // 2)
        return cls(
            lows=lows,
            highs=highs,
            boxes=boxes,
            starts=new_tile(_GROUP // 2, len(walk.roots)).view(np.uint32).reshape(_GROUP, -1),
            pending=np.empty(_GROUP + 1, np.uint64),
            visits=visits,
            moves=moves,
            stops=stops,
            ends=ends,
            places=new_tile(1, len(walk.roots))[0].view(np.uint64),
            batch_ends=np.empty(batches, np.int64),
            amounts=new_tile(1, most_visits)[0].view(np.float32),
            owners=owners,
            sets=sets.view(np.uint32),
            set_bytes=sets.view(np.uint8),
            spread_out=spread_out.view(np.float32),
            batch_sums=new_tile(batches, _SINGLES // 2).view(np.float32),
            above=new_tile(1, walk.cut_count * _WORDS // 2)[0].view(np.uint32),
            last_use=last_use,
        )


@kernel
def is_smooth(tile: Array, walk: Walk) -> bool:
    """Whether a few of the patches settle enough roots for ``sum_patches`` to be worth a try."""
    box = np.zeros((walk.inputs + 1, 2))
    for start in range(0, tile.shape[1], _GROUP // 4 * PATCH):
        for row in range(walk.inputs):
            box[row, 0], box[row, 1] = value_range(tile, row, start)
        opened = 0
        for root in walk.roots:
            own, value = box[walk.nodes[root, 1] & _LOW], walk.values[root, 0]
            opened += (own[0] <= value) & (value < own[1])
        if 3 * opened < len(walk.roots):
            return True
    return False


@inline
def _find_starts(walk: Walk, patches: int, room: Room) -> None:
    """Take all the patches of a group down each tree, as far as their ranges settle it."""
    everyone, pending = (np.uint64(1) << np.uint64(patches)) - np.uint64(1), room.pending
    for tree in range(len(walk.roots)):
        node, here, waiting = walk.roots[tree], everyone, 0
        while True:
            row = np.intp(walk.nodes[node, 1] & _LOW)
            left = right = np.uint64(0)
            if row < walk.inputs:
                value = np.float32(walk.values[node, 0])  # Rounding can only leave a split open.
                right = here & to_bits(load(room.lows, row * _GROUP, _GROUP) > value)
                left = here & to_bits(load(room.highs, row * _GROUP, _GROUP) < value)
            staying = here - left - right
            while staying:
                room.starts[lowest_bit(staying), tree] = node
                staying &= staying - np.uint64(1)
            pending[waiting] = right << _HALF | node + (walk.nodes[node, 1] >> _HALF)
            waiting += int(right > 0)
            if left:
                node, here = node + np.uint64(1), left
            elif waiting:
                waiting -= 1
                node, here = pending[waiting] & _LOW, pending[waiting] >> _HALF
            else:
                break


@inline
def _descend(walk: Walk, box: Array, count: int, ended: int, room: Room) -> tuple[int, int]:
    """Take the visits down, to ``room.stops`` at open splits and to ``room.ends`` at leaves.

    All go a step at a time, without a branch for the processor to guess. Returns both counts.
    """
    visits, moves, stops = room.visits, room.moves, room.stops
    stopped = 0
    while count:
        for _ in range(_STEPS):
            for k in range(count):
                visit = visits[k]
                value, link = walk.values[visit & _LOW, 0], walk.nodes[visit & _LOW, 1]
                to_right = np.uint64(box[link & _LOW, 0] > value) * (link >> _HALF)
                moves[k] = to_right + np.uint64(box[link & _LOW, 1] <= value)
                visits[k] = visit + moves[k]
        going = 0
        for k in range(count):
            visit, has_moved = visits[k], moves[k] > 0
            is_leaf = np.intp(walk.nodes[visit & _LOW, 1] & _LOW) == walk.inputs
            visits[np.uintp(going)] = stops[np.uintp(stopped)] = room.ends[np.uintp(ended)] = visit
            ended += is_leaf
            going += has_moved > is_leaf
            stopped += 1 - (has_moved | is_leaf)
        count = going
    return stopped, ended


@inline
def _compare(tile: Array, row: int, start: int, value: float, sets: Array, at: int) -> None:
    width = tile.shape[1]
    for word in range(min(_WORDS, (width - start) // CELLS)):
        sets[at + word] = to_bits(load(tile, row * width + start + word * CELLS, CELLS) > value)


@inline
def _find_ends(
    tile: Array, start: int, walk: Walk, box: Array, starts: Array, room: Room
) -> tuple[int, int]:
    """Take a patch on from its open splits. Counts its sets and its ends; 0 if too costly."""
    visits, stops, sets, last_use = room.visits, room.stops, room.sets, room.last_use
    for word in range(_WORDS):
        sets[word] = 0xFFFFFFFF if start + word * CELLS < tile.shape[1] else 0
    opened, below = 0, np.intp(0)
    for tree in range(len(starts)):
        link = walk.nodes[starts[tree], 1]
        is_leaf = np.intp(link & _LOW) == walk.inputs
        room.places[tree], stops[np.uintp(opened)] = is_leaf, starts[tree]
        opened += 1 - is_leaf
        below += (1 - is_leaf) * np.intp(link >> _HALF)
    if below > walk.most_below:
        return 0, 0
    set_count, ended, credit = 1, 0, walk.budget
    while opened:
        credit -= opened
        if credit < opened:  # So many will lead to as many again.
            return 0, 0
        count = 0
        for k in range(opened):
            node, parent = stops[k] & _LOW, np.intp(stops[k] >> _HALF)
            cut, link = walk.cuts[node], walk.nodes[node, 1]
            if last_use[cut, 0] != start:
                last_use[cut, 0], last_use[cut, 1] = start, -1
                row = np.intp(link & _LOW)
                _compare(tile, row, start, walk.values[node, 0], room.above, cut * _WORDS)
            on_left, on_right = stops[k] + np.uint64(1), stops[k] + (link >> _HALF)
            if last_use[cut, 1] != parent:
                cells = load(sets, parent * _WORDS, _WORDS)
                right = cells & load(room.above, cut * _WORDS, _WORDS)
                has_right = any_lane(right > 0)
                if not (has_right and any_lane(cells - right > 0)):
                    visits[count] = on_right if has_right else on_left
                    count += 1
                    continue
                credit -= _NEW_SET
                if credit < 0:
                    return 0, 0
                store(sets, set_count * _WORDS, cells - right)
                store(sets, (set_count + 1) * _WORDS, right)
                last_use[cut, 1], last_use[cut, 2] = parent, set_count
                set_count += 2
            visits[count] = on_left & _LOW | np.uint64(last_use[cut, 2]) << _HALF
            visits[count + 1] = on_right & _LOW | np.uint64(last_use[cut, 2] + 1) << _HALF
            count += 2
        opened, ended = _descend(walk, box, count, ended, room)
    return set_count, ended


@inline
def _sort_ends(walk: Walk, starts: Array, ended: int, room: Room) -> np.intp:
    """List the leaves' values and sets in the order of the trees. Returns how many there are."""
    places, one = room.places, np.uint64(1)
    for k in range(ended):
        places[walk.nodes[room.ends[k] & _LOW, 1] >> _HALF] += one
    total = np.uint64(0)
    for tree in range(len(places)):
        room.amounts[total], room.owners[total] = walk.values[starts[tree], 0], 0
        total += places[tree]
        places[tree] = total
    for batch in range(len(room.batch_ends)):
        room.batch_ends[batch] = places[min((batch + 1) * BATCH, len(places)) - 1]
    for k in range(ended):
        node = room.ends[k] & _LOW
        tree = walk.nodes[node, 1] >> _HALF
        at = places[tree] = places[tree] - one
        room.amounts[at], room.owners[at] = walk.values[node, 0], room.ends[k] >> _HALF
    return np.intp(total)


# Both sums give every cell every end's value, times 1 or 0 as it is in the end's set or not.
@inline
def _sum_doubles(ended: np.intp, offset: float, room: Room, out: Array) -> None:
    bits = room.set_bytes
    for word in range(len(out) // CELLS):
        a = b = c = d = splat(offset, 8)
        for k in range(ended):
            at, amount = (np.intp(room.owners[k]) * _WORDS + word) * 4, room.amounts[k]
            a = multiply_add(load(_DOUBLE_BITS, 8 * bits[np.uintp(at)], 8), amount, a)
            b = multiply_add(load(_DOUBLE_BITS, 8 * bits[np.uintp(at + 1)], 8), amount, b)
            c = multiply_add(load(_DOUBLE_BITS, 8 * bits[np.uintp(at + 2)], 8), amount, c)
            d = multiply_add(load(_DOUBLE_BITS, 8 * bits[np.uintp(at + 3)], 8), amount, d)
        store(out, word * CELLS, a)
        store(out, word * CELLS + 8, b)
        store(out, word * CELLS + 16, c)
        store(out, word * CELLS + 24, d)


@inline
def _sum_batches(leaves: np.intp, set_count: int, offset: float, room: Room, out: Array) -> None:
    for cell in range(0, len(out), _SINGLES):
        for own in range(set_count):
            for byte in range(_SINGLES // 8):
                bits = room.set_bytes[np.uintp((own * PATCH + cell) // 8 + byte)]
                store(room.spread_out, own * _SINGLES + 8 * byte, load(_SINGLE_BITS, 8 * bits, 8))
        sums, batch = splat(np.float32(0), _SINGLES), 0
        end = room.batch_ends[0]
        for k in range(leaves):  # One loop: the compiler would unroll an inner one, to no good.
            if k == end:
                store(room.batch_sums, batch * _SINGLES, sums)
                sums, batch = splat(np.float32(0), _SINGLES), batch + 1
                end = room.batch_ends[np.uintp(batch)]
            is_in = load(room.spread_out, room.owners[k] * np.uint64(_SINGLES), _SINGLES)
            sums = multiply_add(is_in, room.amounts[k], sums)
        store(room.batch_sums, batch * _SINGLES, sums)
        for part in range(0, min(_SINGLES, len(out) - cell), CELLS):
            total = splat(offset, CELLS)
            for batch in range(len(room.batch_ends)):
                sums32 = load(room.batch_sums, batch * _SINGLES + part, CELLS)
                total = total + convert(sums32, np.float64)
            store(out, cell + part, total)


@kernel
def sum_patches(
    tile: Array, walk: Walk, room: Room, offset: float, out: Array, is_done: Array
) -> None:
    """Sum the trees for the patches where that is quick, and mark those as done."""
    pause = resume = 0
    for patch in range(len(is_done)):
        start, own = patch * PATCH, patch % _GROUP
        if own == 0:
            patches = min(_GROUP, len(is_done) - patch)
            for row in range(walk.inputs):
                for k in range(patches):
                    low, high = value_range(tile, row, start + k * PATCH)
                    room.boxes[k, row, 0] = room.lows[row, k] = low
                    room.boxes[k, row, 1] = room.highs[row, k] = high
            _find_starts(walk, patches, room)
        if patch < resume:
            continue
        set_count, ended = _find_ends(tile, start, walk, room.boxes[own], room.starts[own], room)
        if not set_count:  # Rough ground seldom ends at once, so wait longer before each new try.
            resume, pause = patch + 1 + pause, min(4 * pause + 1, _LONGEST_PAUSE)
            continue
        leaves = _sort_ends(walk, room.starts[own], ended, room)
        if walk.in_batches:
            _sum_batches(leaves, set_count, offset, room, out[0, start : start + PATCH])
        else:
            _sum_doubles(leaves, offset, room, out[0, start : start + PATCH])
        is_done[patch], pause = True, 0
