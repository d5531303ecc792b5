"""Clouds whose parts differ in dimension, noise and density: each part is judged by itself."""

import numpy as np
import pytest
from truth import length, nearest, plane, reach, rms, sphere, unit

from rmlop_dask import InputError, denoise, plan, repair, smooth

NOISE = 0.002
PARTS = {"ground": slice(0, 12_000), "wire": slice(12_000, 12_200), "crown": slice(12_200, 15_200)}
STRAYS = slice(15_200, None)


def scene(seed):
    """A plane, a wire and a ball of foliage, with a few strays; and where each row truly is."""
    rng = np.random.default_rng(seed)
    wire = np.linspace([-1, 0.6, 0.5], [1, 0.6, 0.5], 200)
    crown = 0.3 * unit(rng.normal(size=(3000, 3))) * rng.random((3000, 1)) ** (1 / 3) + [0, -0.4, 0.5]
    strays = [[0.7, 0, 0.3], [-0.7, 0.1, 0.25], [0.5, -0.8, -0.3], [-0.8, -0.8, 0.6]]
    clean = np.concatenate([plane(12_000, seed=seed), wire, crown, strays])
    return clean + rng.normal(0, NOISE, clean.shape), clean


@pytest.mark.parametrize("seed", range(3))
def test_smooth_cleans_each_part_in_its_own_dimension_and_leaves_foliage_alone(seed):
    points, _ = scene(seed)
    result = smooth(points)
    for (name, rows), dimension in zip(PARTS.items(), (2, 1, 0), strict=True):
        assert np.mean(result.dimension[rows] == dimension) > 0.95, name
        assert result.outlier[rows].mean() < 0.01, name
    assert rms(result.points[PARTS["ground"], 2]) < 0.15 * NOISE
    assert rms(result.points[PARTS["wire"], 1:] - [0.6, 0.5]) < 0.6 * NOISE
    assert result.outlier[STRAYS].all()
    stayed = result.dimension == 0
    assert np.array_equal(result.points[stayed], points[stayed])
    assert length(result.points - points).max() < 6 * NOISE
    shares = result.summary["changes"]
    assert (shares["surface"], shares["no_manifold"]) == pytest.approx((12_000 / 15_204, 3000 / 15_204), abs=0.01)


@pytest.mark.parametrize("chunk_size", [None, 2000])
def test_a_sample_keeps_every_part_and_invents_nothing(chunk_size):
    (points, clean), spacing = scene(3), 0.04
    result = denoise(points, spacing=spacing, chunk_size=chunk_size)
    output, dimension = result.points, result.dimension
    assert (result.summary["status"], result.hole.max()) == ("converged", -1)
    assert reach(output, clean[: STRAYS.start]).max() < 1.5 * spacing
    assert reach(output, clean[STRAYS]).min() > 3 * spacing
    assert np.abs(output[dimension == 2, 2]).max() < NOISE
    assert length(output[dimension == 1, 1:] - [0.6, 0.5]).max() < 3 * NOISE
    assert reach(points, output[dimension == 0]).max() < 1e-12
    assert np.percentile(nearest(output[dimension == 0]), 5) > 0.75 * spacing


@pytest.mark.parametrize("n_points", [1500, 15_000, 30_000])
def test_a_scene_gives_the_points_that_were_asked_for(n_points):
    result = denoise(scene(4)[0], n_points)
    assert len(result.points) == len(np.unique(result.points, axis=0)) == n_points
    assert result.summary["status"] == "converged"


@pytest.mark.parametrize("spacing", [0.015, 0.05, 0.15])
def test_spacing_is_the_distance_between_neighbours(spacing):
    points = sphere(8000, NOISE)
    result = denoise(points, spacing=spacing)
    assert np.median(nearest(result.points)) == pytest.approx(spacing, rel=0.06)
    assert plan(points, spacing=spacing).n_points == pytest.approx(len(result), rel=0.25)


def test_spacing_holds_on_a_curve():
    turn = np.random.default_rng(0).uniform(0, 2 * np.pi, 3000)
    output = denoise(np.column_stack([np.cos(turn), np.sin(turn), 0 * turn]), spacing=0.05).points
    assert np.median(nearest(output)) == pytest.approx(0.05, rel=0.06)


def test_noise_that_grows_twentyfold_is_removed_and_detail_under_it_elsewhere_stays():
    rng, points = np.random.default_rng(0), plane(40_000)
    truth = np.where(points[:, 0] < -0.3, 0.004 * np.sin(40 * points[:, 1]), 0)
    noise = 0.0003 * 20 ** np.clip(points[:, 0] + 0.5, 0, 1)
    points[:, 2] = truth + rng.normal(0, noise)
    error = smooth(points).points[:, 2] - truth
    assert rms(error[points[:, 0] > 0.5]) < 0.2 * 0.006
    assert rms(error[points[:, 0] < -0.5]) < 0.0003


def test_a_part_a_thousand_times_sparser_is_kept():
    sparse = plane(40, 0.001, seed=1) + np.array([2, 0, 0])
    points = np.concatenate([plane(40_000, 0.001), sparse])
    assert not smooth(points).outlier[40_000:].any()
    assert reach(denoise(points, 5000).points, sparse).max() < 0.1  # a third of their spacing


def test_a_forest_is_not_taken_for_noise():
    rng, points = np.random.default_rng(0), plane(30_000, 0.0005)
    leafy = (rng.random(30_000) < 0.8) & (length(points[:, :2]) > 0.35)
    points[leafy, 2] += rng.uniform(0, 0.12, leafy.sum())
    result = smooth(points)
    assert result.estimates["noise"] == pytest.approx(0.0005, rel=0.3)
    assert length(result.points - points).max() < 0.005
    assert result.outlier.mean() < 0.01


@pytest.mark.parametrize("wires", [2, 3])
def test_wires_side_by_side_are_not_joined(wires):
    rng, sides = np.random.default_rng(wires), 0.12 * np.arange(wires)
    lines = np.concatenate([np.linspace([-1, side, 0.6], [1, side, 0.6], 100) for side in sides])
    output = denoise(np.concatenate([plane(8000, 0.001), lines + rng.normal(0, 0.001, lines.shape)])).points
    assert np.abs(output[output[:, 2] > 0.3, 1:2] - sides).min(1).max() < 0.005
    assert reach(output, lines).max() < 0.025


def test_rings_are_joined_when_the_dimension_is_given():
    angles = [(t, p) for t in np.linspace(0.1, 3.04, 15) for p in np.arange(0, 2 * np.pi, 0.015 / np.sin(t))]
    up, turn = np.transpose(angles)
    rings = np.column_stack([np.sin(up) * np.cos(turn), np.sin(up) * np.sin(turn), np.cos(up)])
    output = denoise(rings + np.random.default_rng(0).normal(0, 0.001, rings.shape), dimension=2).points
    assert np.percentile(reach(output, sphere(2000)), 95) < 0.06  # the rings are 0.21 apart
    assert rms(length(output) - 1) < 0.002


def test_mixed_pixels_between_two_depths_become_no_wall():
    rng, (u, v) = np.random.default_rng(1), np.mgrid[-0.5:0.5:90j, -0.5:0.5:90j].reshape(2, -1)
    depth, mixed = np.where(u < 0, 1.0, 1.6), np.abs(u) < 0.012
    depth[mixed] = rng.uniform(1, 1.6, mixed.sum())
    depth += rng.normal(0, 0.002, len(depth))
    output = denoise(np.column_stack([u * depth, v * depth, depth])).points
    assert np.sum(np.abs(output[:, 2] - 1.3) < 0.22) <= np.sum(np.abs(depth - 1.3) < 0.22)


def test_rounded_depths_are_noise():
    u, v = np.mgrid[0:1:80j, 0:1:80j].reshape(2, -1)
    truth = 0.12 * u - 0.04 * v
    depth = np.round(truth / 0.012) * 0.012
    assert rms(smooth(np.column_stack([u, v, depth])).points @ [-0.12, 0.04, 1]) < 0.5 * rms(depth - truth)


def test_outliers_can_be_kept():
    points = scene(5)[0]
    assert not smooth(points, keep_outliers=True).outlier.any()
    assert reach(denoise(points, spacing=0.05, keep_outliers=True).points, points[STRAYS]).max() < 1e-12


@pytest.mark.parametrize(
    ("name", "value"),
    [("noise", 1e30), ("attraction_radius", 1e-30), ("repulsion_radius", 5), ("spacing", 1e-6), ("spacing", 1e6)],
)
def test_a_length_that_the_cloud_cannot_have_is_refused(name, value):
    with pytest.raises(InputError, match=name):
        repair(plane(900, NOISE), **{name: value})


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("noise", 20),
        ("attraction_radius", 1e-8),
        ("attraction_radius", 20),
        ("repulsion_radius", 0.3),
        ("spacing", 20),
    ],
)
def test_the_most_extreme_lengths_that_are_taken_stay_on_the_cloud(name, value):
    points = plane(900, NOISE)
    assert reach(points, repair(points, **{name: value}).points).max() < 0.3


@pytest.mark.parametrize(("count", "noise"), [(3000, 0.002), (3000, 0.004), (1000, 0.01), (500, 0.02)])
def test_a_circle_with_noise_as_wide_as_its_steps_is_a_curve(count, noise):
    rng = np.random.default_rng(1)
    turn = rng.uniform(0, 2 * np.pi, count)
    result = smooth(np.column_stack([np.cos(turn), np.sin(turn), 0 * turn]) + rng.normal(0, noise, (count, 3)))
    assert (result.dimension == 1).mean() > 0.99
    assert rms(result.points[:, 2]) < 0.25 * noise


@pytest.mark.parametrize("seed", range(3))
def test_columns_of_uniform_noise_are_dropped(seed):
    points = np.pad(plane(800, seed=seed), ((0, 0), (0, 57))) + np.random.default_rng(9).uniform(-0.05, 0.05, (800, 60))
    assert rms(denoise(points, 200).points[:, 2:]) < 0.003
