"""The plan, the refusal of a job that cannot fit, and the balance of the chunks."""

import json
import os
import re

import dask.array as da
import numpy as np
import pytest
from scipy.spatial import KDTree

from rmlop_dask import InputError, datasets, repair
from rmlop_dask.api import plan
from rmlop_dask.cli import main
from rmlop_dask.engine.planning import Plan, Workers
from rmlop_dask.engine.stages.costs import Outline, chunk_count
from rmlop_dask.method.geometry.partition import fit_partition, route
from rmlop_dask.params import Settings


@pytest.fixture(scope="module")
def huge():
    """10^8 rows, of which only the blocks that are read are ever drawn."""
    return datasets.torus(10**8, lazy=True).points


def test_the_plan_is_near_what_the_run_does(tmp_path):
    points, sizes, peak = datasets.torus(60_000, noise=0.005).points, {"n_points": 15_000, "chunk_size": 4000}, []
    planned = plan(points, store=tmp_path / "out.zarr", **sizes)
    assert os.listdir(tmp_path) == []

    def measure(step):
        peak.append(sum(path.stat().st_size for path in tmp_path.rglob("*")))
        return True

    estimates = repair(points, store=tmp_path / "out.zarr", callback=measure, **sizes).estimates
    assert (planned.chunks, planned.dimension) == (estimates["chunks"], estimates["dimension"])
    assert 0.4 < planned.halo_share / estimates["halo_share"] < 2.5
    assert 0.4 < planned.scratch_bytes / peak[0] < 2.5


def test_a_task_needs_no_more_memory_as_the_cloud_grows(huge):
    small, large = (plan(huge[:rows], workers=100, memory_limit="1.5GB") for rows in (2 * 10**7, 10**8))
    assert large.chunks == pytest.approx(5 * small.chunks, rel=0.03)
    assert large.task_bytes == pytest.approx(small.task_bytes, rel=0.03)
    assert large.worker_bytes < large.memory_limit == 1_500_000_000


def test_the_refusal_names_need_limit_and_a_chunk_size_that_fits(huge):
    with pytest.raises(InputError, match=r"needs [\d.]+ [MG]B for one chunk, and its limit is 600 MB") as caught:
        plan(huge, chunk_size=10**6, memory_limit="600MB")
    size = int(re.search(r"--chunk-size (\d+)", str(caught.value))[1])
    assert plan(huge, chunk_size=size, memory_limit="600MB").worker_bytes < 600e6
    with pytest.raises(InputError, match="no --chunk-size would fit"):
        plan(huge, memory_limit="200MB")


def test_a_run_that_cannot_fit_is_refused_and_writes_nothing(job, tmp_path, monkeypatch):
    monkeypatch.setattr(Workers, "of", lambda runner: Workers(2, 2, 200_000_000))
    with pytest.raises(InputError, match="its limit is 200 MB"):
        job.run(store=tmp_path / "out.zarr")
    assert os.listdir(tmp_path) == []


def test_tight_memory_runs_fewer_tasks_at_once_and_changes_no_bit(job, tmp_path, monkeypatch):
    monkeypatch.setattr(Workers, "of", lambda runner: Workers(64, 64, 390_000_000))
    assert plan(job.points, **job.options).tasks_at_once < 64
    job.check(job.run(store=tmp_path / "out.zarr"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"workers": 0}, "workers must be"),
        ({"memory_limit": "lots"}, "size such as 2GB"),
        ({"holes": [((0, 0), 1)]}, "2 coordinates"),
        ({"points": da.zeros((100, 70_000))}, "the limit is 65,536"),
        ({"points": np.eye(3)}, "too few points"),
    ],
)
def test_the_plan_refuses_bad_input(job, options, message):
    with pytest.raises(InputError, match=message):
        plan(**{"points": job.points} | options)


def test_a_plan_shows_itself_briefly_and_escapes_text(job, monkeypatch):
    planned = plan(job.points, **job.options)
    assert re.fullmatch(r"<Plan: 6 chunks, .{20,80}>", repr(planned))
    monkeypatch.setattr(Plan, "lines", lambda _: {"<i>": "<script>"})
    assert "<th>&lt;i&gt;</th><td>&lt;script&gt;</td>" in planned._repr_html_()


def test_a_dry_run_prints_the_plan_and_writes_nothing(job, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("in.npy", job.points)
    command = ["repair", "in.npy", "out.zarr", "--workers", "500", "--memory-limit"]
    with pytest.raises(SystemExit, match="0"):
        main([*command, "2GB", "--dry-run", "--json"])
    assert json.loads(capsys.readouterr().out) == plan(job.points, workers=500, memory_limit="2GB").to_json()
    with pytest.raises(SystemExit, match="1"):
        main(["repair", "in.npy", "out.zarr", "--workers", "1", "--memory-limit", "100MB"])
    assert "its limit is 100 MB" in capsys.readouterr().err
    assert os.listdir() == ["in.npy"]


@pytest.mark.parametrize(("crowded", "most"), [(0, 1.3), (0.5, 2), (0.9, 2.5)])
def test_chunks_are_balanced_in_inputs_and_in_outputs(crowded, most):
    """A share of the rows lies in 1% of a square, and the outputs are even over all of it."""
    rng = np.random.default_rng(0)

    def draw(rows, share):
        return rng.random((rows, 3)) * [1, 1, 0] * np.where(np.arange(rows) < share * rows, 0.1, 1)[:, None]

    partition = fit_partition(draw(8000, crowded), 40)
    for share in (crowded, 0):
        assert np.bincount(route(partition, draw(400_000, share))).max() < most * 10_000


def test_cuts_do_not_slice_a_cloud_along_its_folds():
    """A sheet, 1 by 4, in waves that are wider than it is long. Three cuts across it part the fewest neighbours."""
    rng = np.random.default_rng(0)
    flat = rng.random((6000, 2)) * [1, 4]
    points = np.column_stack([flat * [1, 0.3], 0.8 * np.cos(5 * flat[:, 1]), 0.8 * np.sin(5 * flat[:, 1])])
    beside = KDTree(points).query(points, 5)[1]

    def parted(chunk):
        return (chunk[beside] != chunk[:, None]).mean()

    assert parted(route(fit_partition(points[:2000], 4), points)) < 2 * parted(flat[:, 1].astype(int))


@pytest.mark.parametrize("seed", range(20))
def test_any_job_has_a_count_of_chunks_that_its_rows_can_fill(seed):
    rng = np.random.default_rng(seed)
    rows, columns = int(10 ** rng.uniform(1.5, 9)), int(10 ** rng.uniform(0.4, 3.7))
    sketch, settings = min(columns, 32), Settings(n_points=int(rows * 10 ** rng.uniform(-1, 1)))
    outline = Outline(rows, columns, int(rng.integers(sketch, columns + 1)), sketch, int(rng.integers(1, sketch + 1)))
    assert 1 <= chunk_count(outline, settings) <= rows / 10
