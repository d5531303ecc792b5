"""The synchronised Barzilai-Borwein steps, and the work that they do."""

from itertools import pairwise

import numpy as np
import pytest
from scipy.spatial import KDTree

from rmlop_dask import datasets, repair
from rmlop_dask.engine.stages import holes
from rmlop_dask.method.steps.step import FIRST_LENGTH, LENGTH_RANGE, LONGEST_MOVE


@pytest.fixture(scope="module")
def run(watched):
    cloud = datasets.torus(9000)
    return watched(cloud.points, cloud.holes, 3000, chunk_size=250)


def rms(vectors):
    return np.sqrt((vectors**2).sum(1).mean())


def test_each_step_length_is_the_quotient_of_the_sums_over_all_chunks(run):
    result, spacing, rounds = run
    assert result.history == [state.step for state in rounds]
    assert len(rounds[0].calls) == 12
    unclipped = 0
    for before, after in pairwise(rounds):
        move, change = after.points - before.points, after.gradient - before.gradient
        quotient = np.vdot(move, change) / np.vdot(change, change)
        expected = np.clip(quotient, *LENGTH_RANGE) if quotient > 0 else FIRST_LENGTH
        assert after.step.length == pytest.approx(expected, rel=1e-5)
        assert (after.step.movement, after.step.force) == pytest.approx(
            (rms(move) / spacing, rms(after.gradient) / spacing), rel=1e-5
        )
        unclipped += expected == quotient
    assert unclipped > 0.8 * len(rounds)


def test_all_chunks_move_by_the_one_length_and_see_each_others_moves(run):
    _, spacing, rounds = run
    for before, after in pairwise(rounds):
        move = -before.step.length * before.gradient
        move /= np.maximum(np.linalg.norm(move, axis=1, keepdims=True) / (LONGEST_MOVE * spacing), 1)
        assert np.abs(after.points - before.points - move).max() < 1e-5 * spacing
        halos = np.concatenate([call.points[len(call.gradient) :] for call in after.calls])
        assert KDTree(after.points).query(halos)[0].max() < 1e-5 * spacing


def test_the_steps_even_out_the_points_and_stop_by_themselves(run):
    result, _, rounds = run
    first, last = (KDTree(state.points).query(state.points, [2])[0] for state in (rounds[0], rounds[-1]))
    assert last.std() / last.mean() < 0.6 * first.std() / first.mean()
    assert result.summary["status"] == "converged"
    assert result.history[-1].force < result.summary["settings"]["tolerance"] < result.history[0].force / 3


def test_the_step_limit_and_a_callback_end_the_steps(job):
    assert (job.expected.summary["status"], len(job.expected.history)) == ("step limit", 5)
    stopped = repair(job.points, n_points=2000, callback=lambda step: step.number == 2)
    assert (stopped.summary["status"], len(stopped.history), len(stopped)) == ("stopped", 3, 2000)


def off_sphere(points):
    """The distance of each point from the sphere that fits them all."""
    solution = np.linalg.lstsq(np.column_stack([2 * points, np.ones(len(points))]), (points**2).sum(1))[0]
    radii = np.linalg.norm(points - solution[:3], axis=1)
    return np.abs(radii - np.median(radii))


def test_a_dented_fill_recovers_under_the_steps_and_not_without_tau(watched, monkeypatch):
    cloud, fill_hole = datasets.sphere(8000, noise=0.003), holes.fill_hole

    def dented(*arguments):
        points, *rest = fill_hole(*arguments)
        offsets = points - points.mean(0)
        distances, spacing = np.linalg.norm(offsets, axis=1), KDTree(points).query(points, [2])[0].mean()
        depths = spacing * np.exp(-(((distances - distances.min()) / spacing) ** 2))
        return points + depths[:, None] * np.linalg.svd(offsets)[2][2], *rest

    def depths(**options):
        _, spacing, rounds = watched(cloud.points, cloud.holes, 2500, chunk_size=200, **options)
        return [off_sphere(state.points).max() / spacing for state in (rounds[0], rounds[-1])]

    monkeypatch.setattr(holes, "fill_hole", dented)
    before, after = depths()
    assert before > 0.5
    assert after < 0.5 * before
    before, after = depths(alter=lambda field: field._replace(tau=0 * field.tau))
    assert after > 0.9 * before
