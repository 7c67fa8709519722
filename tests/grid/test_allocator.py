"""Freed buffers are used again within a chunk's task, and only there."""

import os
import platform
import subprocess
import sys

import pytest

from xsdm.common import allocator

COUNT_FAULTS = """
import resource
from xsdm.common.allocator import buffers_reused

def faults(size):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(100):
        bytearray(size)
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

with buffers_reused:
    print(faults(2**22))
print(faults(2**24))
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="The setting is glibc's.")
def test_dasks_setting_is_lifted_and_put_back():
    environment = os.environ | {"MALLOC_TRIM_THRESHOLD_": "65536"}
    printed = subprocess.check_output([sys.executable, "-c", COUNT_FAULTS], env=environment)
    within, after = map(int, printed.split())
    assert within < 3 * 2**22 // 4096  # The pages of a few buffers, and not of a hundred.
    assert after > 10 * within


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"MALLOC_TRIM_THRESHOLD_": "0"},
        {"MALLOC_TRIM_THRESHOLD_": "65536", "MALLOC_MMAP_THRESHOLD_": "4096"},
        {"MALLOC_TRIM_THRESHOLD_": "65536", "GLIBC_TUNABLES": "glibc.malloc.arena_max=1"},
    ],
)
def test_any_other_setting_is_left_alone(monkeypatch, settings):
    monkeypatch.setattr(os, "environ", settings)
    assert allocator._mallopt.__wrapped__() is None
