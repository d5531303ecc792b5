"""LAS classes are respected, and set as users of LAS expect."""

import laspy
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import rmlop_dask as rmlop
from rmlop_dask import datasets
from rmlop_dask.datasets.scenes import GROUND, ROOF, TREE, WIRE, ground_height


def write_las(path, points, classes, point_format=6):
    las = laspy.LasData(laspy.LasHeader(point_format=point_format))
    las.header.scales = np.full(3, 0.0001)
    las.x, las.y, las.z = points.T
    las.classification = classes
    las.write(path)
    return path


def layer(rng, count, height, noise, side=40):
    return np.column_stack([rng.uniform(0, side, (count, 2)), rng.normal(height, noise, count)])


def rms(values):
    return np.sqrt(np.mean(values**2))


def test_each_thing_in_a_survey_is_smoothed_by_itself_and_trees_stay(tmp_path):
    scene = datasets.survey(30_000)
    result = rmlop.smooth(write_las(tmp_path / "a.las", scene.points, scene.classes), chunk_size=8000)
    before, after = scene.error(scene.points), scene.error(result.points)
    assert scene.error(scene.clean)[scene.classes != TREE].max() < 1e-9
    for kind in GROUND, ROOF, WIRE:
        assert rms(after[scene.classes == kind]) < 0.6 * rms(before[scene.classes == kind])
    assert np.mean(after[scene.classes == TREE] < 0.001) > 0.95
    assert result.outlier.mean() < 0.002


@pytest.mark.parametrize(
    ("upper", "classes", "apart"), [(3, None, True), (1, None, True), (3, [2, 3], False), (8, None, False)]
)
def test_classes_share_a_patch_only_if_picked_together_or_of_one_kind(upper, classes, apart, tmp_path):
    rng = np.random.default_rng(0)
    points, kinds = np.vstack([layer(rng, 4000, 0, 0.05), layer(rng, 4000, 0.1, 0.05)]), np.repeat([2, upper], 4000)
    path = write_las(tmp_path / "a.las", points, kinds)
    for verb in rmlop.smooth, rmlop.denoise:
        result = verb(path, classes=classes, chunk_size=3000)
        heights, ground = result.points[:, 2], result.attributes["classification"] == 2
        if verb is rmlop.smooth or not apart:
            assert heights[ground].mean() == pytest.approx(0 if apart else 0.05, abs=0.012)
            assert heights[~ground].mean() == pytest.approx(0.1 if apart else 0.05, abs=0.012)


def test_a_canopy_is_no_noisy_sheet_and_a_sparse_class_no_strays(tmp_path):
    rng = np.random.default_rng(1)
    parts = {
        2: layer(rng, 6000, 0, 0.03, 100),
        1: layer(rng, 15_000, 12, 1.2, 100),
        15: layer(rng, 3, 2, 0.1),
        6: layer(rng, 1, 3, 0),
    }
    points, kinds = np.vstack(list(parts.values())), np.repeat(list(parts), [len(part) for part in parts.values()])
    result = rmlop.smooth(write_las(tmp_path / "a.las", points, kinds))
    assert np.linalg.norm(result.points - points, axis=1)[kinds != 2].max() < 0.3
    assert rms(result.points[kinds == 2, 2]) < 0.015
    assert not result.outlier[kinds > 2].any()


@pytest.mark.parametrize(("point_format", "high"), [(6, 18), (1, 7)])
def test_strays_are_low_or_high_noise_where_the_format_has_both(point_format, high, tmp_path):
    places = np.random.default_rng(2).uniform(0, 60, (6006, 2))
    offsets = np.append(np.random.default_rng(3).normal(0, 0.02, 6000), [-9, -6, -4, 4, 7, 30])
    points = np.column_stack([places, ground_height(places) + 0.3 * places[:, 0] + offsets])
    path = write_las(tmp_path / "a.las", points, np.repeat([2, 1], [6000, 6]), point_format)
    result = rmlop.smooth(path, store=tmp_path / "b.laz")
    written = laspy.read(tmp_path / "b.laz")
    assert_array_equal(written.classification[6000:], [7, 7, 7, high, high, high])
    assert result.summary["counts"]["classed_as_noise"] == np.isin(written.classification, [7, 18]).sum()
    assert list(written.point_format.extra_dimension_names) == ["outlier", "uncertainty", "dimension"]
