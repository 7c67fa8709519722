"""What the vector type takes from Numba's internals."""

import numba
import numpy as np

from xsdm.scorers.lanes import (
    CELLS,
    REGISTER_BYTES,
    highest,
    load,
    lowest,
    lowest_bit,
    multiply_add,
    store,
    to_bits,
)


def test_numba_still_compiles_lanes():
    @numba.njit
    def use(values, out):
        lanes = load(values, 1, CELLS)
        store(out, 0, multiply_add(lanes, lanes, 1.0))
        return lowest(lanes), highest(lanes), lowest_bit(to_bits(lanes > 1.0))

    values = np.random.default_rng(0).normal(size=CELLS + 1)
    out = np.empty(CELLS)
    own = values[1:]
    assert use(values, out) == (own.min(), own.max(), np.argmax(own > 1))
    np.testing.assert_allclose(out, own**2 + 1)


def test_the_register_width_is_that_for_which_numba_compiles():
    features = numba.njit(lambda: 0).targetctx.codegen().magic_tuple()[2]
    assert (REGISTER_BYTES == 64) == ("+avx512bw" in features)
    assert (REGISTER_BYTES >= 32) == ("+avx2" in features)
