import numpy as np
import pytest

from xsdm.fitting.units import trained_layers

SPREAD = np.linspace(-15, 15, 50)


def compare(trained, found, unit=None):
    layer = trained_layers({"layer": trained + SPREAD}, {"layer": unit})["layer"]
    layer.compare_range(found + SPREAD, is_whole=True)


@pytest.mark.parametrize(("trained", "found"), [(12, 285), (285, 12), (120, 2851), (2851, 120)])
def test_a_shift_to_or_from_kelvins_is_refused(trained, found):
    with pytest.raises(ValueError, match="other units"):
        compare(trained, found)


@pytest.mark.parametrize(
    ("trained", "found", "unit"), [(1000, 727, None), (500, 773, None), (293, 20, "m")]
)
def test_other_things_may_differ_by_273(trained, found, unit):
    assert compare(trained, found, unit) is None
