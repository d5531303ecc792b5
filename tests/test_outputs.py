"""What a run may replace, and what it must leave alone."""

import os

import numpy as np
import pytest
import zarr

from rmlop_dask import InputError, open_result
from rmlop_dask.cli import main


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def refused(job, tmp_path):
    """Check that a forced run is refused, and changes nothing."""

    def check(message, points=None, **options):
        before = contents(tmp_path)
        with pytest.raises(InputError, match=message) as caught:
            job.run(points, **{"force": True} | options)
        assert "\n" not in str(caught.value)
        assert contents(tmp_path) == before

    return check


@pytest.mark.parametrize("name", ["out.zarr", "out.npy"])
def test_an_output_is_replaced_only_with_force(job, tmp_path, refused, name):
    job.run(store=tmp_path / name, n_points=500)
    refused("exists.*--force", store=tmp_path / name, force=False)
    job.check(job.run(store=tmp_path / name, force=True))
    assert os.listdir(tmp_path) == [name]


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
def test_the_input_is_never_the_output(job, tmp_path, refused, link):
    np.save(source := tmp_path / "in.npy", job.points)
    if link:
        link(source, tmp_path / "other.npy")
    refused("is, holds or lies inside the input", source, store=tmp_path / ("other.npy" if link else "in.npy"))


def test_nothing_is_written_in_or_over_a_zarr_input(job, tmp_path, refused):
    job.expected.save(source := tmp_path / "in.zarr")
    refused("inside the input", source, store=source / "out.zarr")
    refused("inside the input", source / "points", store=source)
    refused("inside the input", zarr.open_array(source / "points", mode="r"), store=source)
    refused("inside the input", source, store=tmp_path / "out.zarr", scratch=source / "scratch")
    refused("inside the output", store=source, scratch=source / "scratch")


def test_an_input_in_the_working_folder_is_safe(job, tmp_path, refused):
    (folder := tmp_path / "out.zarr.partial" / f"rmlop-{'0' * 32}").mkdir(parents=True)
    np.save(folder / "in.npy", job.points)
    refused("working folder", folder / "in.npy", store=tmp_path / "out.zarr")


@pytest.mark.parametrize("name", ["out.zarr/notes.txt", "out.zarr.partial/notes.txt", "out.zarr.partial/run.json"])
def test_a_folder_that_is_not_ours_is_never_replaced(tmp_path, refused, name):
    (tmp_path / name).parent.mkdir()
    (tmp_path / name).write_text('{"run": ".."}')
    refused("not a result|holds something else", store=tmp_path / "out.zarr")


def test_other_zarr_data_and_files_added_to_a_result_are_safe(job, tmp_path, refused):
    zarr.create_group(tmp_path / "group.zarr")
    refused("not a result", store=tmp_path / "group.zarr")
    job.expected.save(tmp_path / "out.zarr")
    (tmp_path / "out.zarr/notes.txt").write_text("mine")
    refused("holds 'notes.txt'", store=tmp_path / "out.zarr")


def test_a_folder_that_appears_during_the_run_is_safe_and_so_is_the_work(job, tmp_path):
    out = tmp_path / "out.zarr"
    with pytest.raises(InputError, match="not a result"):
        job.run(store=out, force=True, callback=lambda step: out.mkdir(exist_ok=True))
    out.rmdir()
    stages = set()
    job.check(job.run(store=out, progress=lambda state: stages.add(state.stage)))
    assert stages == {"check"}


def test_refused_input_writes_nothing_and_keeps_the_old_result(job, tmp_path, refused):
    job.expected.save(out := tmp_path / "old.zarr")
    for store in (out, tmp_path / "new.zarr"):
        refused("far from all data", store=store, holes=[((50, 0, 0), 0.1)])
        refused("too few points", job.points[:5], store=store, n_points=None)
    refused("far from all data", store=out, scratch=tmp_path / "fast/deep", holes=[((50, 0, 0), 0.1)])
    refused("does not exist", store=tmp_path / "typo/out.zarr")
    job.check(open_result(out))


def test_saving_does_not_discard_an_unfinished_run_unasked(job, tmp_path):
    job.interrupt("lift", store=(out := tmp_path / "out.zarr"))
    with pytest.raises(InputError, match="unfinished run"):
        job.expected.save(out)
    job.expected.save(out, force=True)
    assert os.listdir(tmp_path) == ["out.zarr"]


def test_a_report_is_written_and_an_existing_one_refused_before_any_work(job, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("scan.npy", job.points)
    with pytest.raises(SystemExit, match="0"):
        main(["denoise", "scan.npy", "first.ply", "--n-points", "500", "--report", "page.html"])
    assert "scan.npy" in (tmp_path / "page.html").read_text()
    before = contents(tmp_path)
    with pytest.raises(SystemExit, match="1"):
        main(["repair", "scan.npy", "second.zarr", "--report", "page.html"])
    assert "page.html exists" in capsys.readouterr().err
    assert contents(tmp_path) == before
