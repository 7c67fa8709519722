"""A model file with one bit changed loads as it was, or is refused as damaged."""

import zipfile
from pathlib import Path

import numpy as np
import pandas as pd

import xsdm

STORED = Path(__file__).parents[1] / "model_files" / "glm-v1.xsdm"


def telling_bits(path):
    """All the bits of one member's two headers and of the closing record, and a seeded sample."""
    whole = path.read_bytes()
    with zipfile.ZipFile(path) as archive:
        member = archive.getinfo("training/y.npy")
    name = member.filename.encode()
    in_directory = whole.rindex(name)
    places = [
        *range(member.header_offset, member.header_offset + 30 + len(name)),
        *range(in_directory - 46, in_directory + len(name)),
        *range(len(whole) - 22, len(whole)),
    ]
    sample = np.random.default_rng(0).integers(8 * len(whole), size=300)
    return [*(8 * place + bit for place in places for bit in range(8)), *sample]


def test_any_changed_bit_is_harmless_or_refused(tmp_path):
    original = xsdm.load(STORED)
    path = tmp_path / "flipped.xsdm"
    refused = 0
    for bit in telling_bits(STORED):
        content = bytearray(STORED.read_bytes())
        content[bit // 8] ^= 1 << bit % 8
        path.write_bytes(content)
        try:
            loaded = xsdm.load(path)
        except ValueError as error:
            assert "flipped.xsdm is not an xsdm model file, or is truncated or damaged" in str(
                error
            )
            assert "password" not in str(error)
            refused += 1
            continue
        assert loaded.scorer.digest == original.scorer.digest
        assert loaded.threshold == original.threshold
        np.testing.assert_array_equal(loaded.training.X, original.training.X)
        np.testing.assert_array_equal(loaded.training.y, original.training.y)
        pd.testing.assert_frame_equal(loaded.fold_scores, original.fold_scores)
    assert refused > 500
