"""The commands repair, denoise, holes, info and demo, as a user types them."""

import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest

from rmlop_dask import datasets, open_result, repair
from rmlop_dask.cli import main

CLOUD = datasets.sphere(5000)
CENTER, RADIUS = CLOUD.holes[0]
BALL = f"{','.join(map(str, CENTER))}:{RADIUS}"
SIZE = ("--n-points", 1500)


@pytest.fixture
def rmlop(tmp_path, monkeypatch, capsys):
    """Run a command in a folder that holds in.npy, and return its stdout, or its stderr if it is to fail."""
    monkeypatch.chdir(tmp_path)
    np.save("in.npy", CLOUD.points)

    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as caught:
            main(list(map(str, arguments)))
        printed = capsys.readouterr()
        assert caught.value.code == status, printed.err
        assert not (printed.out if status else printed.err)
        return printed.err if status else printed.out

    return run


def gap(points):
    """How far the middle of the hole is from the points, in hole radii."""
    return np.linalg.norm(np.asarray(points) - CENTER, axis=1).min() / RADIUS


def test_repair_gives_what_python_does_and_info_reads_it_back(rmlop):
    printed = rmlop("repair", "in.npy", "out.zarr", "--hole", BALL, *SIZE, "--seed", 3, "--chunk-size", 400)
    expected, result = repair(CLOUD.points, CLOUD.holes, 1500, rng=3, chunk_size=400), open_result("out.zarr")
    assert np.array_equal(result.points.compute(), expected.points)
    assert gap(result.points) < 0.25
    assert re.search(r"input +5,000 rows.*dimension 2.*1,500 points.*chunks: 4.*hole 0 .* filled", printed, re.DOTALL)
    assert rmlop("info", "out.zarr") == printed
    assert json.loads(rmlop("info", "out.zarr", "--json"))["history"] == expected.summary["history"]
    assert sorted(os.listdir()) == ["in.npy", "out.zarr"]


def test_denoise_leaves_the_hole_open_and_repair_finds_it(rmlop):
    summary = json.loads(rmlop("denoise", "in.npy", "open.npy", *SIZE, "--json"))
    assert (summary["holes"], summary["counts"]["filled"]) == ([], 0)
    assert gap(np.load("open.npy")) > 0.8
    assert np.mean(CLOUD.shape.distance(np.load("open.npy"))) < 0.3 * np.mean(CLOUD.shape.distance(CLOUD.points))
    rmlop("repair", "in.npy", "closed.npy", *SIZE)
    assert gap(np.load("closed.npy")) < 0.25


def test_the_list_of_holes_feeds_repair(rmlop, tmp_path):
    assert re.fullmatch(r"hole 0 +\S+:\S+ +found, area \S+, confidence \S+\n", rmlop("holes", "in.npy"))
    (tmp_path / "holes.json").write_text(listed := rmlop("holes", "in.npy", "--json"))
    (hole,) = json.loads(listed)
    assert np.linalg.norm(hole["center"] - CENTER) < 0.3 * RADIUS
    assert 0.8 * RADIUS < hole["radius"] < 1.6 * RADIUS
    rmlop("repair", "in.npy", "out.npy", *SIZE, "--holes", "holes.json")
    assert gap(np.load("out.npy")) < 0.25
    assert rmlop("holes", "out.npy") == "no holes\n"


def test_an_empty_list_of_holes_fills_nothing(rmlop, tmp_path):
    (tmp_path / "holes.json").write_text("[]")
    rmlop("repair", "in.npy", "out.npy", *SIZE, "--holes", "holes.json")
    assert gap(np.load("out.npy")) > 0.8


def test_a_hole_may_be_centred_on_a_row(rmlop, tmp_path):
    row = int(np.linalg.norm(CLOUD.points - CENTER, axis=1).argmin())
    (tmp_path / "holes.json").write_text(json.dumps([{"row": row, "radius": 0.75}]))
    summary = json.loads(rmlop("repair", "in.npy", "typed.npy", *SIZE, "--hole", f"@{row}:0.75", "--json"))
    rmlop("repair", "in.npy", "listed.npy", *SIZE, "--holes", "holes.json")
    assert summary["holes"][0]["center"] == CLOUD.points[row].tolist()
    assert np.array_equal(np.load("typed.npy"), np.load("listed.npy"))
    assert gap(np.load("typed.npy")) < 0.25


def test_a_ply_file_goes_through_local_workers_to_the_bits_of_threads(rmlop):
    rmlop("denoise", "in.npy", "scan.ply")
    rmlop("repair", "scan.ply", "threads.npy", *SIZE, "--hole", BALL, "--chunk-size", 180)
    rmlop("repair", "scan.ply", "workers.zarr", *SIZE, "--hole", BALL, "--chunk-size", 180, "--workers", 2)
    assert np.array_equal(open_result("workers.zarr").points.compute(), np.load("threads.npy"))


def test_settings_are_overridden_and_read_back(rmlop):
    given = {"dimension": 2, "noise": 0.02, "attraction_radius": 0.3, "repulsion_radius": 0.11, "neighbors": "exact"}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in given.items()]
    estimates = json.loads(rmlop("denoise", "in.npy", "out.npy", *SIZE, *flags, "--json"))["estimates"]
    assert {name: estimates[name] for name in given} == pytest.approx(given)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("repair typo.npy out.zarr", "typo.npy"),
        ("repair in.npy out.docx", "docx"),
        ("repair in.npy out.zarr --hole 1,2,3", "X,Y,...:RADIUS"),
        ("repair in.npy out.zarr --hole @5000:1", "rows are 0 to 4,999"),
        ("repair in.npy out.zarr --holes typo.json", "typo.json"),
        ("denoise in.npy out.zarr --n-points 0", "n_points must be"),
        ("denoise in.npy out.zarr --memory-limit 2GB", "--workers"),
        ("holes in.npy --dimension 4", "only 3 columns"),
        ("info typo.zarr", "does not exist"),
    ],
)
def test_a_mistake_is_one_line_and_writes_nothing(rmlop, arguments, cause):
    error = rmlop(*arguments.split(), status=1)
    assert cause in error
    assert error.count("\n") == 1
    assert os.listdir() == ["in.npy"]


def test_the_demo_comes_nearer_the_truth_and_writes_nothing(rmlop):
    errors = {name: float(value) for name, value in re.findall(r"distance of the (\w+) .*: (\S+)", rmlop("demo"))}
    assert errors["output"] < errors["input"] / 4
    assert errors["fill"] < errors["input"]
    assert os.listdir() == ["in.npy"]


def test_help_lists_the_commands_and_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "rmlop_dask", "--help"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True)
    assert all(f"\n  {name} " in printed.stdout for name in ("repair", "denoise", "holes", "info", "demo"))
    assert not re.search(r"\| +(numpy|numba|dask|scipy|zarr)$", printed.stderr, re.MULTILINE)
