"""Holes of awkward shapes, marked and found."""

import numpy as np
import pytest
from scipy.spatial import KDTree
from truth import length, nearest, parts, plane, reach, rms, sphere, tube

from rmlop_dask import repair

POLE = np.array([0.0, 0, 1])


def _cut(points, inside):
    """Whether each point is near the north pole, where `inside` says by its x and y."""
    return (points[:, 2] > 0) & inside(points[:, 0], points[:, 1])


SHAPES = {
    "L": (lambda x, y: (np.maximum(abs(x), abs(y)) < 0.35) & ((x < -0.1) | (y < -0.1)), 0.55),
    "C": (lambda x, y: (abs(np.hypot(x, y) - 0.33) < 0.1) & (x < 0.2), 0.5),
    "slit": (lambda x, y: (abs(x) < 0.5) & (abs(y) < 0.08), 0.6),
    "island": (lambda x, y: (np.hypot(x, y) < 0.45) & (np.hypot(x - 0.05, y) > 0.15), 0.52),
    "two discs": (lambda x, y: np.hypot(abs(x) - 0.2, y) < 0.25, 0.52),
}


def _check(result, missing, distance, area, error):
    spacing, filled = np.sqrt(area / len(result)), result.hole >= 0
    assert np.percentile(reach(result.points, missing), 99) < np.hypot(0.8, error) * spacing
    assert rms(distance(result.points[filled])) < error * spacing
    assert nearest(result.points)[filled].mean() == pytest.approx(nearest(result.points)[~filled].mean(), rel=0.05)


@pytest.mark.parametrize("marked", [True, False])
@pytest.mark.parametrize("name", SHAPES)
def test_odd_holes_follow_the_sphere(name, marked):
    (inside, radius), points, truth = SHAPES[name], sphere(25_000, 0.004), sphere(60_000, seed=1)
    result = repair(points[~_cut(points, inside)], [(POLE, radius)] if marked else "auto", 7000)
    _check(result, truth[_cut(truth, inside)], lambda q: length(q) - 1, 4 * np.pi, 0.1)


def test_overlapping_marks_fill_as_one():
    (inside, _), points, truth = SHAPES["two discs"], sphere(25_000, 0.004), sphere(60_000, seed=1)
    result = repair(points[~_cut(points, inside)], [([x, 0, 0.98], 0.3) for x in (-0.2, 0.2)], 7000)
    _check(result, truth[_cut(truth, inside)], lambda q: length(q) - 1, 4 * np.pi, 0.1)
    assert [hole.status for hole in result.holes] == ["filled", "filled"]


@pytest.mark.parametrize("spacings", [30, 50])
def test_a_hole_many_spacings_in_radius(spacings):
    points, truth = sphere(90_000, 0.002), sphere(90_000, seed=1)
    radius = spacings * np.sqrt(4 * np.pi / 40_000)
    result = repair(points[length(points - POLE) > radius], [(POLE, 1.1 * radius)], 40_000)
    _check(result, truth[length(truth - POLE) < radius], lambda q: length(q) - 1, 4 * np.pi, spacings / 60)


def test_a_trend_in_a_measurement_carries_across_a_hole():
    points = plane(12_000, 0.002)
    points = points[length(points) > 0.4]
    result = repair(points, [([0, 0, 0], 0.45)], 4000, attributes={"heat": points[:, 0]})
    assert np.abs(result.attributes["heat"] - result.points[:, 0])[result.hole == 0].max() < 0.06


def test_a_band_round_a_tube_is_bridged_and_its_ends_stay_open():
    points, truth = tube(20_000, 0.004), tube(30_000, seed=1)
    result = repair(points[abs(points[:, 2]) > 0.2], [([0, 0, 0], 0.6)], 6000)
    _check(result, truth[abs(truth[:, 2]) < 0.2], lambda q: length(q[:, :2]) - 0.5, 3 * np.pi, 0.1)
    assert length(result.points[:, :2]).min() > 0.48


def test_a_marked_end_of_a_tube_is_capped_and_the_other_stays_open():
    result = repair(tube(20_000, 0.004), [([0, 0, 1.6], 0.7)], 6000)
    near_axis = result.points[length(result.points[:, :2]) < 0.1, 2]
    assert result.holes[0].status == "filled" and len(near_axis) and 1.5 < near_axis.min() <= near_axis.max() < 2.3


def test_a_marked_bay_is_filled_even_beside_a_marked_hole():
    points = plane(12_000, 0.003)
    balls = [([0.85, 0, 0], 0.25), ([0.4, 0, 0], 0.15)]
    points = points[np.all([length(points - center) > radius for center, radius in balls], axis=0)]
    result = repair(points, [(center, 1.1 * radius) for center, radius in balls], 3000)
    assert reach(result.points, [[0.75, 0, 0], [0.4, 0, 0]]).max() < 0.04


def test_a_flat_fill_spans_a_lake_and_a_curved_one_does_not():
    points = plane(30_000, 0.002)
    points[:, 2] += 0.5 * (np.hypot(abs(points[:, 0]) - 0.5, points[:, 1]) ** 2 - 0.09)  # two bowls
    points = points[np.hypot(abs(points[:, 0]) - 0.5, points[:, 1]) > 0.3]
    holes = [{"center": [-0.5, 0, 0], "radius": 0.35, "fill": "flat"}, ([0.5, 0, 0], 0.35)]
    result = repair(points, holes, 8000)
    assert np.abs(result.points[result.hole == 0, 2]).max() < 0.006
    assert result.points[result.hole == 1, 2].min() == pytest.approx(-0.045, abs=0.01)


def test_marks_with_nothing_to_close_harm_nothing():
    points = plane(12_000, 0.003)
    result = repair(points, [([0, 0, 0], 0.3), ([1.15, 0, 0], 0.3)], 3000)
    assert [hole.status for hole in result.holes] == ["nothing missing", "cannot be closed"]
    assert (result.hole == -1).all() and not result.tau.any()
    assert np.abs(result.points[:, :2]).max() < 1 + 0.5 * np.sqrt(4 / 3000) and rms(result.points[:, 2]) < 0.0006


def _views(angles, number):
    """Pictures of a spot that goes round a ring of 120 pixels, in one of three rings."""
    rows = np.zeros((len(angles), 3, 120))
    rows[:, number] = np.exp(6 * (np.cos(np.linspace(0, 2 * np.pi, 120, endpoint=False) - angles[:, None]) - 1))
    return rows.reshape(len(angles), -1)


def test_sparse_winding_loops_stay_apart_and_a_marked_arc_is_bridged():
    angles = np.linspace(0, 2 * np.pi, 72, endpoint=False)
    loops = [_views(angles, number) for number in range(3)]
    step, cut = length(loops[0][0] - loops[0][1]), loops[0][20:26]
    points = np.delete(np.concatenate(loops), range(20, 26), axis=0)
    result = repair(points, [(cut.mean(0), 1.15 * length(cut - cut.mean(0)).max())])
    labels = parts(result.points, 1.6 * step)
    assert result.estimates["dimension"] == 1 and len(set(labels)) == 3
    assert np.sort(KDTree(result.points).query(result.points, 3)[0])[:, 2].max() < 1.6 * step  # no curve ends
    assert reach(result.points, cut).max() < 1.3 * step  # without the fill, 3.2
    assert reach(result.points, np.concatenate(loops[1:])).max() < 0.6 * step
