"""`fill_holes` gives the input's own rows back untouched, and then the points that its holes lack."""

import os

import dask
import dask.array as da
import laspy
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.spatial import KDTree

import rmlop_dask as rmlop
from rmlop_dask import InputError, fill_holes
from rmlop_dask.cli import main

CENTERS, RADIUS = np.array([[0.25, 0.5], [0.75, 0.5]]), 0.11
OPTIONS = {"chunk_size": 2500}


def height(plan):
    return 0.05 * np.sin(5 * plan[:, 0]) * np.cos(4 * plan[:, 1])


def _cloud():
    """Hills that are four times as dense on the right, with a hole on each side, repeats and unusable rows."""
    rng = np.random.default_rng(0)
    plan = rng.random((16_000, 2))
    plan = plan[rng.random(len(plan)) < np.interp(plan[:, 0], [0.35, 0.65], [0.25, 1])]
    plan = plan[KDTree(CENTERS).query(plan)[0] > RADIUS]
    rows = np.c_[plan, height(plan) + rng.normal(0, 0.0005, len(plan))]
    return rng.permutation(np.r_[rows, rows[:50], [[np.nan] * 3, [0.5, np.nan, 0]] * 700, [[0.5, 0.1, 3]]])


CLOUD = _cloud()


@pytest.fixture(scope="module")
def expected():
    with dask.config.set(scheduler="sync"):
        return fill_holes(CLOUD, **OPTIONS)


def same_bits(result, expected):
    for name, values in expected.arrays.items():
        assert np.asarray(result.arrays[name]).tobytes() == values.tobytes(), name
    assert result.summary["holes"] == expected.summary["holes"]


def run(*arguments):
    with pytest.raises(SystemExit) as ended:
        main(list(map(str, arguments)))
    assert ended.value.code == 0


def test_the_rows_stay_and_each_hole_is_as_dense_as_its_own_surroundings(expected):
    assert expected.points[: len(CLOUD)].tobytes() == CLOUD.tobytes()
    assert_array_equal(expected.hole >= 0, np.arange(len(expected)) >= len(CLOUD))
    new = expected.points[len(CLOUD) :]
    assert np.abs(new[:, 2] - height(new)).max() < 0.003
    counts = [(np.linalg.norm(new[:, :2] - center, axis=1) < 0.8 * RADIUS).sum() for center in CENTERS]
    assert counts == pytest.approx(np.pi * (0.8 * RADIUS) ** 2 * np.array([4000, 16_000]), rel=0.2)
    assert [hole.status for hole in expected.holes] == ["filled"] * 2
    assert [hole.n_points for hole in expected.holes] == np.bincount(expected.hole[len(CLOUD) :]).tolist()


def test_a_mark_and_a_spacing_are_followed_and_attributes_are_carried():
    attributes = {"heat": CLOUD[:, 1], "name": np.where(CLOUD[:, 0] < 0.5, "west", "east")}
    result = fill_holes(CLOUD, [([0.25, 0.5, 0], 0.13)], spacing=0.006, attributes=attributes)
    new = result.points[len(CLOUD) :]
    assert np.median(KDTree(new).query(new, [2])[0]) == pytest.approx(0.006, rel=0.1)
    assert np.linalg.norm(new[:, :2] - CENTERS[0], axis=1).max() < 1.4 * RADIUS
    assert_array_equal(result.attributes["heat"][: len(CLOUD)], CLOUD[:, 1])
    assert np.abs(result.attributes["heat"][len(CLOUD) :] - new[:, 1]).mean() < 0.1 * RADIUS
    assert set(result.attributes["name"][len(CLOUD) :]) == {"west"}


def test_no_bit_depends_on_a_cluster_or_on_the_order_of_the_rows(expected, client, tmp_path):
    same_bits(fill_holes(da.from_array(CLOUD, (3000, 3)), store=tmp_path / "out.zarr", **OPTIONS), expected)
    assert_array_equal(fill_holes(CLOUD[::-1], **OPTIONS).points[len(CLOUD) :], expected.points[len(CLOUD) :])


@pytest.mark.parametrize("stage", ["fill", "write"])
def test_an_interrupted_run_resumes(expected, tmp_path, stage):
    def press(state):
        if state.stage == stage and state.done:
            raise KeyboardInterrupt

    with dask.config.set(scheduler="sync"), pytest.raises(KeyboardInterrupt):
        fill_holes(CLOUD, store=tmp_path / "out.zarr", progress=press, **OPTIONS)
    seen = []
    result = fill_holes(CLOUD, store=tmp_path / "out.zarr", progress=lambda state: seen.append(state.stage), **OPTIONS)
    same_bits(result, expected)
    assert "surface" not in seen and os.listdir(tmp_path) == ["out.zarr"]


def test_a_scan_keeps_its_records_and_other_classes_have_no_say(tmp_path):
    ground = 100 * CLOUD[np.isfinite(CLOUD).all(1)]
    roof = np.random.default_rng(1).uniform([15, 40, 5], [35, 60, 5.1], (500, 3))
    scan = laspy.create(point_format=6)
    scan.x, scan.y, scan.z = np.r_[roof, ground].T
    scan.classification = np.repeat([6, 2], [len(roof), len(ground)])
    scan.write(tmp_path / "in.las")
    run("fill", tmp_path / "in.las", tmp_path / "filled.las", "--classes", 2, "--report", tmp_path / "page.html")
    filled, count = laspy.read(tmp_path / "filled.las"), len(scan.points)
    for name in ("X", "Y", "Z", "classification"):
        assert_array_equal(filled[name][:count], scan[name])
    assert_array_equal(filled.synthetic, np.arange(len(filled.points)) >= count)
    assert set(filled.classification[count:]) == {2} and set(filled.hole[count:]) == {0, 1}


def test_a_batch_gives_what_python_does(expected, tmp_path):
    np.save(tmp_path / "in.npy", CLOUD)
    run("batch", tmp_path / "in.npy", "--out-dir", tmp_path / "out", "--verb", "fill", "--chunk-size", 2500)
    assert np.load(tmp_path / "out/in.npy").tobytes() == expected.points.tobytes()


def test_a_cloud_with_nothing_to_fill_comes_back_as_it_is():
    for cloud in CLOUD[CLOUD[:, 1] < 0.3], np.random.default_rng(0).normal(size=(300, 20)).astype(np.float32):
        assert fill_holes(cloud).points.tobytes() == cloud.tobytes()


@pytest.mark.parametrize("option", [{"n_points": 99}, {"max_steps": 3}, {"callback": print}])
def test_options_of_a_new_sample_are_refused(option):
    with pytest.raises(InputError, match=next(iter(option))):
        rmlop.fill_holes("absent.npy", **option)
