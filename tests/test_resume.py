"""A run that is cut short, in whatever way, ends in the bits of an unbroken one."""

import errno
import json
import os
import signal
import subprocess

import dask
import numpy as np
import psutil
import pytest
import xarray

from rmlop_dask import Hole, InputError, StoreError, open_result
from rmlop_dask.cli import main
from rmlop_dask.engine.stages.shuffle import Chunk
from rmlop_dask.engine.tasks import runner
from rmlop_dask.io.common import folders
from rmlop_dask.io.scratch import journal
from rmlop_dask.io.scratch.work import Work


@pytest.fixture(autouse=True)
def _one_task_at_a_time():
    """So that no task of an interrupted run is still writing when the test looks."""
    with dask.config.set(scheduler="sync"):
        yield


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.zarr"


def record(tmp_path, name):
    return next(tmp_path.glob(f"out.zarr.partial/*/{name}"))


def test_a_run_interrupted_in_every_round_repeats_no_committed_task(job, out, monkeypatch):
    monkeypatch.setattr(runner, "_COMMIT_SECONDS", 0)
    monkeypatch.setattr(runner, "_COMMIT_SHARE", 0)
    whole, seen = [], []
    job.run(progress=whole.append)

    def press(state):
        if state.stage != "check" and state not in seen[-1:]:
            seen.append(state)
            if state.done in (2, state.total):
                raise KeyboardInterrupt

    for _ in whole:
        try:
            result = job.run(store=out, progress=press)
            break
        except KeyboardInterrupt:
            assert not out.exists()
    assert seen == whole
    job.check(result)
    assert os.listdir(out.parent) == ["out.zarr"]


def test_a_shuffle_of_several_levels_resumes(job, out, monkeypatch):
    monkeypatch.setattr("rmlop_dask.engine.tasks.routing._FAN_OUT", 2)
    monkeypatch.setattr("rmlop_dask.io.common.table.BLOCK_VALUES", 3000)
    job.interrupt("shuffle", after=3, store=out)
    job.interrupt("gather", store=out)
    job.check(job.run(store=out))


@pytest.mark.parametrize(
    ("change", "named"),
    [({"rng": 1}, "seed"), ({"holes": []}, "holes"), ({"n_points": 1999}, "n_points"), ({}, "the input")],
)
def test_another_job_is_refused_and_nothing_is_lost(job, out, change, named):
    points = job.points.copy()
    points[-1, 0] += 0 if change else 1e-9
    job.interrupt("steps", store=out)
    with pytest.raises(InputError, match=f"{named} changed since.*--force"):
        job.run(points, store=out, **change)
    stages = []
    job.check(job.run(store=out, force=True, progress=lambda state: stages.append(state.stage)))
    assert "surface" not in stages


def test_force_discards_another_job_and_its_scratch_data(job, out, tmp_path):
    (tmp_path / "fast").mkdir()
    (tmp_path / "fast/mine.txt").write_text("mine")
    job.interrupt("steps", store=out, rng=5, scratch=tmp_path / "fast")
    assert len(os.listdir(tmp_path / "fast")) == 2
    job.check(job.run(store=out, force=True))
    assert os.listdir(tmp_path / "fast") == ["mine.txt"]


def test_input_that_changes_during_a_run_is_noticed(job, out):
    points = job.points.copy()

    def edit(state):
        points[0] += state.stage == "sketch"

    with pytest.raises(InputError, match="changed while it was being read"):
        job.run(points, store=out, progress=edit)


def test_a_file_output_with_scratch_data_resumes(job, tmp_path):
    places = {"store": tmp_path / "out.npy", "scratch": tmp_path / "fast"}
    job.interrupt("lift", **places)
    job.check(job.run(**places))
    assert np.array_equal(np.load(tmp_path / "out.npy"), job.expected.points)
    assert [path.name for path in tmp_path.rglob("*") if path.name != "fast"] == ["out.npy"]


def test_an_unfinished_result_cannot_be_read_and_info_says_how_far_it_is(job, out, tmp_path, capsys):
    job.interrupt("write", after=1, store=out)
    with pytest.raises(StoreError, match="unfinished, in stage 'write'"):
        open_result(out)
    for path in (out, tmp_path / "out.zarr.partial", record(tmp_path, "result")):
        with pytest.raises((FileNotFoundError, ValueError)):
            xarray.open_zarr(path, consolidated=False)
    with pytest.raises(SystemExit, match="0"):
        main(["info", str(out)])
    assert "as far as stage write, with 1 of 1 tasks done" in capsys.readouterr().out


def flip(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("harm", [flip, os.remove, lambda path: path.write_bytes(b"")])
def test_a_harmed_record_is_an_error_and_then_restored_or_recomputed(job, out, tmp_path, harm):
    job.interrupt("lift", store=out)
    path = record(tmp_path, "scratch/carried/2")
    content = path.read_bytes()
    harm(path)
    with pytest.raises(StoreError, match=r"carried/2 is (damaged|missing).*--force"):
        job.run(store=out)
    if harm is flip:
        path.write_bytes(content)
    job.check(job.run(store=out, force=harm is not flip))


@pytest.mark.parametrize(
    ("name", "harm"), [("journal/0-*", flip), ("journal/*-surface", flip), ("result/points/c/0/0", os.remove)]
)
def test_a_harmed_journal_or_block_is_never_published(job, out, tmp_path, name, harm):
    job.interrupt("write", after=1, store=out)
    harm(record(tmp_path, name))
    with pytest.raises(StoreError, match=r"damaged|missing"):
        job.run(store=out)
    assert not out.exists()
    job.check(job.run(store=out, force=True))


@pytest.mark.parametrize("writes", [12, 60, 110])
def test_a_full_disk_is_a_clear_error_and_then_a_resume(job, out, monkeypatch, writes):
    room = iter(range(writes))

    def filling(path, mode):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return open(path, mode)

    with monkeypatch.context() as patch:
        patch.setattr(folders, "open", filling, raising=False)
        with pytest.raises(StoreError, match="No space left on device; progress is kept"):
            job.run(store=out)
    job.check(job.run(store=out))


def test_a_second_run_at_one_output_is_kept_out(job, out):
    def intrude(step):
        with pytest.raises(StoreError, match="another run is writing"):
            job.run(store=out, force=True, rng=1)

    job.check(job.run(store=out, callback=intrude))


def test_without_locks_the_older_of_two_runs_stops(job, tmp_path):
    url = f"memory://{tmp_path.name}/out.zarr"

    def intrude(step):
        job.interrupt("lift", store=url, force=True)

    with pytest.raises(StoreError, match="taken over"):
        job.run(store=url, rng=1, callback=intrude)
    job.check(job.run(store=url))


@pytest.mark.parametrize("moment", ["replaced", "out.zarr", "clear"])
def test_force_keeps_a_whole_result_at_every_moment(job, out, tmp_path, monkeypatch, moment):
    old = np.asarray(job.run(store=out, rng=1).points)
    replace, clear = os.replace, Work.clear

    def dying_replace(source, target):
        if os.path.basename(target) == moment:
            raise KeyboardInterrupt
        replace(source, target)

    def dying_clear(work, scratch):
        if work.publishing:
            raise KeyboardInterrupt
        clear(work, scratch)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", dying_replace)
        patch.setattr(Work, "clear", dying_clear)
        with pytest.raises(KeyboardInterrupt):
            job.run(store=out, force=True)
    job.check(open_result(out if moment == "clear" else record(tmp_path, "result")))
    kept = open_result(out if moment == "replaced" else record(tmp_path, "replaced"))
    assert np.array_equal(kept.points.compute(), old)
    job.check(job.run(store=out))
    assert os.listdir(tmp_path) == ["out.zarr"]


def test_the_command_survives_ctrl_c_and_sigkill_and_leaves_no_process(job, out, tmp_path, spawn, wait_for):
    np.save(tmp_path / "in.npy", job.points)
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in job.options.items()]
    for stage, how, workers in ("shuffle", signal.SIGINT, 2), ("surface", signal.SIGKILL, 1):
        arguments = ["repair", tmp_path / "in.npy", out, *flags, f"--workers={workers}"]
        process = spawn("rmlop_dask", *arguments, stderr=subprocess.PIPE)
        wait_for(lambda stage=stage: list(tmp_path.glob(f"out.zarr.partial/*/journal/*-{stage}")))
        children = psutil.Process(process.pid).children(recursive=True)
        (os.killpg if how == signal.SIGINT else os.kill)(process.pid, how)  # a terminal signals the whole group
        errors = process.communicate()[1]
        assert process.returncode
        assert how == signal.SIGKILL or errors.strip() == "Aborted!"
        wait_for(lambda children=children: all(map(has_ended, children)))
        assert not out.exists()
    job.check(job.run(tmp_path / "in.npy", store=out))


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_the_journal_keeps_types_and_bits():
    box = np.asfortranarray(np.arange(6.0).reshape(2, 3))
    plain = [None, True, 2**64 - 1, 0.1, -np.inf, "é", (1, [2]), {3: (4,), "tuple": 5}, np.float32(0.1), np.float64(2)]
    value = [plain, Chunk(1, 2, box, np.array(["a"])), Hole(np.ones(2), 0.5, "flat")]
    back = journal.decode(json.loads(json.dumps(journal.encode(value))))
    assert repr(back) == repr(value)
    assert np.isfortran(back[1].box)
    assert back[2].center.tolist() == [1, 1]


@pytest.mark.parametrize(
    "name", [["os", "getcwd"], ["rmlop_dask.api", "repair"], ["rmlop_dask.api.solving", "ExitStack"]]
)
def test_the_journal_builds_only_this_packages_records(name):
    with pytest.raises(StoreError, match="no record of this package"):
        journal.decode({"record": [*name, []]})
