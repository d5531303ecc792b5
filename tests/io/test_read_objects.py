import pickle
import subprocess
import sys

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
import zarr
from numpy.testing import assert_array_equal

from rmlop_dask.io.inputs.sources import open_source

WRAPPERS = {
    "list": np.ndarray.tolist,
    "fortran": np.asfortranarray,
    "big-endian": lambda a: a.astype(">f8"),
    "objects": lambda a: a.astype(object),
    "records": lambda a: np.rec.fromarrays(a.T, names="x,y,z"),
    "dask": lambda a: da.from_array(a, chunks=(130, 2)),
    "dask of unknown size": lambda a: (d := da.from_array(a, chunks=(130, 3)))[d[:, 0] < 99],
    "zarr": lambda a: zarr.array(a, chunks=(50, 2)),
    "sparse": scipy.sparse.coo_matrix,
    "frame": pd.DataFrame,
    "xarray": xr.DataArray,
    "labelled xarray": lambda a: xr.DataArray(a, dims=("row", "axis"), coords={"axis": list("xyz")}),
    "dataset": lambda a: xr.Dataset({name: ("row", values) for name, values in zip("xyz", a.T, strict=True)}),
}


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_every_kind_of_array_gives_its_rows_and_attributes(wrap, cloud, load):
    schema, rows = load(wrap(cloud), attributes={"tag": np.arange(300)})
    assert_array_equal(rows.points, cloud)
    assert_array_equal(rows.attributes["tag"], np.arange(300))
    assert schema.kinds == {"tag": "label"}


@pytest.mark.parametrize(("given", "kept"), [("f4", "float32"), ("f2", "float64"), ("i4", "float64")])
def test_only_float32_stays_single(given, kept, cloud, load):
    assert load(cloud.astype(given))[0].dtype == kept


def test_blocks_in_memory_are_views_that_pickle_their_own_rows(cloud):
    source = open_source(cloud, attributes={"w": cloud[:, 0].copy()})
    assert source.cheap
    assert np.shares_memory(source.blocks[1]().points, cloud)
    assert len(pickle.dumps(source.blocks[1])) < cloud.nbytes / 2


def test_masked_cells_become_nan(cloud, load):
    assert_array_equal(np.isnan(load(np.ma.masked_greater(cloud, 1))[1].points), cloud > 1)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ([], {}, "empty"),
        (np.empty((0, 3)), {}, "empty"),
        (pd.DataFrame({"x": [], "y": []}), {}, "empty"),
        ([["a", "b"]], {}, "numeric"),
        (np.ones((4, 3), complex), {}, "complex"),
        (np.ones(5), {}, "two or more columns"),
        (np.ones((5, 1)), {}, "two or more columns"),
        (np.ones((5, 3, 2)), {}, "two or more columns"),
        ([[1, 2], [3]], {}, "differ in length"),
        (None, {}, "NoneType"),
        (np.ones((5, 3)), {"columns": [0, 7]}, "columns names 7"),
        (np.ones((5, 3)), {"columns": [0, 0]}, "twice"),
        (np.ones((5, 3)), {"attributes": {"w": [1, 2]}}, "2 entries.*5 rows"),
        (np.ones((2, 3)), {"attributes": {"w": ["a", "b"]}, "measurements": ["w"]}, "text"),
        (np.ones((5, 3)), {"labels": ["w"]}, "labels names 'w'"),
        (np.ones((5, 3)), {"classes": [2]}, "classification"),
        (pd.DataFrame({"lon": [8.1], "lat": [47.2], "height": [400.0]}), {}, "project"),
    ],
)
def test_bad_input_is_refused_by_its_cause(data, options, message, refused):
    refused(data, message, **options)


def test_a_frame_keeps_known_attributes_out_of_the_coordinates(load):
    frame = pd.DataFrame({"a": [1.0, 2], "b": [3.0, 4], "c": [5, 6], "Intensity": [7, 8], "cell_id": [1, 2]})
    frame["site"], frame["batch"] = ["north", None], pd.Categorical([3, 4])
    frame["time"] = pd.to_datetime(["2024-01-01", "2024-01-02"], utc=True)
    schema, rows = load(frame)
    assert schema.columns == ("a", "b", "c")
    assert [name for name, kind in schema.kinds.items() if kind == "measurement"] == ["Intensity", "time"]
    assert rows.attributes["site"].tolist() == ["north", ""]
    assert rows.attributes["time"][1] == np.datetime64("2024-01-02")


def test_options_choose_columns_and_kinds(cloud, load):
    schema, rows = load(np.c_[cloud, cloud], columns="2,0", labels=["column_1"])
    assert_array_equal(rows.points, cloud[:, [2, 0]])
    assert (schema.kinds["column_1"], schema.kinds["column_3"]) == ("label", "measurement")


def test_an_xarray_brings_the_variables_along_its_rows(cloud, load):
    dataset = xr.Dataset({"points": (("row", "axis"), cloud), "heat": ("row", cloud[:, 0])}).chunk(row=70)
    assert_array_equal(load(dataset)[1].attributes["heat"], cloud[:, 0])


def test_opening_an_array_imports_no_heavy_library():
    code = "import sys; from rmlop_dask.io.inputs.sources import open_source as o; o([[1, 2]]); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"pandas", "pyarrow", "laspy", "h5py", "xarray"} & set(loaded)
