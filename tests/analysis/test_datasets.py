import numpy as np
import pytest

from rmlop_dask import InputError, datasets

SHAPES = {
    "sphere": (2, 3),
    "torus": (2, 3),
    "sheet": (2, 3),
    "knot": (1, 3),
    "curled_torus": (2, 64),
    "images": (2, 1024),
    "cylinder": (2, 60),
    "cylinder_6d": (6, 60),
    "cone": (3, 60),
}


@pytest.mark.parametrize("name", SHAPES)
def test_clean_rows_lie_on_the_shape_and_outside_its_holes(name):
    cloud = getattr(datasets, name)(150, noise=0)
    assert (cloud.shape.dimension, cloud.shape.columns) == SHAPES[name]
    assert cloud.points.shape == (150, SHAPES[name][1])
    assert cloud.shape.distance(cloud.points).max() < 1e-6
    assert cloud.holes
    for center, radius in cloud.holes:
        assert np.linalg.norm(cloud.points - center, axis=1).min() >= radius


def test_volumes_are_those_of_geometry():
    assert datasets.sphere(1).shape.volume == pytest.approx(4 * np.pi, rel=1e-3)
    assert datasets.torus(1).shape.volume == pytest.approx(4 * np.pi**2 * 0.4, rel=1e-3)
    assert datasets.cylinder(1).shape.volume == pytest.approx(2 * np.sqrt(60) * 1.5 * 1.4 * np.pi, rel=1e-3)


def test_a_sample_is_even_by_area():
    heights = datasets.sphere(1).shape.sample(40_000)[:, 0]  # uniform on a sphere, by Archimedes
    assert np.histogram(heights, 8, (-1, 1))[0] == pytest.approx(5000, rel=0.05)


def test_distance_is_measured_to_the_border_too():
    shape = datasets.sheet(1).shape
    beyond = np.array([[0, 1.5, 0], [0, np.pi / 4, 0.2]])  # the sheet is level along x = 0 and along y = pi / 4
    assert shape.distance(beyond) == pytest.approx([0.5, 0.2], abs=1e-4)


def test_noise_has_the_size_asked_for():
    radii = np.linalg.norm(datasets.sphere(20_000, noise=0.02).points, axis=1)
    assert radii.std() == pytest.approx(0.02, rel=0.03)
    assert np.abs(datasets.cone(noise=0.05).points[:, 4:]).max() == pytest.approx(0.05, rel=0.01)


def test_lazy_rows_are_the_eager_ones_and_the_seed_decides_them():
    eager, lazy = (datasets.images(1100, rng=3, lazy=lazy).points for lazy in (False, True))
    assert lazy.numblocks == (2, 1)
    assert np.array_equal(eager, lazy.compute())
    assert len(np.unique(eager[:, 0])) == 1100
    assert not np.array_equal(datasets.knot(9, rng=1).points, datasets.knot(9, rng=2).points)


def test_a_huge_cloud_draws_only_the_blocks_that_are_used():
    points = datasets.sphere(10**10, noise=0, lazy=True).points
    assert points.shape == (10**10, 3)
    assert np.linalg.norm(points[-5:].compute(), axis=1) == pytest.approx(1)


def test_holes_can_be_given_or_left_out():
    assert datasets.sphere(10, holes=False).holes == []
    assert datasets.sphere(2000, noise=0, holes=[((0, 0, 1), np.sqrt(2))]).points[:, 2].max() <= 0


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"n_points": 0}, "n_points"), ({"noise": -1}, "noise"), ({"holes": [((0, 0, 0), 5)]}, "cover all")],
)
def test_bad_options_are_named(options, cause):
    with pytest.raises(InputError, match=cause):
        datasets.sphere(**options)
