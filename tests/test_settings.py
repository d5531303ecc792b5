"""Settings that are refused before any work."""

import numpy as np
import pytest

from rmlop_dask import InputError, Settings, denoise, find_holes, plan, repair, repair_many
from rmlop_dask.batch.jobs import list_jobs
from rmlop_dask.io.common.folders import Folder


@pytest.mark.parametrize("verb", [repair, denoise, find_holes, plan, lambda *a, **k: repair_many(*a, out_dir="o", **k)])
def test_spacing_and_n_points_together_are_refused_before_the_input_is_opened(verb):
    with pytest.raises(InputError, match=r"n_points.*spacing.*give one"):
        verb("absent.npy", n_points=100, spacing=0.1)


@pytest.mark.parametrize(
    ("name", "value"),
    [*(("spacing", v) for v in (0, -1, np.nan, np.inf, "1", True)), ("keep_outliers", "no"), ("keep_outliers", None)],
)
def test_a_bad_value_is_refused_by_name(name, value):
    with pytest.raises(InputError, match=name):
        Settings(**{name: value})


def test_the_spacing_of_a_batch_entry_replaces_the_shared_n_points(tmp_path):
    entries = [{"input": "a.npy", "spacing": 0.5}, {"input": "b.npy"}]
    jobs = list_jobs(entries, Folder.at(tmp_path), None, {"n_points": 100}, [])
    assert [(job.options["n_points"], job.options.get("spacing")) for job in jobs] == [(None, 0.5), (100, None)]
