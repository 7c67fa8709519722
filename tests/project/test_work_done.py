"""Lazy maps use every thread, and no chunk of one is computed twice."""

import threading

import dask
import numpy as np
import pytest
import xarray as xr
from helpers import assert_close, raster

import xsdm
from xsdm.grid.blockwise import map_blocks, score_in_bands
from xsdm.grid.stack import Stack
from xsdm.scorers.base import Scorer


@pytest.fixture
def counted(species):
    """A lazy map of two chunks, and a list that grows whenever one of them is computed."""
    computed = []

    def note(chunk):
        computed.append(chunk.shape)
        return chunk

    lazy = species.suitability.chunk(y=species.suitability.sizes["y"] // 2 + 1, x=-1)
    return lazy.copy(data=lazy.data.map_blocks(note, meta=lazy.data._meta)), computed


def test_all_scenarios_share_the_present_map(species, counted):
    present, computed = counted
    future = species.suitability * xr.DataArray([0.6, 0.8, 1.2], dims="ssp")
    found = xsdm.range_change(present, future.chunk(ssp=1, **present.chunksizes), threshold=0.4)
    assert_close(found.map, xsdm.range_change(species.suitability, future, threshold=0.4).map, 0)
    assert len(computed) == 2


def test_the_overlap_of_small_maps_computes_them_once(species, counted):
    lazy, computed = counted
    other = species.suitability**2
    expected = xsdm.niche_overlap(species.suitability, other)
    xr.testing.assert_allclose(xsdm.niche_overlap(lazy, other), expected, rtol=1e-13)
    assert len(computed) == 2


class Meeting(Scorer, storable=False):
    """Copies its input, once two threads have called it."""

    def __init__(self):
        vars(self).update(threads=set(), met=threading.Event())

    def __call__(self, tile):
        self.threads.add(threading.get_ident())
        if len(self.threads) > 1:
            self.met.set()
        assert self.met.wait(20), "One thread scores it all."
        return tile


def test_a_single_chunk_is_scored_on_the_idle_threads():
    values = np.random.default_rng(0).random((150, 90)).astype(np.float32)
    stack = Stack.of(raster({"a": values}).chunk(-1))

    def job(block, out):
        score_in_bands(Meeting(), block.layers, out)

    with dask.config.set(num_workers=2):
        assert_close(map_blocks(stack, job, "copy").compute(), values, 0)
