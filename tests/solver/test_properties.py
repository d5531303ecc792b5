"""Properties that hold for any input, on examples that are the same in every run."""

import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from rmlop_dask import datasets, repair
from rmlop_dask.method.geometry.neighbors import neighbors

SEEDED = settings(derandomize=True, database=None, deadline=None)
SEEDS = st.integers(0, 2**32)
SHAPES = st.sampled_from([datasets.sphere, datasets.sheet, datasets.knot, datasets.cylinder])


@st.composite
def searches(draw):
    """Points and queries: spread out, in clumps of very different sizes, on a line, or on a grid full of ties."""
    rng, columns = np.random.default_rng(draw(SEEDS)), draw(st.sampled_from([1, 2, 3, 3, 4, 12]))
    count = draw(st.sampled_from([1, 2, 31, 33, 200, 1500]))
    rows = rng.normal(size=(count + 20, columns))
    kinds = [rows, rows * 10.0 ** rng.integers(-6, 1, (len(rows), 1)), rows[:, :1] + 0 * rows, rows.round(), 0 * rows]
    rows = draw(st.sampled_from(kinds)) + draw(st.sampled_from([0, 5e6]))
    return rows[:count], rows[-30:]


@settings(SEEDED, max_examples=300)
@given(searches(), st.integers(1, 150), st.sampled_from([np.inf, np.inf, 0.003, 0.7, 2.5]))
def test_the_tree_finds_what_brute_force_does(search, count, limit):
    points, queries = search
    index, distances = neighbors(points, queries, count, limit)
    truth = np.pad(cdist(queries, points), ((0, 0), (0, count)), constant_values=np.inf)
    expected = np.sort(np.where(truth <= limit, truth, np.inf), axis=1)[:, :count]
    np.testing.assert_allclose(np.sort(distances, axis=1), expected, rtol=1e-6)
    np.testing.assert_allclose(np.take_along_axis(truth, index, 1), distances, rtol=1e-6)
    for row in index:
        found = np.count_nonzero(row >= 0)
        assert len(set(row[:found])) == found
        assert (row[found:] == -1).all()


@settings(SEEDED, max_examples=12)
@given(SHAPES, SEEDS, st.integers(0, 3000), st.integers(200, 5000), st.sampled_from([None, 150]))
def test_row_order_repeats_and_blocks_change_no_bit(shape, seed, repeats, block, chunk_size):
    cloud, rng = shape(1500, rng=seed), np.random.default_rng(seed)
    mixed = rng.permutation(np.vstack([cloud.points, rng.choice(cloud.points, repeats)]))
    first, second = (
        repair(points, cloud.holes, 600, chunk_size=chunk_size, max_steps=3)
        for points in (cloud.points, da.from_array(mixed, (block, -1)))
    )
    for name, values in first.arrays.items():
        assert second.arrays[name].tobytes() == values.tobytes(), name
    assert second.summary["counts"]["repeated"] == repeats


@settings(SEEDED, max_examples=40)
@given(SHAPES, SEEDS, st.integers(1, 40) | st.integers(1, 4000), st.integers(1, 9), st.booleans())
def test_the_result_has_exactly_n_points_distinct_rows(shape, seed, n_points, chunks, marked):
    cloud = shape(1000, rng=seed)
    holes = cloud.holes if marked else "auto"
    result = repair(cloud.points, holes, n_points, seed, chunk_size=n_points // chunks + 1, max_steps=3)
    assert result.points.shape == (n_points, cloud.shape.columns)
    assert {len(values) for values in result.arrays.values()} == {len(np.unique(result.points, axis=0))}
    assert np.isfinite(result.points).all()
    assert ((result.tau >= 0) & (result.tau <= 1)).all()
    assert [hole.n_points for hole in result.holes] == [np.sum(result.hole == i) for i in range(len(result.holes))]


@pytest.mark.parametrize(("given", "returned"), [("f4", "f4"), ("f8", "f8"), ("i4", "f8"), ("f2", "f8")])
def test_by_default_each_distinct_valid_row_gives_a_point_of_float64_unless_float32_came_in(given, returned):
    points = (1000 * datasets.sphere(1000).points).astype(given)
    result = repair(np.vstack([points, points[:100]]), max_steps=1)
    assert (len(result.points), result.points.dtype) == (len(np.unique(points, axis=0)), returned)
