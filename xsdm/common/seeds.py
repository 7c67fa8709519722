"""From ``random_state`` to independent, repeatable seeds."""

import zlib
from typing import TypeAlias

import numpy as np

RandomState: TypeAlias = int | np.random.Generator | np.random.RandomState | None


def as_seed(random_state: RandomState) -> int:
    """An integer to record and reuse. None draws a fresh one."""
    if isinstance(random_state, int | np.integer):
        return int(random_state)
    return int(np.random.default_rng(random_state).integers(2**31))


def derive(seed: int, *purpose: object) -> int:
    """A seed for one purpose, whatever else is drawn and in whatever order."""
    sequence = np.random.SeedSequence([seed, zlib.crc32(repr(tuple(map(str, purpose))).encode())])
    return int(sequence.generate_state(1)[0] >> 1)
