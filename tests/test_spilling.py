"""Scratch data that outgrow their share of memory."""

import os
import tempfile
from contextlib import closing

import numpy as np
import pytest

from rmlop_dask import StoreError
from rmlop_dask.engine import coordinator
from rmlop_dask.io.scratch.spilling import SpillingScratch


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    """The temporary folder, in runs that may hold hardly any scratch data."""
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(coordinator, "held_bytes", lambda *_: 20_000)
    return tmp_path


@pytest.mark.parametrize("rows", [3, 400_000], ids=["read", "mapped"])
def test_the_oldest_records_go_to_files_and_come_back_as_they_were(temporary, rows):
    record = {
        "strided": np.arange(4.0 * rows).reshape(rows, 4)[:, ::2],
        "odd": np.array([True, False, True]),
        "words": np.array(["a", "ßc"]),
        "dates": np.array(["2020-01-02"], "datetime64[D]"),
        "none": np.zeros((0, 3), np.int32),
    }
    with closing(SpillingScratch()) as scratch:
        scratch.cache_bytes = 1.5 * sum(values.nbytes for values in record.values())
        scratch.put("old/0", record)
        assert os.listdir(temporary) == []
        scratch.put("new/0", record)
        assert scratch.get("new/0")["strided"] is record["strided"]
        assert len(list(temporary.glob("*/[0-9a-f]*"))) == 1
        for name, values in scratch.get("old/0").items():
            np.testing.assert_array_equal(values, record[name], strict=True)
            assert (type(values), values.flags.writeable, values.flags.aligned) == (np.ndarray, True, True)
        scratch.drop("old")
        assert list(temporary.glob("*/[0-9a-f]*")) == []
    assert os.listdir(temporary) == []


def test_a_run_spills_in_private_to_the_same_bits_and_leaves_nothing(job, temporary):
    modes = set()
    job.check(job.run(callback=lambda _: modes.update(path.stat().st_mode & 0o777 for path in temporary.iterdir())))
    assert modes == {0o700}
    assert os.listdir(temporary) == []


def test_a_cluster_keeps_its_temporary_scratch_data_private(job, client, temporary):
    modes = set()
    job.run(callback=lambda _: modes.update(path.stat().st_mode & 0o777 for path in temporary.glob("rmlop-*")))
    assert modes == {0o700}


def test_an_interrupted_run_leaves_nothing(job, temporary):
    job.interrupt("surface", after=1)
    assert os.listdir(temporary) == []


def test_only_a_run_that_spills_needs_a_temporary_folder(job, temporary, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(temporary / "absent"))
    with pytest.raises(StoreError, match="cannot write in the temporary folder"):
        job.run()
    monkeypatch.setattr(coordinator, "held_bytes", lambda *_: 10**9)
    job.check(job.run())
