"""The stored result and the scratch records, as this package and as other readers see them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray
import zarr

from rmlop_dask import StoreError, open_result
from rmlop_dask.cli.text import describe
from rmlop_dask.io.outputs.store import FORMAT_VERSION
from rmlop_dask.io.scratch.scratch import ZarrScratch

DATA = Path(__file__).parent / "data"


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(DATA / "format-1.zarr", tmp_path / "copy.zarr")


def test_each_format_version_has_a_stored_example():
    versions = range(1, FORMAT_VERSION + 1)
    assert [open_result(DATA / f"format-{n}.zarr").summary["format_version"] for n in versions] == list(versions)


def test_format_2_opens():
    """It is 300 smoothed rows of the unit sphere, then a stray and a blank, with the attribute number."""
    result = open_result(DATA / "format-2.zarr")
    points = np.asarray(result.points)
    assert np.median(np.linalg.norm(points[:300], axis=1)) == pytest.approx(1, abs=0.01)
    np.testing.assert_array_equal(points[300:], [[3, 3, 3], [np.nan] * 3])
    assert np.flatnonzero(np.asarray(result.outlier)).tolist() == [300]
    assert np.asarray(result.dimension).tolist() == [2] * 300 + [0, 0]
    assert np.isnan(np.asarray(result.uncertainty)).tolist() == [False] * 300 + [True, True]
    assert np.asarray(result.attributes["number"]).tolist() == list(range(302))


def test_format_1_is_shown_and_saved_without_what_came_later(tmp_path):
    result = open_result(DATA / "format-1.zarr")
    assert np.asarray(result.dimension).tolist() == [2] * 300
    assert not np.asarray(result.outlier).any()
    result.report(tmp_path / "report.html")
    for text in (tmp_path / "report.html").read_text(), result._repr_html_(), describe(result.summary):
        assert "filled" in text
        assert "percentile" not in text


def test_format_1_opens():
    """It is 300 points of the unit sphere, with one hole, and with the attributes height and side."""
    result = open_result(DATA / "format-1.zarr")
    points = np.asarray(result.points)
    assert result.summary["format_version"] == 1
    assert points.shape == (len(result), 3) == (300, 3)
    assert np.array_equal(points, zarr.open_array(DATA / "format-1.zarr/points", mode="r"))
    assert np.median(np.linalg.norm(points, axis=1)) == pytest.approx(1, abs=0.003)
    assert [(hole.status, hole.n_points) for hole in result.holes] == [("filled", np.sum(np.asarray(result.hole) == 0))]
    assert np.allclose(result.attributes["height"].compute(), points[:, 2], atol=0.2)
    assert set(np.asarray(result.attributes["side"]).tolist()) == {"north", "south"}
    assert result.history[0].number == 0
    assert np.allclose(result.project([0.0, 0.0, -1.05]), [0, 0, -1], atol=0.03)


def test_xarray_and_zarr_read_a_new_result(job, tmp_path, monkeypatch):
    monkeypatch.setattr("rmlop_dask.engine.stages.finishing._BLOCK_VALUES", 900)
    result = job.run(store=tmp_path / "out.zarr")
    job.check(result)
    assert result.points.numblocks[0] > 1
    assert np.array_equal(result.points[1999:250:-7].compute(), job.expected.points[1999:250:-7])
    assert np.array_equal(result.points[777].compute(), job.expected.points[777])
    dataset = xarray.open_zarr(tmp_path / "out.zarr")
    assert dataset.points.dims == ("point", "coordinate")
    assert np.array_equal(dataset.points, job.expected.points)
    assert np.array_equal(dataset.hole, job.expected.hole)
    group = zarr.open_group(tmp_path / "out.zarr", mode="r", use_consolidated=False)
    assert np.array_equal(group["model/center"], job.expected.model["center"])


def test_a_result_is_saved_again_over_itself(stored):
    expected = {name: np.asarray(values).tolist() for name, values in open_result(stored).arrays.items()}
    open_result(stored).save(stored, force=True)
    assert {name: np.asarray(values).tolist() for name, values in open_result(stored).arrays.items()} == expected


def test_a_missing_or_damaged_block_is_an_error_and_never_zeros(stored):
    (stored / "points/c/0/0").unlink()
    (stored / "tau/c/0").write_bytes(b"\1" + (stored / "tau/c/0").read_bytes()[1:])
    result = open_result(stored)
    with pytest.raises(StoreError, match="points/c/0/0 is missing"):
        np.asarray(result.points)
    with pytest.raises(StoreError, match="tau is damaged"):
        np.asarray(result.tau)
    shutil.rmtree(stored / "hole")
    with pytest.raises(StoreError, match="hole is missing"):
        open_result(stored)


def test_what_is_not_a_result_of_a_known_version_is_refused(stored, tmp_path):
    metadata = json.loads((stored / "zarr.json").read_text())
    metadata["attributes"]["rmlop"]["format_version"] = FORMAT_VERSION + 1
    (stored / "zarr.json").write_text(json.dumps(metadata))
    for path, message in (stored, "format version"), (stored / "points", "not a finished"), ("typo", "does not exist"):
        with pytest.raises(StoreError, match=message):
            open_result(tmp_path / path)
    assert not (tmp_path / "typo").exists()


@pytest.mark.parametrize("name", ["rows/3", "rows/by-name"])
def test_a_scratch_record_comes_back_in_another_process(tmp_path, name):
    record = {
        "strided": np.arange(12.0).reshape(3, 4)[:, ::2],
        "none": np.zeros((0, 3), np.int32),
        "one": np.array(True),
        "words": np.array(["a", "ßc"]),
        "dates": np.array(["2020-01-02"], "datetime64[D]"),
    }
    ZarrScratch(tmp_path).put(name, record)
    back = ZarrScratch(tmp_path).get(name)
    assert repr(back) == repr(record)
    assert all(values.flags.writeable and values.flags.aligned for values in back.values())
    ZarrScratch(tmp_path).drop("rows")
    with pytest.raises(StoreError, match="missing"):
        ZarrScratch(tmp_path).get(name)


def test_scratch_records_are_chunks_that_zarr_reads_and_checks(tmp_path):
    ZarrScratch(tmp_path).put("rows/3", {"values": np.arange(5.0)})
    array = zarr.open_array(tmp_path / "rows", mode="r")
    assert np.arange(5.0).tobytes() in array[3:4][0]
    (tmp_path / "rows/3").write_bytes((tmp_path / "rows/3").read_bytes().replace(b"values", b"valves"))
    with pytest.raises(ValueError, match="checksum"):
        array[3:4]
