"""Rows that are no measurements are left out and counted, and ordinary data are never taken for them."""

import dask.array as da
import laspy
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import rmlop_dask as rmlop
from rmlop_dask.engine.stages.screening import Placeholders, check_precision, extremes, more_placeholders
from rmlop_dask.io.common import table

MAP = np.array([5e5, 5e6, 0])
XYZ = ("x", "y", "z")


def hills(rows=2000, seed=0):
    rng = np.random.default_rng(seed)
    x, y = rng.uniform(0, 100, (2, rows))
    return np.c_[x, y, 20 + 3 * np.sin(x / 15) * np.cos(y / 20) + rng.normal(0, 0.05, rows)]


def sphere(rows=2000):
    points = np.random.default_rng(1).normal(size=(rows, 3))
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def placeholders_in(points):
    found = Placeholders()
    while True:
        rest = np.random.default_rng(0).permutation(np.unique(points[~found.among(points)], axis=0))
        if (more := more_placeholders(found, rest[:1500], extremes(rest))) == found:
            return found.among(points)
        found = more


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("every", [2, 1999])
@pytest.mark.parametrize("marks", [[-9999], [-999.9], [32767], [-3.4028235e38], [1e20], [1.70141e38, -32768, -9999]])
def test_marks_for_no_data_are_found_however_rare(marks, every, dtype):
    points = hills() * [1, 1, 20]
    void = np.arange(2000) % every == 0
    points[void, 2] = np.resize(marks, void.sum())
    assert_array_equal(placeholders_in(points.astype(dtype)), void)


def ordinary_clouds():
    rng = np.random.default_rng(2)
    ranges, angles = np.geomspace(0.001, 100, 3000), rng.uniform(0, 7, 3000)
    yield from (np.r_[hills(), hills(seed=1) * [1, 1, 0] + [0, 0, floor]] for floor in (0, -99))
    yield np.maximum(hills() * [1, 1, 100] - [0, 0, 2900], -999)
    yield hills() * [1, 1, 0] - [0, 0, 9999]
    yield np.c_[ranges * np.cos(angles), ranges * np.sin(angles), rng.normal(0, 1e-3, 3000)]
    yield np.r_[sphere() * 0.002, rng.uniform(-100, 100, (200, 3))]
    yield np.r_[rng.normal(size=(2000, 3)), rng.normal(1e4, 1, (2000, 3))]
    yield from (sphere() * size for size in (1e-9, 1e20, 1e30))
    yield from (rng.integers(-999, 1000, (3000, 8)), rng.integers(0, 2, (3000, 30)) * 65535)
    yield np.c_[hills()[:, :2], rng.integers(0, 2, 2000) * 9999]
    yield np.r_[rng.poisson(3, (3000, 20)), np.full((1, 20), 9999)]


@pytest.mark.parametrize("points", list(ordinary_clouds()))
def test_ordinary_data_have_none(points):
    assert not placeholders_in(points.astype(float)).any()


@pytest.mark.parametrize("hold", [np.asarray, lambda points: da.from_array(points, (1500, 3))], ids=["numpy", "dask"])
def test_a_run_gives_what_it_would_without_them(hold, monkeypatch, caplog):
    monkeypatch.setattr(table, "BLOCK_VALUES", 4096)
    void = hills(300, 1) * [1, 1, 0] - [0, 0, 9999]
    points = np.random.default_rng(0).permutation(np.r_[hills(), void, sphere(3000) * hills(3000)[:, :1] * 1e-6])
    result = rmlop.denoise(hold(points), n_points=500)
    assert_array_equal(result.points, rmlop.denoise(hills(), n_points=500).points)
    assert "3,300 rows are no measurements" in caplog.text
    assert "-9999 in z or invalid returns" in caplog.text


def test_a_wide_table_with_many_marks_is_refused():
    points = np.random.default_rng(0).normal(size=(200, 6))
    points[::3, 4] = -999
    with pytest.raises(rmlop.InputError, match="67 of 200 rows have the no-data value -999 in coord_4"):
        rmlop.denoise(points)


def test_float32_is_refused_only_where_it_has_made_stripes():
    def check(points):
        points = np.random.default_rng(0).permutation(np.unique(points.astype("f4"), axis=0))
        return check_precision(points, len(points), XYZ)

    assert check(hills()) is check(hills() + MAP) is check(hills() * [0.05, 0, 0.05] + [0, 5e6, 0]) is None
    assert "rounded y to steps of 0.5" in check(hills() / 10 + MAP)
    with pytest.raises(rmlop.InputError, match=r"float32 has rounded y to steps of 0\.5"):
        rmlop.denoise((hills(20_000) / 20 + MAP).astype("f4"))


def test_smooth_returns_them_and_flagged_las_rows_byte_for_byte(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "BLOCK_VALUES", 4096)
    las, rows = laspy.create(point_format=7), np.arange(2000)
    points = hills()
    points[rows % 10 == 0, 2] = -9999
    points[5, 2] += 40
    las.x, las.y, las.z = points.T
    las.classification, las.withheld, las.red = np.where(rows % 10 == 1, 18, 2), rows % 10 == 2, rows
    las.write(tmp_path / "a.laz")
    rmlop.smooth(tmp_path / "a.laz", store=tmp_path / "b.laz")
    again, passed = laspy.read(tmp_path / "b.laz"), rows % 10 < 3
    for name in las.points.array.dtype.names:
        same = again.points.array[name] == las.points.array[name]
        assert same[passed if name in "XYZ" else ~again["outlier"].astype(bool)].all()
    assert np.mean(again.Z[~passed] != las.Z[~passed]) > 0.5
    assert (again.classification[5], again.Z[5]) == (18, las.Z[5])  # high noise
