"""Finding holes: none where there are none, and nearly all that are clear."""

import numpy as np
import pytest
from truth import length, plane, reach, sphere, tube

from rmlop_dask import datasets, find_holes, repair


def _ring(count, seed):
    points = plane(3 * count, seed=seed)
    return points[abs(length(points) - 0.75) < 0.25][:count]


def _helix(count, seed):
    turn = np.random.default_rng(seed).uniform(0, 5 * np.pi, count)
    return np.column_stack([np.cos(turn), np.sin(turn), turn / 5 - 1.5])


# A name's sampler, dimension, volume, number of rows, and a place for a hole.
CLOUDS = {
    "sphere": (lambda n, s: sphere(n, seed=s), 2, 4 * np.pi, 6000, [0, 0, 1]),
    "plane": (lambda n, s: plane(n, seed=s), 2, 4, 5000, [0.2, 0, 0]),
    "tube": (lambda n, s: tube(n, seed=s), 2, 3 * np.pi, 6000, [0, 0.5, 0]),
    "circle": (lambda n, s: np.pad(sphere(n, seed=s, columns=2), ((0, 0), (0, 1))), 1, 2 * np.pi, 1000, [0, 1, 0]),
    "helix": (_helix, 1, 16, 2000, [0, 1, np.pi / 2 - 1.5]),
    "3-sphere": (lambda n, s: sphere(n, seed=s, columns=4), 3, 2 * np.pi**2, 6000, [0, 0, 0, 1]),
    "ring": (_ring, 2, 0.75 * np.pi, 4000, [0, 0.75, 0]),
    "two spheres": (lambda n, s: sphere(n, seed=s) + np.outer(np.arange(n) % 2, [2.3, 0, 0]), 2, 25, 8000, [0, 0, 1]),
}


def _cloud(seed, spacings=0):
    """A cloud of the seed's shape, columns, scale, evenness and noise; and a hole of some spacings in radius."""
    rng = np.random.default_rng(seed)
    draw, dimension, volume, count, place = list(CLOUDS.values())[seed % len(CLOUDS)]
    points, spacing = draw(4 * count, seed), (volume / count) ** (1 / dimension)
    # The density falls up to eightfold along x, and the hole is measured in the spacings round it.
    shares = rng.choice([1, 8]) ** (np.clip(np.append(points[:, 0], place[0]), -1, 1) / 2 - 0.5)
    share, spacing = shares[:-1], spacing * (shares.mean() / shares[-1]) ** (1 / dimension)
    points = points[rng.uniform(size=len(points)) < share][:count]
    radius = spacings * spacing * (2.5 if dimension == 1 else 1)
    points = points[length(points - place) >= radius]
    columns, scale = max(rng.choice([3, 3, 10, 64, 256]), points.shape[1]), 10.0 ** rng.uniform(-3, 3)
    axes = np.linalg.qr(rng.normal(size=(columns, points.shape[1])))[0].T
    noise = rng.normal(0, rng.choice([0, 0.1, 0.3]) * spacing * np.sqrt(3 / columns), (len(points), columns))
    return scale * (points @ axes + noise), scale * (place @ axes), scale * radius


@pytest.mark.parametrize("seed", range(50))
def test_whole_clouds_have_no_holes(seed):
    assert not find_holes(_cloud(seed)[0])


def test_holes_of_four_spacings_are_found():
    missed = []
    for seed in range(100, 140):
        points, center, radius = _cloud(seed, 4)
        holes = find_holes(points)
        assert len(holes) <= 1, seed
        if not (holes and length(holes[0].center - center) < 0.6 * radius and 0.8 < holes[0].radius / radius < 2):
            missed.append(seed)
    assert len(missed) <= 2, missed


def test_a_hole_a_few_spacings_from_the_border_of_a_narrow_trough_is_found():
    found = [len(find_holes(datasets.cylinder(rng=seed).points, n_points=230)) for seed in range(40)]
    assert max(found) == 1 and sum(found) >= 35


def test_the_middle_of_a_ring_is_left_open_unless_a_radius_allows():
    points = _ring(6000, 0)
    result = repair(points)
    assert not result.holes and len(result.left_open) == 1
    assert reach(result.points, [0, 0, 0]) > 0.48
    assert reach(repair(points, max_hole_radius=0.6).points, [0, 0, 0]) < 0.03


def test_given_holes_turn_finding_off():
    points = sphere(8000, 0.005)
    points = points[length(points - [0, 0, 1]) > 0.3]
    assert reach(repair(points, []).points, [0, 0, 1]) > 0.27
    assert reach(repair(points, find_holes(points)).points, [0, 0, 1]) < 0.04


def test_a_found_centre_is_right_in_every_column():
    cloud = datasets.curled_torus(12_000, noise=0.002)
    centers = np.array([hole.center for hole in find_holes(cloud.points, sketch_size=6)])
    assert len(centers) == 2
    assert all(reach(centers, center) < radius for center, radius in cloud.holes)


@pytest.mark.parametrize(("seed", "n_points"), [(0, 400), (1, 1000), (2, 400), (3, 700)])
def test_the_list_is_what_repair_fills_even_where_holes_are_barely_clear(seed, n_points):
    points = plane(4000, seed=seed)
    centers = [(x, y) for x in (-0.6, 0, 0.6) for y in (-0.6, 0, 0.6)]
    points = points[(np.linalg.norm(points[:, None, :2] - centers, axis=2) > np.linspace(0.06, 0.18, 9)).all(1)]
    filled = [hole for hole in repair(points, n_points=n_points, max_steps=0).holes if hole.status == "filled"]
    assert filled
    listed = find_holes(points, n_points=n_points)
    assert [(*hole.center, hole.radius) for hole in listed] == [(*hole.center, hole.radius) for hole in filled]
