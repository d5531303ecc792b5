"""`smooth` gives the input's own rows back: all of them, in order, with only the coordinates moved."""

import json
import os

import dask
import dask.array as da
import laspy
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray
from numpy.testing import assert_array_equal

import rmlop_dask as rmlop
from rmlop_dask import InputError, datasets, metrics, plot, smooth
from rmlop_dask.cli import main

ARRAYS = ("points", "outlier", "uncertainty", "dimension")
SPHERE = datasets.sphere(4000, noise=0.01, holes=False).points
STRAYS = np.array([[0.1, -0.0, 0.2], [1.7, 1.7, 1.7], [-2.0, 0.3, 0.1]])
UNUSABLE = np.array([[np.nan] * 3, [0.5, np.nan, 0.5], [np.inf, 0, 1]] * 300)
ORDER = np.random.default_rng(0).permutation(len(SPHERE) + 200 + len(STRAYS) + len(UNUSABLE))
CLOUD = np.concatenate([SPHERE, SPHERE[:200], STRAYS, UNUSABLE])[ORDER]
OPTIONS = {"chunk_size": 900}


@pytest.fixture(scope="module")
def expected():
    with dask.config.set(scheduler="sync"):
        return smooth(CLOUD, **OPTIONS)


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.save("in.npy", CLOUD)

    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as ended:
            main(list(map(str, arguments)))
        printed = capsys.readouterr()
        assert ended.value.code == status, printed.err
        return printed.err if status else printed.out

    return run


def same_bits(result, expected, rows=slice(None)):
    for name in ARRAYS:
        assert np.asarray(result.arrays[name]).tobytes() == expected.arrays[name][rows].tobytes(), name
    assert result.summary["changes"] == expected.summary["changes"]


def off_sphere(points):
    return np.sqrt(np.mean((np.linalg.norm(points, axis=1) - 1) ** 2))


def test_each_row_goes_to_the_surface_beside_it_and_the_others_stay_bit_for_bit(expected):
    points, outlier, uncertainty, dimension = (expected.arrays[name][np.argsort(ORDER)] for name in ARRAYS)
    assert off_sphere(points[:4000]) < 0.4 * off_sphere(SPHERE)
    assert np.linalg.norm(points[:4000] - SPHERE, axis=1).max() < 0.06
    assert points[4200:].tobytes() == np.concatenate([STRAYS, UNUSABLE]).tobytes()
    assert outlier[4200:].tolist() == [True] * 3 + [False] * 900
    assert outlier[:4000].mean() < 0.01
    assert np.mean(dimension[:4000] == 2) > 0.99
    assert not dimension[4200:].any()
    assert 0.5 < np.nanmedian(uncertainty[:4000]) / off_sphere(points[:4000]) < 2
    assert np.isnan(uncertainty[4203:]).all()
    for values in points, outlier, uncertainty, dimension:
        assert_array_equal(values[4000:4200], values[:200])


def test_the_summary_says_what_was_done(expected):
    counts, changes = expected.summary["counts"], expected.summary["changes"]
    moves = np.linalg.norm(expected.points[ORDER < 4000] - CLOUD[ORDER < 4000], axis=1)
    assert [changes["moved_median"], changes["moved_p99"]] == pytest.approx(np.percentile(moves, [50, 99]), rel=0.05)
    assert changes["surface"] == pytest.approx(0.999, abs=0.01)
    assert counts["moved"] == np.sum((expected.points != CLOUD).any(1) & np.isfinite(CLOUD).all(1))
    assert (counts["input"], len(expected), counts["outliers"]) == (len(CLOUD), len(CLOUD), expected.outlier.sum())
    assert (counts["blank"], counts["partly_missing"], counts["repeated"]) == (300, 600, 200)


@pytest.mark.parametrize(("seed", "block"), [(1, 37), (2, 1500), (3, 10_000)])
def test_no_bit_depends_on_the_order_or_the_blocks_of_the_input(expected, seed, block, monkeypatch):
    monkeypatch.setattr("rmlop_dask.engine.stages.finishing._BLOCK_VALUES", 3 * 700)
    rows = np.random.default_rng(seed).permutation(len(CLOUD))
    words = np.array([str(row) for row in range(len(rows))])
    result = smooth(da.from_array(CLOUD[rows], (block, 3)), attributes={"word": words, "row": rows}, **OPTIONS)
    same_bits(result, expected, rows)
    assert_array_equal(result.attributes["word"], words)
    assert_array_equal(result.attributes["row"], rows)


def test_a_cluster_gives_the_same_bits(expected, client, tmp_path):
    same_bits(smooth(da.from_array(CLOUD, (1000, 3)), store=tmp_path / "out.zarr", **OPTIONS), expected)
    same_bits(smooth(CLOUD, **OPTIONS), expected)


def test_wide_rows_are_denoised_in_any_order_and_their_whole_move_is_reported():
    cloud = datasets.curled_torus(3000, noise=0.005, columns=64)
    points, rows = cloud.points.astype(np.float32), np.random.default_rng(0).permutation(3000)
    result = smooth(points, **OPTIONS)
    assert result.points.dtype == np.float32
    assert np.median(cloud.shape.distance(result.points)) < 0.5 * np.median(cloud.shape.distance(points))
    moves = np.linalg.norm(result.points - points, axis=1)
    assert result.summary["changes"]["moved_median"] == pytest.approx(np.median(moves), rel=0.1)
    same_bits(smooth(da.from_array(points[rows], (700, 64)), **OPTIONS), result, rows)


def test_rows_of_other_classes_pass_through_and_have_no_say(expected):
    points = np.concatenate([1.02 * SPHERE[:1200], CLOUD[:2000], 1.02 * SPHERE[1200:1500], CLOUD[2000:]])
    classes = np.repeat([5, 2, 1, 2], [1200, 2000, 300, len(CLOUD) - 2000])
    for given in points, da.from_array(points, (1000, 3)):
        result = smooth(given, attributes={"class": classes}, classes=2, **OPTIONS)
        assert_array_equal(result.points[classes == 2], expected.points)
        assert_array_equal(result.points[classes != 2], points[classes != 2])
        assert_array_equal(result.attributes["class"], classes)
        assert not result.outlier[classes != 2].any()
        assert result.summary["counts"]["other_classes"] == 1500


@pytest.mark.parametrize("suffix", [".npy", ".parquet"], ids=["read again", "copied"])
@pytest.mark.parametrize(("stage", "rounds"), [("surface", 0), ("restore", 0), ("restore", 1), ("write", 0)])
def test_an_interrupted_run_resumes(expected, tmp_path, suffix, stage, rounds):
    source, out, seen = tmp_path / f"in{suffix}", tmp_path / "out.zarr", []
    np.save(source, CLOUD) if suffix == ".npy" else pd.DataFrame(CLOUD, columns=list("xyz")).to_parquet(source)

    def press(state):
        seen.extend([state.stage] * (state.done == 0))
        if seen.count(stage) > rounds and state.done:
            raise KeyboardInterrupt

    with dask.config.set(scheduler="sync"), pytest.raises(KeyboardInterrupt):
        smooth(source, store=out, progress=press, **OPTIONS)
    with pytest.raises(InputError, match="the verb changed"):
        rmlop.denoise(source, store=out, **OPTIONS)
    seen.clear()
    same_bits(smooth(source, store=out, progress=lambda state: seen.append(state.stage), **OPTIONS), expected)
    assert "gather" not in seen
    assert sorted(os.listdir(tmp_path)) == [source.name, "out.zarr"]


def test_an_input_that_changes_before_its_rows_are_restored_is_refused(tmp_path):
    np.save(path := tmp_path / "in.npy", CLOUD)

    def meddle(state):
        if state.stage == "surface":
            np.save(path, CLOUD[::-1])

    with pytest.raises(InputError, match="changed while it was being read"):
        smooth(path, progress=meddle)


def test_a_stored_result_opens_and_is_saved_with_its_flags(expected, tmp_path):
    expected.save(tmp_path / "out.zarr")
    stored = rmlop.open_result(tmp_path / "out.zarr")
    same_bits(stored, expected)
    assert (stored.summary["format_version"], stored.is_sample) == (2, False)
    assert (np.asarray(stored.hole) == -1).all()
    assert_array_equal(xarray.open_zarr(tmp_path / "out.zarr").outlier, expected.outlier)
    stored.save(tmp_path / "out.parquet")
    table = pd.read_parquet(tmp_path / "out.parquet")
    assert list(table) == ["x", "y", "z", "outlier", "uncertainty", "dimension"]
    assert_array_equal(table[["x", "y", "z"]], expected.points)
    assert_array_equal(table.outlier, expected.outlier)


@pytest.mark.parametrize("suffix", ["npy", "ply", "laz", "csv"])
def test_every_format_gets_every_row(expected, tmp_path, suffix):
    expected.save(tmp_path / f"out.{suffix}")
    assert len(smooth(tmp_path / f"out.{suffix}")) == len(CLOUD)


def test_a_scan_keeps_its_records_but_for_the_coordinates_of_the_chosen_class(command):
    scan, rng = laspy.LasData(laspy.LasHeader(point_format=1)), np.random.default_rng(0)
    scan.header.scales = np.full(3, 0.001)
    scan.x, scan.y, scan.z = 50 * SPHERE.T
    scan.classification, scan.gps_time = rng.choice([2, 2, 2, 5], 4000), rng.random(4000)
    scan.intensity = rng.integers(60_000, size=4000)
    scan.write("in.laz")
    printed = command("smooth", "in.laz", "out.laz", "--classes", 2)
    out, other = laspy.read("out.laz"), np.asarray(scan.classification) == 5
    assert f"{other.sum():,} of other classes" in printed
    for name in scan.point_format.dimension_names:
        rows = other if name in ("X", "Y", "Z") else np.asarray(out["outlier"]) == 0
        assert_array_equal(np.asarray(out[name])[rows], np.asarray(scan[name])[rows])
    assert off_sphere(out.xyz[~other] / 50) < 0.5 * off_sphere(SPHERE)


def test_the_command_gives_what_python_does_and_plans_without_writing(command, expected):
    plan = json.loads(command("smooth", "in.npy", "out.zarr", "--chunk-size", 900, "--dry-run", "--json"))
    assert (plan["n_points"], os.listdir()) == (len(CLOUD), ["in.npy"])
    assert plan["seconds"] < rmlop.plan(CLOUD, **OPTIONS).seconds
    printed = command("smooth", "in.npy", "out.zarr", "--chunk-size", 900, "--report", "out.html")
    same_bits(rmlop.open_result("out.zarr"), expected)
    assert all(words in printed for words in ("% surface", "99th percentile", "flagged as outliers"))
    assert command("info", "out.zarr") == printed
    assert "even sample" in command("project", "out.zarr", "in.npy", "moved.npy", status=1)


def test_a_batch_smooths_and_runs_again_for_another_verb(command, expected):
    arguments = ("batch", "in.npy", "--out-dir", "clean", "--chunk-size", 900)
    assert command(*arguments, "--verb", "smooth").startswith("1 smoothed")
    assert np.load("clean/in.npy").tobytes() == expected.points.tobytes()
    (outcome,) = rmlop.repair_many("in.npy", out_dir="clean", verb="smooth", **OPTIONS)
    assert (outcome.status, outcome.changes) == ("skipped", expected.summary["changes"])
    (outcome,) = rmlop.repair_many("in.npy", out_dir="clean", verb="denoise", **OPTIONS)
    assert outcome.status != "skipped"
    assert "takes no spacing" in command(*arguments, "--verb", "smooth", "--spacing", 1, status=1)
    assert "fills no holes" in command(*arguments, "--verb", "smooth", "--hole", "0,0,1:0.2", status=1)


@pytest.mark.parametrize(
    "option", [{"n_points": 99}, {"spacing": 0.1}, {"holes": "auto"}, {"max_steps": 3}, {"callback": print}]
)
def test_options_of_a_new_sample_are_refused(option):
    with pytest.raises(InputError, match=f"smooth .*{next(iter(option))}"):
        smooth("absent.npy", **option)


def test_it_is_shown_with_its_changes_and_without_its_missing_rows(expected, tmp_path):
    plt.switch_backend("agg")
    expected.report(tmp_path / "report.html")
    for page in (tmp_path / "report.html").read_text(), expected._repr_html_():
        assert "99th percentile" in page
        assert "No holes" not in page
    assert f"{expected.outlier.sum()} flagged" in repr(expected)
    assert "outliers" in expected.view(CLOUD).html
    for ax in plot.before_after(expected, CLOUD)[1], plot.uncertainty(expected):
        assert len(ax.collections[0].get_offsets()) == np.isfinite(CLOUD).all(1).sum()
    plt.close("all")
    assert metrics.score(expected).keys() == {"uneven", "nearest"}


@pytest.mark.parametrize(
    "use",
    [rmlop.Result.tangents, rmlop.Result.normals, lambda r: r.project(SPHERE), plot.convergence, plot.chunks, plot.tau],
)
def test_what_needs_an_even_sample_says_so(expected, use):
    with pytest.raises(InputError, match="needs an even sample"):
        use(expected)
