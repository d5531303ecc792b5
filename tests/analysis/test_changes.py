"""The pictures of what changed, against distances worked out from the rows themselves."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rmlop_dask as rmlop
from rmlop_dask import InputError, plot
from rmlop_dask.show.scene import Extras, make_scene

STRAYS = np.array([[2.0, 0, 0], [0, -2.5, 0], [0, 0, 3]])


@pytest.fixture(autouse=True)
def figures():
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def rows(globe):
    return np.vstack([globe.points[:5000], STRAYS, [[np.nan, 0, 0]]])


@pytest.fixture(scope="module")
def smoothed(rows):
    return rmlop.smooth(rows)


def test_a_smoothed_row_is_measured_from_its_own_input_row(smoothed, rows, tmp_path):
    np.savetxt(tmp_path / "a.xyz", rows[:3000])
    np.savetxt(tmp_path / "b.xyz", rows[3000:])
    smoothed.save(tmp_path / "stored.zarr")
    stored = rmlop.open_result(tmp_path / "stored.zarr")
    scene = make_scene(stored, tmp_path / "*.xyz", extras=Extras(moves=True), max_points=2000)
    drawn = scene.values["row"]
    assert_array_equal(scene.before, rows[drawn])
    assert_allclose(scene.moves.distance, np.linalg.norm(smoothed.points - rows, axis=1)[drawn])
    with pytest.raises(InputError, match="own input, which had 5,004 rows, not 3,000"):
        plot.deviation(smoothed, rows[:3000])


def test_rows_that_a_sample_dropped_are_told_from_those_that_moved(globe, globe_result):
    scene = make_scene(globe_result, np.vstack([globe.points[:2000], STRAYS]), extras=Extras(moves=True))
    truth = globe.shape.distance(scene.before)
    assert_array_equal(scene.moves.lost, truth > 0.5)
    assert np.median(np.abs(scene.moves.distance - truth)) < 0.003


def test_deviation_and_movement_draw_every_row(smoothed, rows):
    dots, crosses = plot.deviation(smoothed, rows).collections
    assert (len(dots.get_offsets()), len(crosses.get_offsets())) == (
        5003 - smoothed.outlier.sum(),
        smoothed.outlier.sum(),
    )
    assert sum(bar.get_height() for bar in plot.movement(smoothed, rows).patches) == smoothed.summary["counts"]["moved"]


def test_a_section_has_exactly_the_points_of_its_slice(globe, globe_store):
    result = rmlop.open_result(globe_store)
    before, *after = plot.section(result, globe.points, line=((0.2, -2), (0.2, 2)), width=0.1).collections
    inside = globe.points[np.abs(globe.points[:, 0] - 0.2) <= 0.05]
    assert_allclose(np.sort(before.get_offsets(), axis=0), np.sort(inside[:, 1:] + [2, 0], axis=0))
    along, height = np.vstack([part.get_offsets() for part in after]).T
    assert_allclose(np.hypot(along - 2, height), np.sqrt(0.96), atol=0.03)
    assert "result: fill" in plot.section(result, globe.points, hole=0).get_legend_handles_labels()[1]
    for options, cause in ({"line": (1, 2)}, "line must"), ({"width": 0}, "width"), ({"axes": [0, 1]}, "three axes"):
        with pytest.raises(InputError, match=cause):
            plot.section(result, globe.points, **options)
    with pytest.raises(InputError, match="no point lies"):
        plot.section(result, globe.points, line=((5, 5), (6, 6)))
