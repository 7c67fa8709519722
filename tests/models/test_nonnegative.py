"""Maxent's inner solver against SciPy's bounded least squares."""

import numpy as np
import pytest
from helpers import assert_close
from scipy.optimize import lsq_linear

from xsdm.models.solvers import nonnegative


@pytest.mark.parametrize("rounds", [1, 15], ids=["unsettled", "settled"])
@pytest.mark.parametrize("share_guessed", [0, 0.5, 1])
@pytest.mark.parametrize("size", [1, 10, 80])
def test_the_minimum_is_the_same_from_any_guess(size, share_guessed, rounds, monkeypatch):
    monkeypatch.setattr(nonnegative, "_MOST_ROUNDS", rounds)
    rng = np.random.default_rng(0)
    A = rng.normal(size=(200, size)) + rng.normal(size=(200, 1))
    b = A @ rng.normal(0.3, size=size)
    found = nonnegative.minimise(A.T @ A, A.T @ b, rng.random(size) < share_guessed)
    assert_close(found, lsq_linear(A, b, (0, np.inf), method="bvls").x, 1e-8)
