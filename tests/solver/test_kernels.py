"""The hand-made vector loops and hashes, against plain arithmetic."""

import importlib
import struct

import numba
import numpy as np
import pytest

from rmlop_dask.method.compiled.jit import source_digest
from rmlop_dask.method.compiled.simd import add_mix, dots
from rmlop_dask.method.geometry.identity import INVALID, row_keys
from rmlop_dask.method.geometry.tree import build, points_at, prune, query, search_buffer


@numba.njit
def _both(sums, mixed, weights, row, block, factors, rows, count):
    dots(sums, weights, row, block, rows, count)
    add_mix(mixed, block, factors, rows, count)


@pytest.mark.parametrize("count", [0, 8, 40])
@pytest.mark.parametrize("rows", [0, 1, 2, 3, 5, 6, 10, 17])
def test_sums_over_a_block_read_and_write_only_what_is_asked(rows, count):
    rng = np.random.default_rng(rows)
    (start, weights, row, *_), factors = (block := rng.random((20, 48), np.float32)), rng.normal(size=20)
    sums, mixed = np.full(20, 7.0), start.copy()
    _both(sums, mixed, weights, row, block, factors, rows, count)
    assert sums == pytest.approx([*block[:rows, :count] @ (weights * row)[:count], *[7] * (20 - rows)], abs=1e-4)
    assert mixed == pytest.approx(start + (factors[:rows] @ block[:rows]) * (np.arange(48) < count), abs=1e-4)


def _split_mix(row, key):
    for value in row:
        key = (key + 0x9E3779B97F4A7C15 + struct.unpack("Q", struct.pack("d", value + 0.0))[0]) % 2**64
        key = (key ^ key >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        key = (key ^ key >> 27) * 0x94D049BB133111EB % 2**64
        key ^= key >> 31
    return key


@pytest.mark.parametrize("rows", [1, 32, 77])
def test_a_rows_key_is_its_own_hash_whatever_rows_are_beside_it(rows):
    values = [0.0, -0.0, 1.5, -2.25, 5e-324, -1.7e308, np.inf, -np.inf, np.nan]
    points = np.random.default_rng(rows).choice(values, (rows, 3), p=[0.15] * 6 + [0.1 / 3] * 3)
    keys, finite = row_keys(points, 5)
    assert finite.tolist() == np.isfinite(points).sum(1).tolist()
    assert keys.tolist() == [_split_mix(row, 5) if np.isfinite(row).all() else INVALID for row in points.tolist()]


@pytest.mark.parametrize("dimension", [2, 3, 7])
def test_a_pruned_tree_searches_its_axes_and_carries_the_rest(dimension):
    rng = np.random.default_rng(dimension)
    rows, places = rng.normal(size=(700, 7)), rng.normal(size=(50, dimension))
    tree, order = build(rows, dimension)
    kept = np.flatnonzero(rng.random(700) < 0.6)
    tree, rows = prune(tree, kept), rows[order[kept]]
    found = query(tree, places, 1, np.inf, search_buffer(1))[0][:, 0]
    nearest = np.linalg.norm(rows[:, :dimension] - places[:, None], axis=2).argmin(1)
    assert np.array_equal(np.hstack([points_at(tree, found), tree.rest[:, found].T]), rows[nearest])


def test_an_edit_to_a_helper_renames_the_compiled_code_of_its_users(tmp_path, monkeypatch):
    (folder := tmp_path / "edited").mkdir()
    (folder / "user.py").write_text("from .helper import FACTOR\n")
    (folder / "helper.py").write_text("FACTOR = 1\n")
    monkeypatch.syspath_prepend(tmp_path)
    importlib.import_module("edited.user")
    before = source_digest("edited.user")
    (folder / "helper.py").write_text("FACTOR = 2\n")
    source_digest.cache_clear()
    assert source_digest("edited.user") != before
