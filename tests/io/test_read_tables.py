"""Tables keep their names, their labels and their meaning, whatever holds them."""

import dask.dataframe as dd
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse


@pytest.fixture
def frame(cloud):
    parcel = pd.array([*range(299), None], dtype="Int64")
    codes = np.repeat([3.0, 10.0, 25.0], 100)
    return pd.DataFrame(cloud, columns=list("xyz")).assign(parcel=parcel, part=codes, red=codes, heat=cloud[:, 0])


def in_file(frame, path):
    frame.to_parquet(path)
    return path


@pytest.mark.parametrize(
    "hold",
    [
        lambda frame, _: frame,
        lambda frame, _: dd.from_pandas(frame, npartitions=3),
        lambda frame, _: pa.Table.from_pandas(frame),
        in_file,
    ],
    ids=["pandas", "Dask", "Arrow", "Parquet"],
)
def test_labels_stay_labels_with_gaps_or_as_floats(hold, frame, cloud, tmp_path, load):
    schema, rows = load(hold(frame, tmp_path / "a.parquet"))
    assert_array_equal(rows.points, cloud)
    assert schema.kinds == {"parcel": "label", "part": "label", "red": "measurement", "heat": "measurement"}
    assert_array_equal(rows.attributes["parcel"], [*range(299), np.nan])


def test_labels_as_floats_in_text_and_in_a_header_with_no_rows(frame, tmp_path, load):
    frame = frame[["x", "y", "z", "part", "heat"]].iloc[np.random.default_rng(0).permutation(300)]
    frame.to_csv(tmp_path / "a.csv", index=False, float_format="%.1f")
    np.save(tmp_path / "a.npy", frame.to_records(index=False))
    for name in ("a.csv", "a.npy"):
        assert load(tmp_path / name)[0].kinds == {"part": "label", "heat": "measurement"}


def test_a_chunked_data_array_keeps_its_names(cloud, load):
    array = xr.DataArray(np.c_[cloud[:, 0], cloud], {"column": ["intensity", *"xyz"]}, ("row", "column"))
    _, rows = load(array.chunk(row=70))
    assert_array_equal(rows.points, cloud)
    assert_array_equal(rows.attributes["intensity"], cloud[:, 0])


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("packing", [{"dtype": "i2", "scale_factor": 0.001, "add_offset": 2.0}, {}])
def test_what_xarray_packed_is_unpacked(version, packing, cloud, tmp_path, load):
    cloud[5] = np.nan
    encoding = {"points": packing | {"_FillValue": -9999}}
    data = xr.Dataset({"points": (("row", "axis"), cloud)})
    data.to_zarr(tmp_path / "a.zarr", zarr_format=version, encoding=encoding, consolidated=False)
    assert_allclose(load(tmp_path / "a.zarr")[1].points, cloud, atol=0.00051)


@pytest.mark.parametrize("remote", [False, True])
def test_a_parquet_folder_is_its_parts_in_order(remote, frame, cloud, tmp_path, load):
    folder = f"memory://{tmp_path.name}/a.parquet" if remote else str(tmp_path / "a.parquet")
    dd.from_pandas(frame, npartitions=12).to_parquet(folder, write_metadata_file=True, write_index=False)
    assert_array_equal(load(folder)[1].points, cloud)


def test_a_partitioned_parquet_folder_has_its_keys_as_columns(frame, cloud, tmp_path, load, refused):
    table = pa.Table.from_pandas(frame.assign(**{"class": np.repeat([2, 10], 150)}))
    pq.write_to_dataset(table, tmp_path / "a.parquet", partition_cols=["class"])
    assert_array_equal(load(tmp_path / "a.parquet", classes=10)[1].points, cloud[150:])
    (tmp_path / "b.parquet").mkdir()
    refused(tmp_path / "b.parquet", "no .parquet files")


def test_h5ad_by_columns_with_a_slash_and_a_mask(cloud, tmp_path, load):
    matrix = sparse.csc_array(np.maximum(cloud, 0))
    with h5py.File(tmp_path / "a.h5ad", "w") as root:
        root["X/data"], root["X/indices"], root["X/indptr"] = matrix.data, matrix.indices, matrix.indptr
        root["X"].attrs.update({"encoding-type": "csc_matrix", "shape": (300, 3)})
        root["obs/CD4/CD8"] = cloud[:, 0]
        root["obs/well/values"], root["obs/well/mask"] = np.arange(300), np.arange(300) == 9
        root["obs/well"].attrs["encoding-type"] = "nullable-integer"
    schema, rows = load(tmp_path / "a.h5ad", key="X")
    assert_array_equal(rows.points, np.maximum(cloud, 0))
    assert_array_equal(rows.attributes["CD4/CD8"], cloud[:, 0])
    assert schema.kinds == {"CD4/CD8": "measurement", "well": "label"}


def test_a_csv_with_very_long_lines(tmp_path, load):
    points = np.random.default_rng(0).normal(size=(3, 6000))
    np.savetxt(tmp_path / "a.csv", points, delimiter=",")
    assert_array_equal(load(tmp_path / "a.csv")[1].points, points)
