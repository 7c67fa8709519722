"""Fits that run side by side."""

import dask
import numpy as np
import pytest
from threadpoolctl import ThreadpoolController

import xsdm
from xsdm.models import GLM


@pytest.fixture(scope="module")
def landscape():
    env = xsdm.datasets.virtual_landscape((40, 50))
    return env, xsdm.datasets.virtual_community(env, 2)[0]


def test_blas_is_serial_in_every_fit_and_restored_afterwards(landscape):
    env, records = landscape
    blas = ThreadpoolController().select(user_api="blas")
    seen = set()

    def threads():
        return {library["num_threads"] for library in blas.info()}

    class Watched(GLM):
        def _learn(self, sites, seed):
            seen.update(threads())
            return super()._learn(sites, seed)

    with blas.limit(limits=2), dask.config.set(num_workers=2):
        before = threads()
        env.sdm.fit(records, Watched(), one_species=True, random_state=0)
        env.sdm.fit_species(records, Watched(), by="species", random_state=0)
        assert threads() == before
    assert seen == {1}


def test_the_default_model_is_the_same_on_any_number_of_threads(landscape):
    env, records = landscape
    results = []
    for count in 1, 3:
        with dask.config.set(num_workers=count):
            model = env.sdm.fit(records, one_species=True, random_state=0)
        results.append(np.append(model.predict(model.training.table), model.held_out["predicted"]))
    np.testing.assert_array_equal(*results)
