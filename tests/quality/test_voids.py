"""Real holes, and only those: voids of any shape, rough ground, water, shadows, openings and polygons."""

import json

import numpy as np
import pytest
from scipy.interpolate import LinearNDInterpolator
from truth import length, reach, rms

from rmlop_dask import InputError, fill_holes, find_holes, repair
from rmlop_dask.cli import main

SIDE = 110  # rows are about 1 apart
ORIGIN = np.array([500_000, 4_000_000, 300])


def _plan(seed=0, side=SIDE):
    return np.random.default_rng(seed).uniform(-side / 2, side / 2, (side * side, 2))


def _rough(plan, seed=0):
    """Ground with waves of every length, as real ground has."""
    rng = np.random.default_rng(seed)
    rates, angles = np.geomspace(0.03, 1.5, 120), rng.uniform(0, 2 * np.pi, 120)
    waves = rates * np.array([np.cos(angles), np.sin(angles)])
    return np.c_[plan, np.sin(plan @ waves + rng.uniform(0, 7, 120)) @ (0.02 * rates**-0.9)]


def _level(plan, noise=0.02):
    return np.c_[plan, np.random.default_rng(1).normal(0, noise, len(plan))]


def _new(result):
    return result.points[result.hole >= 0]


def _square(x, y, half):
    corners = [[x + half * u, y + half * v] for u, v in ((-1, -1), (1, -1), (1, 1), (-1, 1), (-1, -1))]
    return {"type": "Polygon", "coordinates": [corners]}


FOOTPRINTS = {
    "L": lambda x, y: (np.maximum(abs(x), abs(y)) < 16) & ((x < -6) | (y < -6)),
    "courtyard": lambda x, y: abs(np.maximum(abs(x), abs(y)) - 11) < 5,
    "winding": lambda x, y: (abs(x) < 35) & (abs(y - 9 * np.sin(x / 6)) < 5),
}


@pytest.mark.parametrize("name", FOOTPRINTS)
def test_a_void_of_any_shape_in_rough_ground_is_closed_and_beats_triangles(name):
    ground = _rough(_plan())
    gone = FOOTPRINTS[name](*ground[:, :2].T)
    result = fill_holes(ground[~gone])
    (hole,), withheld = result.holes, ground[gone]
    assert hole.status == "filled" and hole.area == pytest.approx(gone.sum(), rel=0.25)
    assert reach(result.points[:, :2], withheld[:, :2]).max() < 2

    def miss(points):
        return rms(LinearNDInterpolator(points[:, :2], points[:, 2])(withheld[:, :2]) - withheld[:, 2])

    assert miss(result.points) < miss(ground[~gone])
    new = _new(result)
    assert 0.4 < rms(new[:, 2] - _rough(new[:, :2])[:, 2]) / rms(result.uncertainty[result.hole >= 0]) < 2.5


def test_many_close_holes_are_each_found_and_closed():
    plan = _plan(side=96)
    result = repair(_level(plan[length(plan % 12 - 6) > 4]))
    assert [hole.status for hole in result.holes].count("filled") >= 60  # of 64, some of which open on the border
    assert reach(result.points, [[x, y, 0] for x in range(-30, 31, 12) for y in range(-30, 31, 12)]).max() < 1.2


def test_a_void_across_a_terrace_is_closed():
    ground = _level(_plan())
    ground[:, 2] += 3.5 * np.floor(ground[:, 0] / 25)
    new = _new(fill_holes(ground[length(ground[:, :2]) > 8]))
    assert reach(new[:, :2], _plan(1, 8)).max() < 1.5 and -4.5 < new[:, 2].min() < new[:, 2].max() < 1


def test_a_lake_is_level_unless_a_curved_fill_is_forced():
    plan = _plan()
    ground = _rough(plan) * [1, 1, 0.3] + np.outer(0.008 * (plan[:, 0] ** 2 + 3 * plan[:, 1] ** 2), [0, 0, 1])
    land = ground[ground[:, 2] > 3]
    assert np.abs(_new(fill_holes(land))[:, 2] - 3).max() < 0.4
    assert _new(fill_holes(land, fill="curved"))[:, 2].min() < 2


def _wall(corner, along, up, seed):
    count = int(length(along) * length(up))
    return corner + np.random.default_rng(seed).random((count, 2)) @ np.array([along, up], float)


def _noisy(*parts):
    points = np.concatenate(parts)
    return points + np.random.default_rng(2).normal(0, 0.02, points.shape)


@pytest.mark.parametrize("marked", [False, True])
def test_a_shadow_is_filled_on_the_table_and_no_wall_is_built(marked):
    table, (turn, z) = _plan(), np.random.default_rng(1).uniform([np.pi / 2, 0], [1.5 * np.pi, 20], (500, 2)).T
    table = table[length(table - np.c_[table[:, 0].clip(-15, 20), 0 * table[:, 0]]) > 8]
    cloud = _noisy(_level(table, 0), np.c_[8 * np.cos(turn) - 15, 8 * np.sin(turn), z])
    new = _new(fill_holes(cloud, [((2, 0, 4), 32)] if marked else "auto"))
    assert reach(new, [[x, y, 0] for x in range(-12, 21) for y in (-5, 0, 5)]).max() < 1.5
    assert np.abs(new[:, 2]).max() < 1


@pytest.mark.parametrize("sign", ["reveal", "view", "door", "none"])
def test_an_opening_in_the_wall_of_a_room_stays_open(sign):
    wall = _wall([-55, 0, 0], [110, 0, 0], [0, 0, 70], 0)
    low = -1 if sign == "door" else 20
    parts = [wall[(abs(wall[:, 0]) > 12) | (wall[:, 2] < low) | (wall[:, 2] > 44)]]
    parts += [_wall([-55, 0, z], [110, 0, 0], [0, 45, 0], 1 + z) for z in (0, 70)]
    parts += {
        "reveal": [_wall([12, 0, 20], [0, -6, 0], [0, 0, 24], 2), _wall([-12, 0, 20], [24, 0, 0], [0, -6, 0], 3)],
        "view": [_wall([-18, -25, 15], [36, 0, 0], [0, 0, 36], 2)],
        "door": [_wall([-12, 0, 0], [24, 0, 0], [0, -20, 0], 2)],
        "none": [],
    }[sign]
    result = fill_holes(_noisy(*parts))
    assert (reach(result.points, [0, 0, 32]) < 1.5) == (sign == "none")
    assert sign in ("none", "door") or any(
        gap.reason and length(gap.center - [0, 0, 28]) < 15 for gap in result.left_open
    )


@pytest.fixture(scope="module")
def pierced():
    """Holes at x = -30, 0 and 30, far from the origin, and a bay at y = 55."""
    plan = _plan()
    plan = plan[np.min([length(plan - center) for center in ([-30, 0], [0, 0], [30, 0], [0, 52])], axis=0) > 8]
    return _level(plan) + ORIGIN


def _filled_at(result):
    places = np.array([[-30, 0, 0], [0, 0, 0], [30, 0, 0], [0, 50, 0]]) + ORIGIN
    return (reach(result.points, places) < 1.5).tolist()


@pytest.mark.parametrize("verb", [fill_holes, repair])
def test_marks_combine_with_finding_and_polygons_mark_and_protect(pierced, verb):
    bay, middle = _square(500_000, 4_000_052, 10), _square(500_000, 4_000_000, 10)
    result = verb(pierced, [bay])
    assert _filled_at(result) == [False, False, False, True] and _new(result)[:, 1].max() < 4_000_056.5
    result = verb(pierced, ["auto", bay, ((499_970, 4_000_000, 300), 9)], keep_open=middle)
    assert _filled_at(result) == [True, False, True, True] and len(result.holes) == 3
    assert [gap.reason for gap in result.left_open] == ["it lies in keep_open"]


def test_a_hole_that_is_half_protected_says_so(pierced):
    (hole,) = fill_holes(pierced, [((500_000, 4_000_000, 300), 9)], keep_open=_square(500_010, 4_000_000, 10)).holes
    assert hole.status == "partly filled" and hole.share == pytest.approx(0.5, abs=0.15)
    assert hole.area == pytest.approx(np.pi * 64, rel=0.3)


def test_the_command_reads_geojson_as_a_gis_saves_it(pierced, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("in.npy", pierced)
    parts = [[[[*corner, 0] for corner in _square(500_000 + x, 4_000_000, 10)["coordinates"][0]]] for x in (-30, 30)]
    feature = {"type": "Feature", "properties": None, "geometry": {"type": "MultiPolygon", "coordinates": parts}}
    (tmp_path / "some.geojson").write_text(
        json.dumps({"type": "FeatureCollection", "features": [feature]}), "utf-8-sig"
    )
    for flag, out, places in ("--holes", "marked.npy", {-30, 30}), ("--keep-open", "kept.npy", {0}):
        with pytest.raises(SystemExit, match="0"):
            main(["fill", "in.npy", out, flag, "some.geojson"])
        assert set(30 * np.round((np.load(out)[len(pierced) :, 0] - 500_000) / 30)) == places


@pytest.mark.parametrize(
    ("holes", "message"),
    [
        (_square(8.5, 47.3, 0.01), "cloud's own coordinates"),
        ({"type": "Point", "coordinates": [0, 0]}, "must be GeoJSON polygons"),
        ({"type": "Polygon", "coordinates": [[0, 0], [1, 1]]}, "three or more pairs"),
    ],
)
def test_polygons_that_cannot_be_meant_are_refused(pierced, holes, message):
    with pytest.raises(InputError, match=message):
        fill_holes(pierced, holes)


def test_a_list_of_found_voids_serves_as_marks():
    ground = _rough(_plan())
    gone = FOOTPRINTS["L"](*ground[:, :2].T)
    result = fill_holes(ground[~gone], find_holes(ground[~gone]))
    assert reach(result.points[:, :2], ground[gone, :2]).max() < 2


def test_a_gap_in_a_wandering_curve_is_straight_and_in_a_circle_round():
    turn = np.linspace(0, 2 * np.pi, 600, endpoint=False)
    circle = np.c_[np.cos(turn), np.sin(turn), 0 * turn]
    wavy = circle + np.outer(0.008 * np.sin(29 * turn) + 0.015 * np.sin(19 * turn), [0, 0, 1])
    for curve, is_round in (circle, True), (wavy, False):
        first, last = curve[[99, 150]]
        new = _new(fill_holes(np.delete(curve, range(100, 150), 0), [((first + last) / 2, 0.6 * length(last - first))]))
        assert len(new) > 20
        assert reach(circle if is_round else np.linspace(first, last, 999), new).max() < 0.008
