import json
import os
import shutil
from pathlib import Path

import dask
import fsspec
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import rmlop_dask as rmlop
from rmlop_dask import InputError, datasets, repair_many
from rmlop_dask.batch import run
from rmlop_dask.cli import main
from rmlop_dask.engine import whole_jobs

QUICK = {"n_points": 300, "max_steps": 2, "holes": []}
FLAGS = ["--n-points", "300", "--max-steps", "2"]


def ball(radius):
    return radius * datasets.sphere(900, holes=False, rng=radius).points


def radius_of(path):
    points = np.load(path) if str(path).endswith(".npy") else pd.read_csv(path)[["x", "y", "z"]].to_numpy()
    return round(np.linalg.norm(points, axis=1).mean())


def save(path, radius):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    np.save(path, ball(radius)) if path.endswith(".npy") else np.savetxt(path, ball(radius))


@pytest.fixture(autouse=True)
def scans(tmp_path, monkeypatch):
    """Spheres of radius 1, 2 and 3, so that an output shows which input it came from."""
    monkeypatch.chdir(tmp_path)
    for radius, name in enumerate("abc", 1):
        save(f"scans/{name}.npy", radius)


def statuses(inputs="scans/*.npy", **options):
    return [outcome.status for outcome in repair_many(inputs, **{"out_dir": "out"} | QUICK | options)]


def report(folder="out"):
    return [json.loads(line) for line in Path(folder, "report.jsonl").read_text().splitlines()]


def command(*arguments):
    with pytest.raises(SystemExit) as ended:
        main(["batch", *arguments])
    return ended.value.code


@pytest.mark.parametrize("spread", [False, True])
@pytest.mark.parametrize("scheduler", ["threads", "sync", "client"])
def test_each_output_is_what_repair_gives_alone(scheduler, spread, request, monkeypatch):
    expected = [rmlop.repair(ball(radius), **QUICK) for radius in (1, 2, 3)]
    if spread:
        monkeypatch.setattr(whole_jobs, "_MOST_BYTES", 0)
        monkeypatch.setattr(whole_jobs, "_FEW_JOBS_BYTES", 0)
    heard = []
    with dask.config.set(scheduler=request.getfixturevalue("client") if scheduler == "client" else scheduler):
        outcomes = repair_many("scans/*.npy", out_dir="out", progress=heard.append, **QUICK)
    assert report() == [outcome.to_json() for outcome in outcomes]
    for name, outcome, result in zip("abc", outcomes, expected, strict=True):
        assert_array_equal(np.load(f"out/{name}.npy"), result.points)
        assert (outcome.status, outcome.noise) == ("done", result.estimates["noise"])
        assert (outcome.counts["input"], outcome.counts["output"]) == (900, 300)
    assert list(dict.fromkeys(heard)) == [("files", done, 3) for done in range(4)]


def test_a_bad_file_fails_alone_and_only_it_runs_again(capsys):
    Path("scans/b.npy").write_bytes(Path("scans/b.npy").read_bytes()[:999])
    arguments = ["scans/*.npy", "--out-dir", "out", *FLAGS]
    assert command(*arguments) == 1
    out, err = capsys.readouterr()
    assert out == "2 repaired, 0 done before, 1 failed\n"
    assert err.count("\n") == 1 and "b.npy: is truncated" in err
    assert [line["status"] for line in report()] == ["done", "failed", "done"]
    assert sorted(os.listdir("out")) == [".rmlop-batch", "a.npy", "c.npy", "report.jsonl"]

    first, written = report()[0], os.stat("out/a.npy").st_mtime_ns
    save("scans/b.npy", 2)
    assert command(*arguments, "--json") == 0
    assert list(map(json.loads, capsys.readouterr().out.splitlines())) == report()
    assert [line["status"] for line in report()] == ["skipped", "done", "skipped"]
    assert report()[0] == first | {"status": "skipped"}
    assert os.stat("out/a.npy").st_mtime_ns == written


def test_a_fault_of_any_kind_fails_one_file(monkeypatch):
    opened = run.open_source
    monkeypatch.setattr(run, "open_source", lambda path, **more: 1 / 0 if "b.npy" in path else opened(path, **more))
    assert statuses(["scans/*.npy", "scans/none.npy", "scans/*.laz"]) == ["done", "failed", "done", "failed", "failed"]
    errors = [line["error"] for line in report()]
    assert "ZeroDivisionError" in errors[1] and "no such file" in errors[3] and "no file matches" in errors[4]


@pytest.mark.parametrize("format", ["npy", "zarr"])
def test_changed_inputs_settings_and_holes_are_done_again(format):
    Path("holes.json").write_text("[]")
    options = {"format": format, "holes": "holes.json"}
    assert statuses(**options) == ["done"] * 3
    assert statuses(**options, force=True, rng=0, fill="auto") == ["skipped"] * 3
    save("scans/a.npy", 5)
    (shutil.rmtree if format == "zarr" else os.remove)(f"out/c.{format}")
    assert statuses(**options) == ["done", "skipped", "done"]
    points = np.load("out/a.npy") if format == "npy" else rmlop.open_result("out/a.zarr").points.compute()
    assert np.allclose(np.linalg.norm(points, axis=1), 5, rtol=0.05)
    assert statuses("scans/b.npy", **options, rng=1) == ["done"]
    Path("holes.json").write_text('[{"row": 0, "radius": 0.5}]')
    assert statuses("scans/b.npy", **options, rng=1) == ["done"]


def test_outputs_that_are_not_the_batchs_own_need_force():
    assert statuses(["scans/a.npy", "scans/b.npy"]) == ["done"] * 2
    for name in "bc":
        Path(f"out/{name}.npy").write_text("my work")
    save("other/a.npy", 7)
    inputs = ["other/a.npy", "scans/b.npy", "scans/c.npy"]
    for _ in range(2):
        assert statuses(inputs) == ["failed"] * 3
    for line, cause in zip(report(), ["from another input", "has changed since", "no batch wrote it"], strict=True):
        assert cause in line["error"]
    assert statuses(inputs, force=True, rank=9) == statuses(inputs) == ["failed"] * 3
    assert radius_of("out/a.npy") == 1 and Path("out/b.npy").read_text() == Path("out/c.npy").read_text() == "my work"
    assert statuses(inputs, force=True) == ["done"] * 3
    assert [radius_of(f"out/{name}.npy") for name in "abc"] == [7, 2, 3]


def test_inputs_with_one_stem_get_names_of_their_own():
    inputs = {"in/x/s.xyz": "x-s-xyz", "in/x/s.txt": "x-s-txt", "in/y/S.xyz": "y-S-2", "in/y-s.xyz": "y-s"}
    for radius, path in enumerate(inputs, 1):
        save(path, radius)
    assert statuses([*inputs, "in/x/s.xyz"]) == ["done"] * 4
    assert [radius_of(f"out/{name}.csv") for name in inputs.values()] == [1, 2, 3, 4]
    assert statuses(reversed(inputs)) == ["skipped"] * 4


def test_no_input_is_ever_replaced():
    save("scans/a.xyz", 4)
    os.mkdir("out")
    os.symlink("../scans/c.npy", "out/b.npy")
    assert statuses(out_dir="scans", force=True) == ["failed"] * 3
    assert statuses(["scans/b.npy", "scans/c.npy"], force=True) == ["failed", "done"]
    entries = [{"input": "scans/a.xyz", "output": "b.npy"}, {"input": "scans/b.npy", "output": "d.npy"}]
    assert statuses(entries, out_dir="scans", force=True) == ["failed", "done"]
    assert "would replace the input" in report("scans")[0]["error"]
    for radius, name in enumerate("abc", 1):
        assert_array_equal(np.load(f"scans/{name}.npy"), ball(radius))


def test_a_glob_that_matches_the_outputs_does_not_repair_them_again():
    assert statuses("scans/*", out_dir="scans", format=".CSV") == ["done"] * 3
    assert statuses("scans/*", out_dir="scans", format="csv") == ["skipped"] * 3


def test_an_interrupted_batch_reports_and_goes_on():
    def press(state):
        if state.done:
            raise KeyboardInterrupt

    with dask.config.set(scheduler="sync"), pytest.raises(KeyboardInterrupt):
        statuses(progress=press)
    assert sorted(line["status"] for line in report()) == ["done", "not run", "not run"]
    assert sorted(statuses()) == ["done", "done", "skipped"]


def test_an_output_whose_receipt_was_cut_short_is_done_again(monkeypatch):
    write = run.write_receipt
    with monkeypatch.context() as patch:
        patch.setattr(run, "write_receipt", lambda *call: "job" in call[2] or write(*call))
        statuses("scans/a.npy")
    assert statuses("scans/a.npy") == ["done"]


@pytest.mark.parametrize("name", ["jobs.json", "jobs.jsonl"])
@pytest.mark.parametrize("saved", [str.encode, lambda text: text.replace("\n", "\r\n\r\n").encode("utf-8-sig")])
def test_a_manifest_gives_each_file_its_holes_and_settings(name, saved):
    cloud = datasets.sphere(3000)
    np.save("scans/open.npy", cloud.points)
    hole = {"center": cloud.holes[0][0].tolist(), "radius": 0.4}
    Path("scans/holes.json").write_text(json.dumps([hole]))
    entries = [
        {"input": "open.npy", "holes": [hole], "n-points": 900, "output": "closed.csv"},
        {"input": "open.npy", "holes": "holes.json", "N_points": 900, "seed": 1, "noise": None},
        {"input": "open.npy", "holes": [], "fill": "Flat"},
        {"input": "a.npy", "n_pionts": 5},
        "[bc].npy",
    ]
    text = json.dumps(entries, indent=1) if name == "jobs.json" else "".join(f"{json.dumps(e)}\n" for e in entries)
    Path("scans", name).write_bytes(saved(text))
    assert command("--manifest", f"scans/{name}", "--out-dir", "out", *FLAGS) == 1
    lines = report()
    assert [Path(line["output"]).name for line in lines[:3]] == ["closed.csv", "open.npy", "open-2.npy"]
    assert [line["counts"].get("output") for line in lines] == [900, 900, 300, None, 300, 300]
    assert [[hole["status"] for hole in line["holes"]] for line in lines[:3]] == [["filled"], ["filled"], []]
    assert "'n_pionts' is not an option" in lines[3]["error"]
    assert_array_equal(np.load("out/open.npy"), rmlop.repair(cloud.points, [hole], 900, 1, max_steps=2).points)


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ('"a.npy"\n\n{"input": a}', {}, "jobs.jsonl, line 3: this is not JSON"),
        ('"a.npy"\n{"file": "b.npy"}', {}, 'entry 2 needs an "input"'),
        ('{"input": "a.npy", "output": "../a.npy"}', {}, "plain file name"),
        ('{"input": "scans/*.npy", "output": "a.npy"}', {}, "two inputs have the output 'a.npy'"),
        ("", {}, "the batch is empty"),
        ('"a.npy"', {"format": "obj"}, "format must be one of"),
        ('"a.npy"', {"n_points": 0}, "n_points must be"),
        ('"a.npy"', {"holes": "none.json"}, "holes file"),
        ('"a.npy"', {"out_dir": "jobs.jsonl"}, "is a file"),
        ('"a.npy"', {"inputs": [np.zeros((50, 3))]}, "takes paths"),
    ],
)
def test_a_batch_that_cannot_work_is_refused_before_anything_is_written(text, options, cause):
    Path("jobs.jsonl").write_text(text)
    with pytest.raises(InputError, match=cause):
        repair_many(**{"manifest": "jobs.jsonl", "out_dir": "out"} | options)
    assert sorted(os.listdir()) == ["jobs.jsonl", "scans"]


def test_a_report_replaces_no_other_file():
    Path("report.jsonl").write_text('"scans/a.npy"')
    with pytest.raises(InputError, match="no batch wrote it"):
        statuses(out_dir=".")
    with pytest.raises(InputError, match="would replace the input"):
        statuses(out_dir=".", manifest="report.jsonl", force=True)
    assert Path("report.jsonl").read_text() == '"scans/a.npy"'


def test_inputs_and_outputs_behind_urls(tmp_path):
    store, root = fsspec.filesystem("memory"), f"memory://{tmp_path.name}"
    store.put("scans/", f"{root}/scans/", recursive=True)
    assert statuses(f"{root}/scans/*.npy", out_dir=f"{root}/out") == ["done"] * 3
    store.put_file("scans/c.npy", f"{root}/scans/a.npy")
    assert statuses(f"{root}/scans/*.npy", out_dir=f"{root}/out") == ["done", "skipped", "skipped"]
    assert statuses(f"{root}/scans/*.npy", out_dir=f"{root}/scans", force=True) == ["failed"] * 3
    store.get_file(f"{root}/out/a.npy", "a.npy")
    assert radius_of("a.npy") == 3
    store.rm(root, recursive=True)
