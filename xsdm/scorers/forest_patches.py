"""The forest kernel for smooth rasters: a whole patch goes down each tree as one cell would.

The range of each input over the patch settles most splits, and many trees then give one leaf for
all its cells. A split that the range leaves open divides a *set* of cells, held as bits, in two.
A *visit* is a set at a node: the set's number in the upper half of a uint64, and the node's below.
"""

from typing import NamedTuple

import numpy as np

from xsdm.arrays import Array
from xsdm.scorers.buffers import new_tile
from xsdm.scorers.forest_kernel import BATCH
from xsdm.scorers.forest_sums import MASKS, SET_BYTES, Ordered, sum_batches, sum_doubles, sum_quanta
from xsdm.scorers.jit import inline, kernel
from xsdm.scorers.lanes import CELLS, any_lane, load, lowest_bit, store, to_bits
from xsdm.scorers.patches import PATCH, value_range

_WORDS = PATCH // CELLS  # Of 32 bits, in a set.
_HALF = np.uint64(32)
_LOW = np.uint64(2**32 - 1)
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
    """The same memory as doubles, of which the first is the node's value, a leaf's in quanta."""
    cuts: Array
    """Splits on the same input at the same value share a number."""
    cut_count: int
    inputs: int
    budget: int
    """The visits to open splits that would cost as much as the other kernel."""
    most_below: int
    """Nodes in the left branches of the first open splits, beyond which a patch is too rough."""
    quantum: float
    """0 unless the leaves are whole numbers of one."""

    @property
    def most_visits(self) -> int:
        return len(self.roots) + self.budget + 1

    @property
    def most_sets(self) -> int:
        return 2 * (self.budget // _NEW_SET) + 3


class Room(NamedTuple):
    """The kernel's working memory."""

    boxes: Array
    """For each patch of a group, each input's range."""
    lows: Array
    highs: Array
    """The same as float32, with the patches along the last axis."""
    starts: Array
    """For each patch of the group, and tree by tree: the first split that is open, or the leaf."""
    start_counts: Array
    settled: Array
    """For each patch: the quanta of the leaves that it reaches whole, which are then not starts."""
    pending: Array
    """Right branches that some patches have yet to take."""
    visits: Array
    moves: Array
    """How far each visit went at its last step."""
    stops: Array
    """The visits that have reached open splits."""
    ends: Array
    """The visits that have reached leaves."""
    sets: Array
    set_bytes: Array
    """The same memory. Set 0 holds the whole patch."""
    parents: Array
    """For each left set, the set that it was divided from."""
    quanta: Array
    """For each set, those of the leaves that it has reached."""
    above: Array
    """For each cut, the cells above it."""
    last_use: Array
    """For each cut: the patch, the set that it divided there, and that set's left part."""

    @classmethod
    def of(cls, walk: Walk) -> "Room":
        visits, moves, stops, ends = new_tile(4, walk.most_visits).view(np.uint64)
        sets = new_tile(1, walk.most_sets * _WORDS // 2)[0]
        parents, quanta = new_tile(2, walk.most_sets).view(np.uint32)
        lows, highs = np.zeros((2, walk.inputs, _GROUP), np.float32)
        boxes = np.empty((_GROUP, walk.inputs + 1, 2))
        boxes[:, -1] = -np.inf, np.inf  # No value settles this, so a leaf stops a visit.
        last_use = new_tile(walk.cut_count, 3).view(np.int64)
        last_use.fill(-1)
        return cls(
            lows=lows,
            highs=highs,
            boxes=boxes,
            starts=new_tile(_GROUP // 2, len(walk.roots)).view(np.uint32).reshape(_GROUP, -1),
            start_counts=np.empty(_GROUP, np.uint32),
            settled=np.empty(_GROUP, np.int32),
            pending=np.empty(_GROUP + 1, np.uint64),
            visits=visits,
            moves=moves,
            stops=stops,
            ends=ends,
            sets=sets.view(np.uint32),
            set_bytes=sets.view(np.uint8),
            parents=parents,
            quanta=quanta.view(np.int32),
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
def _add_where(bits: np.uint64, amount: np.int32, totals: Array) -> None:
    for first in range(0, _GROUP, 8):
        mask = load(MASKS, 8 * (np.intp(bits) >> first & 255), 8)
        store(totals, first, load(totals, first, 8) + (mask & amount))


@inline
def _find_starts(walk: Walk, patches: int, room: Room) -> None:
    """Take all the patches of a group down each tree, as far as their ranges settle it."""
    everyone, pending = (np.uint64(1) << np.uint64(patches)) - np.uint64(1), room.pending
    for patch in range(_GROUP):
        room.start_counts[patch] = room.settled[patch] = 0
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
            if row == walk.inputs and walk.quantum:
                _add_where(staying, np.int32(walk.values[node, 0]), room.settled)
                staying = np.uint64(0)
            while staying:
                patch = lowest_bit(staying)
                room.starts[patch, room.start_counts[patch]] = node
                room.start_counts[patch] += 1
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
    for first in starts:
        link = walk.nodes[first, 1]
        is_leaf = np.intp(link & _LOW) == walk.inputs
        stops[np.uintp(opened)] = first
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
                room.parents[np.uintp(set_count)] = parent
                set_count += 2
            visits[count] = on_left & _LOW | np.uint64(last_use[cut, 2]) << _HALF
            visits[count + 1] = on_right & _LOW | np.uint64(last_use[cut, 2] + 1) << _HALF
            count += 2
        opened, ended = _descend(walk, box, count, ended, room)
    return set_count, ended


@inline
def _sort_ends(walk: Walk, starts: Array, ends: Array, room: Ordered) -> np.intp:
    """List the leaves' values and sets in the order of the trees. Returns how many there are."""
    places, one = room.places, np.uint64(1)
    for tree in range(len(places)):
        places[tree] = np.intp(walk.nodes[starts[tree], 1] & _LOW) == walk.inputs
    for end in ends:
        places[walk.nodes[end & _LOW, 1] >> _HALF] += one
    total = np.uint64(0)
    for tree in range(len(places)):
        room.amounts[total], room.owners[total] = walk.values[starts[tree], 0], 0
        total += places[tree]
        places[tree] = total
    for batch in range(len(room.batch_ends)):
        room.batch_ends[batch] = places[min((batch + 1) * BATCH, len(places)) - 1]
    for end in ends:
        tree = walk.nodes[end & _LOW, 1] >> _HALF
        at = places[tree] = places[tree] - one
        room.amounts[at], room.owners[at] = walk.values[end & _LOW, 0], end >> _HALF
    return np.intp(total)


@inline
def _gather_quanta(walk: Walk, settled: int, ends: Array, quanta: Array) -> None:
    for own in range(len(quanta)):
        quanta[own] = 0
    quanta[0] = settled
    for end in ends:
        quanta[end >> _HALF] += np.int32(walk.values[end & _LOW, 0])


@kernel
def sum_patches(
    tile: Array,
    walk: Walk,
    room: Room,
    ordered: Ordered | None,
    offset: float,
    out: Array,
    is_done: Array,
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
        starts = room.starts[own, : room.start_counts[own]]
        set_count, ended = _find_ends(tile, start, walk, room.boxes[own], starts, room)
        if not set_count:  # Rough ground seldom ends at once, so wait longer before each new try.
            resume, pause = patch + 1 + pause, min(4 * pause + 1, _LONGEST_PAUSE)
            continue
        ends, bits = room.ends[:ended], room.set_bytes[: set_count * SET_BYTES]
        totals = out[0, start : start + PATCH]
        if ordered is None:
            quanta = room.quanta[:set_count]
            _gather_quanta(walk, room.settled[own], ends, quanta)
            sum_quanta(quanta, room.parents, bits, walk.quantum, offset, totals)
        else:
            leaves = _sort_ends(walk, starts, ends, ordered)
            if ordered.in_batches:
                sum_batches(leaves, bits, offset, ordered, totals)
            else:
                sum_doubles(leaves, bits, offset, ordered, totals)
        is_done[patch], pause = True, 0
