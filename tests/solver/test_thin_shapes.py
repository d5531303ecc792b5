"""Shapes that are hardly thicker than their noise or their spacing, and thick things that only look like them."""

import numpy as np
import pytest
from scipy.spatial import KDTree

import rmlop_dask as rmlop
from rmlop_dask.method.geometry.tree import build, search_buffer
from rmlop_dask.method.likelihood.mixture import Schedule, fit_tiles
from rmlop_dask.method.likelihood.tiles import MOST_TILES, NO_TILE, seat_rows, share_rows
from rmlop_dask.method.placing.sampling import thin

NOISE = 0.02


def directions(rng, count):
    ways = rng.normal(size=(count, 3))
    return ways / np.linalg.norm(ways, axis=1, keepdims=True)


def shell(rng, count, radius, half):
    """A hollow ball's two faces, `half` to either side of `radius`."""
    return directions(rng, count) * (radius + rng.choice([-half, half], (count, 1)))


def ring(rng, count, tube):
    along, around = rng.uniform(0, 2 * np.pi, (2, count))
    reach = 1 + tube * np.cos(around)
    return np.column_stack([reach * np.cos(along), reach * np.sin(along), tube * np.sin(around)])


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


@pytest.mark.parametrize("verb", [rmlop.smooth, rmlop.denoise])
def test_a_tube_two_noises_in_radius_keeps_its_thickness(verb):
    rng, tube = np.random.default_rng(0), 2 * NOISE
    result = verb(ring(rng, 8000, tube) + rng.normal(0, NOISE, (8000, 3)), dimension=2)
    radii = np.hypot(np.hypot(*result.points[:, :2].T) - 1, result.points[:, 2])
    assert result.estimates["noise"] == pytest.approx(NOISE, rel=0.2)
    assert radii.mean() == pytest.approx(tube, rel=0.2)
    assert rms(radii - tube) < 0.7 * NOISE


@pytest.mark.parametrize("chunk_size", [None, 4000])
def test_the_faces_of_a_wall_four_noises_thick_stay_two(chunk_size):
    rng, half = np.random.default_rng(1), 2 * NOISE
    cloud = shell(rng, 12_000, 0.4, half) + rng.normal(0, NOISE, (12_000, 3))
    result = rmlop.smooth(cloud, chunk_size=chunk_size)
    depths = np.abs(np.linalg.norm(result.points, axis=1) - 0.4)
    assert result.estimates["noise"] == pytest.approx(NOISE, rel=0.2)
    assert rms(depths - half) < 0.6 * NOISE


def test_an_exact_sample_of_a_wall_one_spacing_thick_is_upsampled_on_its_faces():
    rng, half = np.random.default_rng(2), 0.025
    sides = 0.35 + rng.choice([-half, half], (60_000, 1))
    dense = rng.uniform(-1, 1, (60_000, 3))
    dense[np.arange(60_000), rng.integers(3, size=60_000)] = rng.choice([-1, 1], 60_000)
    cloud = (dense * sides)[thin(dense * sides, 0.045)]
    depths = np.abs(np.abs(rmlop.denoise(cloud, n_points=4 * len(cloud)).points).max(1) - 0.35)
    assert np.median(np.abs(depths - half)) < 0.25 * half


def crowns(rng):
    inside = directions(rng, 12_000) * rng.random((12_000, 1)) ** (1 / 3)
    return inside + (rng.random((24, 3)) * [16, 16, 2])[rng.integers(24, size=12_000)]


def canopy(rng):
    tops = rng.random((300, 2))
    places = rng.random((12_000, 2))
    return np.column_stack([places, -KDTree(tops).query(places)[0] - rng.exponential(0.02, 12_000)])


@pytest.mark.parametrize("thick", [crowns, canopy, lambda rng: rng.random((12_000, 3))])
def test_what_is_thick_all_through_is_not_taken_for_a_blurred_surface(thick, monkeypatch):
    monkeypatch.setattr("rmlop_dask.method.surface.tiled.fit_tiles", lambda *_: pytest.fail("tiles were fitted"))
    cloud = thick(np.random.default_rng(3))
    assert rmlop.smooth(cloud).points.shape == cloud.shape


def test_tiles_are_a_density_and_leave_a_far_row_alone():
    rng, found = np.random.default_rng(4), search_buffer(MOST_TILES)
    cloud = 0.2 * directions(rng, 3000) + rng.normal(0, NOISE, (3000, 3))
    tiles = fit_tiles(build(cloud)[0], NOISE, Schedule())
    everywhere = build(rng.uniform(-0.3, 0.3, (100_000, 3)))[0]
    assert share_rows(everywhere, tiles, found).density.mean() * 0.6**3 == pytest.approx(tiles.tree.size, rel=0.08)
    shifts, homes = seat_rows(build(np.zeros((1, 3)))[0], tiles, found)
    assert homes[0] == NO_TILE
    assert not shifts.any()
