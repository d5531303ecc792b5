import dask.array as da
import numpy as np
import pytest
from scipy.spatial import KDTree

import rmlop_dask as rmlop
from rmlop_dask import InputError, datasets, metrics
from rmlop_dask.datasets.shapes import Shape

SQUARE = Shape(lambda places: np.column_stack([places, 0 * places[:, 0]]), [(0, 1), (0, 1)])


def grid(side, height=0.0):
    across, down = (np.indices((side, side)).reshape(2, -1) + 0.5) / side
    return np.column_stack([across, down, np.full(side * side, height / side)])


def test_a_raised_grid_has_the_figures_of_geometry():
    figures = metrics.score(grid(50, height=0.1), SQUARE)
    assert figures.keys() == {"error", "gap", "uneven"}
    assert figures["error"] == pytest.approx(0.1)
    assert figures["uneven"] == pytest.approx(0, abs=1e-9)
    assert figures["gap"] == pytest.approx(np.hypot(np.sqrt(0.5) - 0.035, 0.1), abs=0.01)


def test_an_open_hole_shows_in_the_fill_figures():
    points, center = grid(50), np.array([0.5, 0.5, 0])
    points = points[np.linalg.norm(points - center, axis=1) > 0.2]
    figures = metrics.score(points, SQUARE, holes=[(center, 0.2)])
    assert figures["fill_error"] == np.inf
    assert figures["fill_gap"] == pytest.approx(0.18 * np.sqrt(len(points)), rel=0.05)
    assert figures["error"] == pytest.approx(0, abs=1e-9)


def test_a_cloud_in_blocks_that_outgrows_the_samples_is_scored_by_all_its_rows():
    points = datasets.sphere(60_000, noise=0, holes=False).points
    nearest = KDTree(points).query(points, 2)[0][:, 1]
    figures = metrics.score(da.from_array(points, chunks=(7000, 3)))
    assert figures["nearest"] == pytest.approx(nearest.mean(), rel=0.02)
    assert figures["uneven"] == pytest.approx(np.sqrt(4 / np.pi - 1), rel=0.04)  # of a random sample


def test_many_columns_give_the_distances_of_few():
    points = datasets.sphere(1500).points
    turned = points @ np.linalg.qr(np.random.default_rng(0).normal(size=(40, 3)))[0].T
    assert metrics.score(turned) == pytest.approx(metrics.score(points))


def test_a_clean_sample_stands_in_for_the_shape(globe):
    exact = metrics.score(globe.points, globe.shape)
    sampled = metrics.score(globe.points, globe.shape.sample(60_000), dimension=2)
    assert sampled == pytest.approx(exact, rel=0.06)


def test_a_result_scores_better_than_its_input_and_the_same_when_reopened(globe, globe_result, globe_store):
    before, after = metrics.score(globe.points, globe), metrics.score(globe_result, globe)
    assert all(after[name] < before[name] for name in ("error", "gap", "uneven", "fill_gap"))
    assert metrics.score(rmlop.open_result(globe_store), globe) == pytest.approx(after)


def test_figures_that_need_no_truth(globe_result, globe_store):
    figures = metrics.score(rmlop.open_result(globe_store))
    backed = globe_result.uncertainty[globe_result.hole < 0] / globe_result.estimates["spacing"]
    assert figures["uncertainty"] == pytest.approx(np.sqrt(np.mean(backed**2)), rel=1e-4)
    assert figures["fill_uncertainty"] > figures["uncertainty"]
    unseen = datasets.sphere(4000, rng=1).points
    assert metrics.residual(globe_result, unseen) == pytest.approx(0.6745 * 0.01, rel=0.08)  # the median of |noise|


def test_bad_references_are_named(globe):
    with pytest.raises(InputError, match="give dimension"):
        metrics.score(globe.points[:99], globe.points)
    with pytest.raises(InputError, match="60 coordinates"):
        metrics.score(globe.points[:99], datasets.cone(1).shape)
