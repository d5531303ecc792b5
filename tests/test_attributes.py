import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from rmlop_dask.method.placing.attributes import blend


def between(values, kind, weights):
    return blend(np.asarray(values), kind, np.arange(len(values))[None], np.array([weights]))[0]


def neighborhoods(rng):
    return rng.integers(50, size=(200, 6)), rng.dirichlet(np.full(6, 0.3), size=200)


def test_labels_are_never_blended():
    assert between([2, 6], "label", [0.49, 0.51]) == 6
    assert between(["oak", "ash"], "label", [0.6, 0.4]) == "oak"


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i4", "i8", "u8", "f4", "f8"])
@pytest.mark.parametrize("shape", [(50,), (50, 3)])
def test_measurements_keep_their_type_and_range(dtype, shape):
    rng = np.random.default_rng(0)
    if dtype[0] == "f":
        values = rng.normal(size=shape).astype(dtype)
    else:
        values = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    neighbors, weights = neighborhoods(rng)
    blended, near = blend(values, "measurement", neighbors, weights), values[neighbors]
    assert blended.dtype == dtype
    assert np.all((near.min(axis=1) <= blended) & (blended <= near.max(axis=1)))
    expected = np.einsum("ok,ok...->o...", weights, near.astype(float))
    assert_allclose(blended, expected, rtol=1e-6, atol=1e-6 if dtype[0] == "f" else 0.5)


def test_large_integers_and_times_keep_every_digit():
    assert between([2**62 + 1, 2**62 + 5], "measurement", [0.5, 0.5]) == 2**62 + 3
    times = np.array(["2024-01-01", "NaT", "2024-01-03"], "M8[ns]")
    assert between(times, "measurement", [0.1, 0.8, 0.1]) == np.datetime64("2024-01-02")


def test_missing_values_are_skipped():
    assert between([1, np.nan, 3], "measurement", [0.1, 0.8, 0.1]) == 2
    assert np.isnan(between([np.nan, np.nan], "measurement", [0.5, 0.5]))
    assert_array_equal(between([[np.nan] * 3, [0, 0, 0], [0, 2.0, 0]], "direction", [0.5, 0.4, 0.1]), [0, 1, 0])


def test_directions_are_unit_vectors_on_the_heaviest_side():
    assert_array_equal(between([[0, 0, 1.0], [0, 0, -1], [0, 0, -1]], "direction", [0.5, 0.25, 0.25]), [0, 0, 1])
    rng = np.random.default_rng(1)
    blended = blend(rng.normal(size=(50, 3)).astype("f4"), "direction", *neighborhoods(rng))
    assert blended.dtype == np.float32
    assert_allclose(np.linalg.norm(blended, axis=1), 1, rtol=1e-6)
