"""The kernel that splits long files gives what ``bytes.split`` and Arrow give."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import xsdm
from xsdm.io import cell_values, delimited, text_blocks
from xsdm.io.text_kernel import split_even

# Alike at both ends and in length, so that only the full comparison tells them apart.
LOOKALIKES = [
    b"x" * before + letter + b"x" * 9 for before in (9, 22, 31, 32, 70) for letter in (b"a", b"b")
]
CELLS = st.sampled_from([*LOOKALIKES, b"", b"\0", b"\x89", b"x" * 31, b"x" * 32, b"x" * 33])
CELLS |= st.text('aé ,"', max_size=12).map(str.encode)


def texts(column):
    entries = column.entries.to_pylist()
    return entries if column.codes is None else [entries[code] for code in column.codes]


@settings(max_examples=100, deadline=None, derandomize=True)
@given(
    rows=st.lists(st.tuples(CELLS, CELLS, CELLS), min_size=1, max_size=30),
    copies=st.sampled_from([1, 20]),
    repeats=st.tuples(st.booleans(), st.booleans(), st.booleans()),
)
def test_any_even_block(rows, copies, repeats):
    rows = rows * copies
    block = b"".join(b"\t".join(row) + b"\n" for row in rows)
    columns = split_even(block, "\t", repeats)
    assert list(zip(*map(texts, columns), strict=True)) == rows


def test_repeats_are_kept_once_and_any_number_of_values_is_told_apart():
    rows = [(b"Bufo bufo", b"%d" % number) for number in range(70_000)]
    block = b"".join(b",".join(row) + b"\n" for row in rows)
    species, numbers = split_even(block, ",", [True, True])
    assert len(species.entries) <= 2
    assert list(zip(texts(species), texts(numbers), strict=True)) == rows


@pytest.mark.parametrize("odd", [b"\n", b"a,b\n", b"a,b,c,d\n", b"a,b\na,b,c,d\n", b"a\nb,c\n"])
@pytest.mark.parametrize(("before", "after"), [(0, 9), (9, 9), (9, 0)])
def test_uneven_rows_are_left_to_arrow(odd, before, after):
    assert split_even(b"1,2,3\n" * before + odd + b"1,2,3\n" * after, ",", [True] * 3) is None


@pytest.mark.parametrize("separator", ["\t", ",", ";"])
def test_a_file_reads_alike_with_and_without_the_kernel(tmp_path, monkeypatch, separator):
    rng = np.random.default_rng(0)
    places = ["Río de Oro", " Río de Oro ", "", "NA"]
    header = ["id", "place", "count", "lon", "lat"]
    rows = [
        [f"{k:05}", rng.choice(places), rng.choice(["1", "2", ""]), f"{k / 99:.4f}", "1.5"]
        for k in range(3000)
    ]
    rows[1000] = header
    rows[1500] = []
    rows[2000][1] = '"Oro"'
    rows[2500] = rows[2500][:4]
    path = tmp_path / "records.csv"
    path.write_text("\n".join(map(separator.join, [header, *rows])), "utf-8")
    monkeypatch.setattr(cell_values, "CATEGORIES_BEYOND_ROWS", 99)
    monkeypatch.setattr(text_blocks, "BLOCK_BYTES", 3000)
    monkeypatch.setattr(delimited, "BLOCKS_BEFORE_KERNEL", 10**6)
    expected = xsdm.read_occurrences(path)
    monkeypatch.setattr(delimited, "BLOCKS_BEFORE_KERNEL", 0)
    pd.testing.assert_frame_equal(xsdm.read_occurrences(path), expected)
    assert len(expected) == 2998
