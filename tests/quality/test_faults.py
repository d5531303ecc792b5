"""What goes wrong in other tools, each with the right value."""

import numpy as np
import pytest
from truth import length, nearest, plane, reach, rms, sphere, uneven, unit

from rmlop_dask import InputError, datasets, denoise, repair
from rmlop_dask.cli.text import describe


@pytest.mark.parametrize("n_points", [1000, 5000, 12_000])
def test_a_clean_sphere_does_not_shrink(n_points):
    output = repair(sphere(5000), n_points=n_points).points
    assert rms(length(output) - 1) < 0.002 * np.sqrt(4 * np.pi / n_points)


def test_a_sphere_of_few_rows_is_a_sphere():
    assert np.abs(length(repair(sphere(150)).points) - 1).max() < 0.02


def test_a_clean_plane_stays_flat_and_whole():
    output = repair(plane(5000), n_points=2000).points
    spacing = np.sqrt(4 / 2000)
    assert np.abs(output[:, 2]).max() < 0.002 * spacing
    assert np.abs(output[:, :2]).max() <= 1 + 0.25 * spacing
    assert np.percentile(reach(output, plane(5000, seed=1)), 99.5) < 0.8 * spacing


@pytest.mark.parametrize("columns", [2, 3])
def test_an_exact_grid_upsamples_evenly(columns):
    grid = np.zeros((1600, columns))
    grid[:, :2] = np.mgrid[:40, :40].reshape(2, -1).T
    result = repair(grid, n_points=6400)
    assert nearest(result.points).min() > 0.3
    assert uneven(result.points) < 0.07
    assert not result.holes


def test_repeated_rows_change_nothing():
    points = sphere(4000, 0.01)
    result = repair(np.repeat(points, 5, axis=0))
    assert np.array_equal(result.points, repair(points).points)
    assert result.summary["counts"]["repeated"] == 16_000


def test_missing_rows_are_left_out_and_counted():
    points, blank, partial = sphere(3000, 0.01), np.full((5000, 3), np.nan), sphere(300, seed=1)
    partial[:, 1] = [np.nan, np.inf, -np.inf] * 100
    result = repair(np.concatenate([blank, points, partial]))
    assert np.array_equal(result.points, repair(points).points)
    assert (result.summary["counts"]["blank"], result.summary["counts"]["partly_missing"]) == (5000, 300)
    with pytest.raises(InputError, match="missing"):
        repair(np.concatenate([points[:2000], partial]))


def _degenerate():
    rng = np.random.default_rng(0)
    along = rng.uniform(0, 100, (2000, 1))
    return {
        "collinear": 5e6 + along * [1, 2, 3] + rng.normal(0, 1e-7, (2000, 3)),
        "on an axis": along * [1, 0, 0],
        "constant columns": np.hstack([np.full((2000, 4), 7.0), sphere(2000, 0.01), np.zeros((2000, 9))]),
        "three strays": np.concatenate([sphere(2000, 0.01), [[50, 0, 0], [0, -900, 0], [1e5, 1e5, 1e5]]]),
        "three blobs": np.repeat(np.eye(3), 300, axis=0) + rng.normal(0, 1e-9, (900, 3)),
    }


@pytest.mark.parametrize("name", _degenerate())
def test_degenerate_clouds_stay_within_their_extent(name):
    points = _degenerate()[name]
    output, slack = repair(points).points, 0.02 * np.ptp(points, axis=0).max()
    assert output.shape == points.shape
    assert (points.min(0) - slack <= output).all() and (output <= points.max(0) + slack).all()
    if name in ("three strays", "constant columns"):
        assert rms(length(output[:, 4:7] if name == "constant columns" else output) - 1) < 0.005


@pytest.mark.parametrize("points", [np.eye(3), np.ones((500, 3)), np.repeat(np.eye(3), 100, axis=0)])
def test_a_few_distinct_places_are_refused(points):
    with pytest.raises(InputError, match="too few points"):
        repair(points)


@pytest.mark.parametrize("noise", [0, 0.001, 0.003])
def test_scan_lines_are_a_surface(noise):
    x, y = np.meshgrid(np.linspace(-1, 1, 401), np.linspace(-1, 1, 41))
    points = np.column_stack([x.ravel(), y.ravel(), 0.2 * np.sin(2 * x.ravel() + y.ravel())])
    result = repair(points + np.random.default_rng(0).normal(0, noise, points.shape), n_points=8000)
    output, spacing = result.points, np.sqrt(4.2 / 8000)
    assert result.estimates["dimension"] == 2 and not result.holes
    assert rms(output[:, 2] - 0.2 * np.sin(2 * output[:, 0] + output[:, 1])) < 0.002 * spacing + 0.5 * noise
    assert np.percentile(reach(output[:, :2], plane(5000)[:, :2]), 99.5) < 0.8 * spacing


def test_a_narrow_bump_survives_while_the_plane_is_smoothed():
    points, width, height = plane(40_000, 0.004), 0.04, 0.06
    points[:, 2] += height * np.exp(-(length(points[:, :2]) ** 2) / (2 * width**2))
    output = repair(points).points
    assert 0.9 * height < output[:, 2].max() < 1.1 * height
    assert rms(output[length(output[:, :2]) > 0.3, 2]) < 0.15 * 0.004


def test_only_the_marked_hole_of_a_plate_closes():
    points, marked, other = plane(12_000, 0.003), np.array([-0.4, 0, 0]), np.array([0.4, 0, 0])
    points = points[(length(points - marked) > 0.2) & (length(points - other) > 0.2)]
    output, spacing = repair(points, [(marked, 0.25)], 4000).points, np.sqrt(4 / 4000)
    assert reach(output, marked + 0.14 * plane(500)).max() < 0.8 * spacing
    assert 0.2 - 0.5 * spacing < reach(output, other) < 0.2 + 0.5 * spacing
    assert reach(denoise(points, 4000).points, [marked, other]).min() > 0.2 - 0.5 * spacing


@pytest.mark.parametrize("size", [0.01, 0.04])
def test_litter_goes_and_clumps_stay(size):
    rng = np.random.default_rng(1)
    centers = 1.6 * unit(rng.normal(size=(6, 3)))
    clumps = np.repeat(centers, 150, axis=0) + rng.normal(0, size, (900, 3))
    points = np.concatenate([sphere(15_000, 0.008), rng.uniform(-2, 2, (1500, 3)), clumps])
    output = repair(points, n_points=4000).points
    assert reach(output, centers).max() < np.sqrt(4 * np.pi / 4000)
    assert np.abs(length(output[reach(centers, output) > 0.1 + 5 * size]) - 1).max() < 0.01


def test_a_thin_wire_and_a_small_part_are_kept():
    rng = np.random.default_rng(0)
    wire = np.linspace([1.0, 0, 0], [2.0, 0, 0], 300) + rng.normal(0, 0.003, (300, 3))
    small = 0.15 * sphere(450, 0.02, seed=2) + [0, 2, 0]
    output = repair(np.concatenate([sphere(20_000, 0.003), wire, small]), n_points=6000).points
    assert reach(output, np.concatenate([wire, small])).max() < 1.2 * np.sqrt(4 * np.pi / 6000)


def test_no_row_of_a_curve_is_an_outlier_for_noise_wider_than_its_steps():
    assert denoise(sphere(6000, 0.01, columns=2), 600).summary["counts"]["outliers"] < 10


@pytest.mark.parametrize("seed", range(5))
def test_a_clean_curve_sampled_at_random_stays_whole(seed):
    turn = np.random.default_rng(seed).uniform(0, 8 * np.pi, 1500)
    steps = np.diff(np.sort(denoise(np.column_stack([np.cos(turn), np.sin(turn), 0.15 * turn])).points[:, 2]))
    assert steps.max() < 2.5 * steps.mean()


def test_crossing_sheets_keep_their_places():
    points = np.concatenate([plane(10_000, 0.004), plane(10_000, 0.004, seed=1)[:, [0, 2, 1]]])
    result = repair(points, n_points=6000)
    assert rms(np.abs(result.points[:, 1:]).min(1)) < 0.5 * 0.004
    assert not result.holes


@pytest.mark.parametrize("noise", [0.02, 0.04])
def test_an_open_border_stays_in_heavy_noise(noise):
    output, spacing = repair(plane(40_000, noise), n_points=2500).points, np.sqrt(4 / 2500)
    beyond = np.abs(output[:, :2]).max(1) - 1
    assert beyond.max() < 2 * noise  # the input reaches twice as far
    assert np.mean(beyond > 0.5 * spacing) < 0.005
    assert np.percentile(reach(output, plane(10_000, seed=1)), 99.5) < spacing
    assert rms(output[:, 2]) < 0.15 * noise


@pytest.mark.parametrize("spacings", [4, 9])
def test_noise_of_many_spacings_does_not_make_a_solid(spacings):
    noise = spacings * np.sqrt(4 * np.pi / 150_000)
    result = repair(sphere(150_000, noise), n_points=5000)
    assert (result.estimates["dimension"], result.estimates["noise"]) == (2, pytest.approx(noise, rel=0.1))
    assert rms(length(result.points) - 1) < 0.1 * noise


def test_a_dense_solid_plate_stays_solid():
    points = np.random.default_rng(0).uniform(0, 1, (60_000, 3)) * [1, 1, 0.3]
    result = repair(points, n_points=3000)
    assert result.estimates["dimension"] == 3
    assert np.std(result.points[:, 2]) == pytest.approx(0.3 / np.sqrt(12), rel=0.15)


def test_clusters_are_said_to_be_no_manifold():
    rng = np.random.default_rng(0)
    points = np.repeat(rng.normal(0, 0.5, (8, 300)), 100, axis=0) + rng.normal(size=(800, 300))
    result = repair(points)
    assert not result.estimates["manifold"] and not result.holes
    assert length(result.points[:, None] - points.reshape(8, 100, 300).mean(1)).min(1).max() < 8  # 12 apart


@pytest.mark.parametrize("n_points", [400, 12_000])
def test_a_solid_of_six_dimensions_is_even_with_few_points_or_many(n_points):
    result = denoise(datasets.cylinder_6d().points, n_points)
    assert result.summary["status"] == "converged"
    assert uneven(result.points @ np.linalg.svd(result.points[:400], full_matrices=False)[2][:10].T) < 0.1


def test_the_summary_says_when_no_even_sample_was_found(monkeypatch):
    monkeypatch.setattr("rmlop_dask.engine.stages.starting._ROUNDS", 0)
    result = repair(sphere(2000), [([0, 0, 1], 0.2)], 500)
    assert (len(result), result.summary["status"], result.holes[0].status) == (500, "not even", "cannot be closed")
    assert "no even sample" in describe(result.summary)


@pytest.mark.parametrize("seed", range(4))
def test_a_gap_that_chance_left_is_not_as_uncertain_as_a_border(seed):
    uncertainty = repair(sphere(20_000, 0.01, seed=seed), [], 10_000).uncertainty
    assert uncertainty.max() < 3 * np.median(uncertainty)
