import numpy as np
import pytest
from matplotlib.figure import Figure

import rmlop_dask as rmlop
from rmlop_dask import InputError, plot


@pytest.fixture
def ax():
    return Figure().subplots()


def drawn(ax):
    """The dots' places and colours, after a real rendering."""
    ax.figure.draw_without_rendering()
    dots = ax.collections[0]
    return np.asarray(dots.get_offsets()), dots.get_facecolors()[:, :3]


def in_order(rows):
    return rows[np.lexsort(rows.T)]


def test_before_and_after_show_the_rows_and_colour_the_fill(globe, globe_result):
    pair = Figure().subplots(1, 2)
    assert plot.before_after(globe_result, globe.points, pair, axes=("x", 2)) is pair
    assert in_order(drawn(pair[0])[0]) == pytest.approx(in_order(globe.points[:, [0, 2]]))
    places, colours = drawn(pair[1])
    filled = globe_result.points[globe_result.hole >= 0][:, [0, 2]]
    assert in_order(places[colours[:, 0] > colours[:, 2]]) == pytest.approx(in_order(filled))
    assert pair[0].get_xlim() == pair[1].get_xlim()
    assert (pair[1].get_xlabel(), pair[1].get_ylabel()) == ("x", "z")


def test_three_axes_are_seen_from_the_angles_given(globe_result, ax):
    places = drawn(plot.repaired(globe_result, ax, angles=(0, 0)))[0]
    assert places == pytest.approx(globe_result.points[np.argsort(globe_result.points[:, 0]), 1:])


@pytest.mark.parametrize("picture", [plot.tau, plot.uncertainty])
def test_the_brightest_point_of_a_stored_result_is_in_the_hole(picture, globe, globe_store, ax):
    places, colours = drawn(picture(rmlop.open_result(globe_store), ax, axes=(0, 1), max_points=2000))
    assert len(places) == 2000
    assert np.linalg.norm(places[colours[:, 1].argmax()] - globe.holes[0][0][:2]) < 0.25


def test_holes_are_numbered_on_the_input(globe, ax):
    plot.holes(globe.points, [*globe.holes, ((0, -1, 0), 0.1)], ax, axes=(0, 1))
    assert [text.get_text() for text in ax.texts] == ["0", "1"]
    assert (*ax.patches[1].center, ax.patches[1].radius) == pytest.approx((0, -1, 0.1))


def test_a_hole_in_many_dimensions_is_open_before_and_filled_after(curled, curled_result):
    pair = plot.before_after(curled_result, curled.points, Figure().subplots(1, 2), hole=1, angles=(90, -90))
    (before, _), (after, colours) = map(drawn, pair)
    middle = after[colours[:, 0] > colours[:, 2]].mean(0)
    assert np.linalg.norm(before - middle, axis=1).min() > 0.1
    assert np.linalg.norm(after - middle, axis=1).min() < 0.06
    assert len(after) < len(curled_result) / 5


def test_principal_axes_keep_the_most_variance(curled_result, ax):
    places = drawn(plot.repaired(curled_result, ax, angles=(90, -90)))[0]
    assert places.var(0).sum() == pytest.approx(np.linalg.eigvalsh(np.cov(curled_result.points.T))[-2:].sum(), rel=0.03)


def test_each_chunk_has_a_colour_and_a_darker_halo(globe_result, ax):
    _, counts = np.unique(drawn(plot.chunks(globe_result, ax, axes=(0, 1)))[1], axis=0, return_counts=True)
    assert len(counts) == 2 * globe_result.estimates["chunks"]
    assert 0.03 < np.sort(counts)[: len(counts) // 2].sum() / len(globe_result) < 0.3


def test_convergence_draws_the_history(globe_result, ax):
    plot.convergence(globe_result, ax)
    assert list(ax.lines[0].get_ydata()) == [step.force for step in globe_result.history]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"hole": 4}, "one of the 1 holes"),
        ({"axes": ("x", "w")}, "'w'"),
        ({"axes": "x"}, "principal"),
        ({"axes": np.eye(2)}, "3 coordinates"),
        ({"max_points": 0}, "max_points"),
    ],
)
def test_bad_options_are_named(options, cause, globe_result, ax):
    with pytest.raises(InputError, match=cause):
        plot.repaired(globe_result, ax, **options)
