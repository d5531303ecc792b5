"""A user's files and columns outlive a forgotten output, a killed run and a full disk."""

import json
import os
import signal
import stat
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import click
import laspy
import numpy as np
import pandas as pd
import pytest

from rmlop_dask import Hole, InputError, ManifoldProjector, StoreError, denoise, open_result, repair, repair_many
from rmlop_dask.cli import main
from rmlop_dask.cli.paths import inputs_and_output
from rmlop_dask.io.common.files import File
from rmlop_dask.io.common.folders import Folder
from rmlop_dask.io.common.table import Schema, Table
from rmlop_dask.io.inputs.sources import open_source
from rmlop_dask.io.outputs.writers import write_file

RANDOM = np.random.default_rng(0)
SHEET = np.c_[RANDOM.random((900, 2)), RANDOM.normal(0, 0.002, 900)]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def cloud(name, **columns):
    """Write a small cloud with some constant columns."""
    table = Table(SHEET, {column: np.full(len(SHEET), value) for column, value in columns.items()})
    Path(name).parent.mkdir(exist_ok=True)
    write_file(name, Schema(("x", "y", "z"), "float64"), len(SHEET), [table])


@pytest.mark.parametrize(
    ("paths", "results", "accepted"),
    [
        ("tile0.npy tile1.npy", 0, False),
        ("tile9.ply tile10.ply", 2, False),
        ("north.npy south.npy", 0, False),
        ("day1/scan.las day2/scan.las", 0, False),
        ("church.laz market.laz", 0, False),
        ("church.npy market.npy mill.npy", 0, False),
        ("church.las market.las mill.ply", 0, False),
        ("church.ply market.ply mill.ply", 3, False),
        ("scan.npy out.npy", 0, True),
        ("raw/scan.npy clean/scan.npy", 0, True),
        ("tile0.npy tile1.npy out.npy", 0, True),
        ("tile0.laz tile1.laz tile2.laz", 1, True),
        ("church.csv market.csv out.csv", 1, True),
        ("once.parquet twice.parquet", 2, True),
    ],
)
def test_an_existing_last_path_is_the_output_only_if_it_looks_like_one(paths, results, accepted):
    *inputs, last = paths = paths.split()
    for number, name in enumerate(reversed(paths)):
        cloud(name, **({"hole": -1, "uncertainty": 0.5} if number < results else {}))
    command = click.command()(inputs_and_output()(lambda inputs, output: (list(inputs), output)))
    assert command([*inputs, "-o", last], standalone_mode=False) == (inputs, last)
    if accepted:
        assert command(paths, standalone_mode=False) == (inputs, last)
    else:
        with pytest.raises(InputError, match="-o OUTPUT"):
            command(paths, standalone_mode=False)


@pytest.mark.parametrize("command", ["repair", "denoise", "project result.zarr"])
def test_no_command_replaces_the_last_tile_or_advises_it(command, capsys):
    for name in (tiles := ["tile0.csv", "tile1.csv", "tile2.csv"]):
        cloud(name)
    before = Path(tiles[-1]).read_bytes()
    for force in [], ["--force"]:
        with pytest.raises(SystemExit, match="1"):
            main([*command.split(), *tiles, *force])
        assert "output seems to be missing" in (error := capsys.readouterr().err)
        assert "--force" not in error
    assert Path(tiles[-1]).read_bytes() == before


def test_a_folder_never_replaces_a_file(job):
    Path("NOTES").write_text("mine")
    with pytest.raises(InputError, match="is a file"):
        job.expected.save("NOTES", force=True)
    assert Path("NOTES").read_text() == "mine"


@pytest.mark.parametrize(("name", "mode"), [("out.ply", 0o600), ("out.zarr", 0o700), ("out.html", 0o660)])
def test_a_replaced_output_keeps_its_permissions(job, name, mode):
    write = job.expected.report if name.endswith("html") else job.expected.save
    write(name)
    os.chmod(name, mode)
    write(name, force=True)
    assert stat.S_IMODE(os.stat(name).st_mode) == mode


def columns_of(name):
    return open_source(name, columns=["x", "y", "z"]).blocks[0]().attributes


@pytest.mark.parametrize("suffix", ["csv", "parquet", "ply", "las"])
def test_a_users_column_makes_room_for_the_results(suffix):
    mine = {"Hole": 417, "uncertainty": 12.5, "input_hole": 3, "depth": 7.5}
    result = denoise(SHEET, attributes={name: np.full(len(SHEET), value) for name, value in mine.items()})
    replace(result, arrays={**result.arrays, "depth": np.zeros(len(result))}).save(name := f"out.{suffix}")
    written = columns_of(name)
    kept = {"input_Hole_2": 417, "input_uncertainty": 12.5, "input_hole": 3, "input_depth": 7.5, "hole": -1, "depth": 0}
    for column, value in kept.items():
        assert written[column] == pytest.approx(value), column
    assert written["uncertainty"] == pytest.approx(result.uncertainty)
    assert "tau" not in written


def test_our_own_output_is_repaired_again_and_projected_twice():
    cloud("scan.las")
    result = denoise("scan.las", store="once.las")
    denoise("once.las", store="twice.las")
    extra = set(laspy.read("twice.las").point_format.extra_dimension_names)
    assert extra >= {"hole", "uncertainty", "input_hole", "input_uncertainty"}
    cloud("rows.csv", distance=99.5)
    result.project_file("rows.csv", "moved.csv", distance=True)
    moved = pd.read_csv("moved.csv")
    assert (moved["input_distance"] == 99.5).all()
    assert moved["distance"].max() < 0.1


def test_what_a_killed_process_left_is_removed_by_the_next(job, tmp_path, monkeypatch):
    code = """if True:
        import os, signal
        from rmlop_dask.io.common.folders import Folder
        from rmlop_dask.io.outputs.replacing import replacing
        Folder.temporary().write("record", b"data")
        with replacing(Folder.at("out.ply")) as stream:
            stream.write(bytes(100_000))
            os.kill(os.getpid(), signal.SIGKILL)
    """
    killed = subprocess.run([sys.executable, "-c", code], env=os.environ | {"TMPDIR": str(tmp_path)})
    assert killed.returncode == -signal.SIGKILL
    assert [name[:6] for name in sorted(os.listdir())] == ["out.pl", "rmlop-"]
    job.expected.save("out.ply")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    first, second = Folder.temporary(), Folder.temporary()
    second.remove()
    assert sorted(os.listdir()) == ["out.ply", Path(first.path).name]
    first.remove()


def test_a_batch_removes_what_a_killed_one_left():
    cloud("scan.npy")
    for name in "out/.writing-1", "out/scan.npy.partial/.writing-output":
        Path(name).parent.mkdir()
        Path(name).touch()
    assert [outcome.status for outcome in repair_many("scan.npy", out_dir="out")] == ["done"]
    assert sorted(os.listdir("out")) == [".rmlop-batch", "report.jsonl", "scan.npy"]


@pytest.mark.parametrize("suffix", ["laz", "las", "ply", "csv", "parquet", "npy", "html"])
def test_a_full_disk_is_one_line_and_keeps_the_old_file(suffix):
    resource = pytest.importorskip("resource")
    cloud("scan.las")
    result, name = denoise("scan.las"), f"out.{suffix}"
    write = result.report if suffix == "html" else result.save
    write(name)
    before, limits = Path(name).read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 4, limits[1]))
    try:
        with pytest.raises(StoreError, match=f"{name}: cannot be written: File too large$"):
            write(name, force=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert Path(name).read_bytes() == before
    assert sorted(os.listdir()) == [name, "scan.las"]


def test_a_folder_with_brackets_in_its_name_is_no_pattern():
    cloud("survey[1]/a.npy")
    cloud("survey1/b.npy")
    assert [Path(file.path).name for file in File.at("survey[1]/*.npy").matches()] == ["a.npy"]


def test_a_run_of_other_code_says_how_to_start_again(job, capsys):
    job.interrupt("lift", store="out.zarr")
    manifest = json.loads((path := Path("out.zarr.partial/run.json")).read_text())
    manifest["job"]["the release"] = "0" * 16
    path.write_text(json.dumps(manifest))
    with pytest.raises(InputError, match=r"another release.*--force"):
        job.run(store="out.zarr")
    with pytest.raises(StoreError, match=r"another release.*--force"):
        open_result("out.zarr")
    with pytest.raises(SystemExit, match="0"):
        main(["info", "out.zarr"])
    assert "--force starts afresh" in capsys.readouterr().out
    job.check(job.run(store="out.zarr", force=True))
    assert os.listdir() == ["out.zarr"]


def test_a_misspelt_fill_is_refused():
    with pytest.raises(InputError, match="fill of hole 0"):
        repair(SHEET, [Hole(np.zeros(3), 0.1, fill="falt")])


def test_a_projected_frame_keeps_its_labels():
    frame = pd.DataFrame(SHEET, index=np.arange(900)[::-1] * 2, columns=["east", "north", "up"])
    pd.testing.assert_frame_equal(denoise(frame).project(frame), frame, atol=0.05)


def test_the_projector_scores_a_row_in_a_real_opening_as_an_outlier():
    sheet = np.random.default_rng(2).random((3000, 3)) * [1, 1, 0.01]
    ring = sheet[np.linalg.norm(sheet[:, :2] - 0.5, axis=1) > 0.15]
    assert -ManifoldProjector().fit(ring).score_samples([[0.5, 0.5, 0]])[0] > 0.05


def test_the_documented_outlier_test_passes_good_rows_in_many_columns():
    docs = (Path(__file__).parents[2] / "docs/analysis.md").read_text("utf-8")
    recipe = next(line for line in docs.splitlines() if line.startswith("outliers = ")).partition("=")[2]
    rows = np.c_[SHEET, np.zeros((900, 37))] + np.random.default_rng(1).normal(0, 0.005, (900, 40))
    result = denoise(rows)
    distance = result.project(np.r_[rows, rows[:10] + 0.05], return_distance=True)[1]
    flagged = eval(recipe, {"np": np, "result": result, "distance": distance})
    assert flagged[900:].all()
    assert flagged[:900].mean() < 0.02
