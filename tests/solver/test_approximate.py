"""Neighbours by pynndescent. It compiles for minutes on first use, so all tests that need it are here."""

import os
import subprocess
import sys

import dask
import numpy as np
import pytest
from scipy.spatial.distance import cdist

from rmlop_dask import datasets, metrics, repair
from rmlop_dask.engine.stages import halos
from rmlop_dask.method.geometry.neighbors import neighbors

CLOUD = datasets.curled_torus(12_000, noise=0.005, columns=256)
OPTIONS = {"holes": CLOUD.holes, "n_points": 2400, "chunk_size": 400}


@pytest.fixture(scope="module")
def threaded():
    """The result on four threads, and how many rows of P the exact halos hold and the approximate ones miss."""
    counts, find = [], halos.halo_cells

    def compare(*arguments):
        found, exact = find(*arguments), find(*arguments[:-1], "exact")
        if arguments[-1] == "approximate":
            counts.extend((len(rows), len(np.setdiff1d(rows, found.get(other, [])))) for other, rows in exact.items())
        return found

    with pytest.MonkeyPatch.context() as patch, dask.config.set(scheduler="threads", num_workers=4):
        patch.setattr(halos, "halo_cells", compare)
        return repair(CLOUD.points, neighbors="approximate", **OPTIONS), np.sum(counts, axis=0)


@pytest.mark.parametrize("own", [True, False], ids=["rows of the set", "other rows"])
def test_it_finds_99_percent_of_the_neighbours_far_from_the_origin(own):
    rows = 5e6 + np.random.default_rng(0).normal(size=(3300, 6))
    points, queries = rows[:3000], rows[:300] if own else rows[3000:]
    index, distances = neighbors(points, queries, 12, 1.1, "approximate")
    truth = np.pad(cdist(queries, points), ((0, 0), (0, 1)), constant_values=np.inf)
    wanted = (truth <= np.sort(truth)[:, 11:12]) & (truth <= 1.1)
    np.testing.assert_allclose(distances, np.take_along_axis(truth, index, 1))
    assert np.take_along_axis(wanted, index, 1).sum() >= 0.99 * wanted.sum()
    assert (index < 0).any()
    assert (np.diff((index < 0).astype(int)) >= 0).all(), "the padding comes last"


def test_its_halos_hold_99_percent_of_the_exact_ones(threaded):
    _, (exact, missed) = threaded
    assert exact > 5000
    assert missed <= 0.01 * exact


def test_its_halos_of_q_hold_99_percent_of_the_points_in_reach(watched):
    more_chunks = OPTIONS | {"chunk_size": OPTIONS["chunk_size"] // 2}
    first = watched(CLOUD.points, neighbors="approximate", max_steps=0, **more_chunks)[2][0]
    wanted = held = 0
    for call in first.calls:
        own = call.points[: len(call.gradient)]
        wanted += np.count_nonzero(cdist(first.points, own).min(1) < call.reach) - len(own)
        held += np.count_nonzero(cdist(call.points, own).min(1) < call.reach) - len(own)
    assert wanted > 500
    assert held >= 0.99 * wanted


def test_it_scores_as_exact_search_does(threaded):
    result, exact = threaded[0], repair(CLOUD.points, **OPTIONS)
    assert (result.estimates["neighbors"], exact.estimates["neighbors"]) == ("approximate", "exact")
    limits = metrics.score(exact, CLOUD)
    assert all(value < 1.1 * limits[name] for name, value in metrics.score(result, CLOUD).items())


def test_a_cluster_gives_the_same_bits(threaded, client):
    assert np.array_equal(repair(CLOUD.points, neighbors="approximate", **OPTIONS).points, threaded[0].points)


def test_threads_give_the_same_bits_on_numbas_workqueue_layer(threaded, tmp_path):
    """That layer aborts the process if two threads enter it at once."""
    np.save(tmp_path / "in.npy", CLOUD.points)
    command = [sys.executable, "-m", "rmlop_dask", "repair", "in.npy", "out.npy", "--neighbors=approximate"]
    command += [f"--hole={','.join(map(str, center))}:{radius}" for center, radius in CLOUD.holes]
    command += [f"--{name.replace('_', '-')}={OPTIONS[name]}" for name in ("n_points", "chunk_size")]
    layer = {"NUMBA_THREADING_LAYER": "workqueue", "NUMBA_NUM_THREADS": "3", "DASK_NUM_WORKERS": "4"}
    subprocess.run(command, cwd=tmp_path, env=os.environ | layer, check=True, capture_output=True)
    assert np.array_equal(np.load(tmp_path / "out.npy"), threaded[0].points)
