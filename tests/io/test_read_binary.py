import struct
import sys

import fsspec
import h5py
import laspy
import lzf
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import trimesh
import zarr
from numpy.testing import assert_allclose, assert_array_equal

from rmlop_dask.io.inputs.sources import open_source


@pytest.mark.parametrize("order", "CF")
def test_npy(order, cloud, tmp_path, load):
    np.save(tmp_path / "a.npy", cloud.astype(">f4", order=order))
    assert_array_equal(load(tmp_path / "a.npy")[1].points, cloud.astype("f4"), strict=True)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_brings_members_with_an_entry_a_row(save, cloud, tmp_path, load, refused):
    save(tmp_path / "a.npz", one=np.c_[cloud, cloud], two=np.c_[cloud, -cloud], label=np.arange(300), note=[1])
    _, rows = load(tmp_path / "a.npz", key="two")
    assert_array_equal(rows.points[:, 3:], -cloud)
    assert {name: values.tolist() for name, values in rows.attributes.items()} == {"label": list(range(300))}
    refused(tmp_path / "a.npz", "--key.*'one', 'two'")


def test_pickles_are_never_loaded(cloud, tmp_path, refused):
    np.save(tmp_path / "a.npy", cloud.astype(object))
    np.savez(tmp_path / "a.npz", points=cloud.astype(object))
    refused(tmp_path / "a.npy", "pickled")
    refused(tmp_path / "a.npz", "pickled")


@pytest.mark.parametrize("version", [2, 3])
def test_a_zarr_group_opens_at_its_points_from_any_folder(version, cloud, tmp_path, monkeypatch, load):
    group = zarr.open_group(tmp_path / "a.zarr", mode="w", zarr_format=version)
    group.create_array("points", data=cloud, chunks=(70, 3))
    group.create_array("tangents", data=-cloud)
    monkeypatch.chdir(tmp_path)
    assert_array_equal(load("a.zarr", key="tangents")[1].points, -cloud)
    sources = [open_source("a.zarr"), open_source(zarr.open_array("a.zarr/points"))]
    monkeypatch.chdir(tmp_path.parent)
    for source in sources:
        assert_array_equal(np.concatenate([block().points for block in source.blocks]), cloud)


@pytest.mark.parametrize("suffix", [".zarr", ".npy", ".npz", ".ply", ".laz", ".pcd", ".parquet", ".h5ad", ".csv"])
def test_missing_and_foreign_files_are_named(suffix, tmp_path, refused):
    path = tmp_path / f"scan{suffix}"
    refused(path, "scan.*no such file")
    assert not path.exists()
    for content in (b"", b"nothing of the kind\n" * 30):
        path.write_bytes(content)
        refused(path, "scan")


@pytest.mark.parametrize("encoding", ["ascii", "binary"])
def test_a_mesh_from_trimesh(encoding, tmp_path, load):
    mesh = trimesh.creation.icosphere(2)
    mesh.export(tmp_path / "a.ply", encoding=encoding, vertex_normal=True)
    schema, rows = load(tmp_path / "a.ply")
    assert_allclose(rows.points, mesh.vertices, atol=1e-6)
    assert_allclose(rows.attributes["normal"], mesh.vertex_normals, atol=1e-6)
    assert schema.kinds == {"normal": "direction"}


@pytest.mark.parametrize("form", ["ascii", "binary_little_endian", "binary_big_endian"])
@pytest.mark.parametrize("listed", [False, True])
def test_ply_with_lists_before_and_among_the_vertices(form, listed, cloud, tmp_path, load, refused):
    def row(codes, *values):
        if form == "ascii":
            return " ".join(map(str, values)).encode() + b"\r\n"
        return struct.pack((">" if "big" in form else "<") + codes, *values)

    views = "property list ushort int views\n" * listed
    data = f"ply\nformat {form} 1.0\nelement face 2\nproperty list uchar int corners\nelement vertex 300\n"
    data = f"{data}property double x\n{views}property double y\nproperty float64 z\nend_header\n".encode()
    data += row("B3i", 3, 0, 1, 2) + row("B4i", 4, 0, 1, 2, 3)
    for index, (x, y, z) in enumerate(cloud):
        count = index % 3
        data += row(f"dH{count}idd", x, count, *range(count), y, z) if listed else row("ddd", x, y, z)
    (tmp_path / "a.ply").write_bytes(data)
    assert_array_equal(load(tmp_path / "a.ply")[1].points, cloud)
    (tmp_path / "a.ply").write_bytes(data[:-200])
    refused(tmp_path / "a.ply", "truncated")


@pytest.mark.parametrize("form", ["ascii", "ascii-float", "binary", "binary_compressed"])
def test_pcd_unpacks_its_colours(form, cloud, tmp_path, load, refused):
    points, packed = cloud.astype("<f4"), np.arange(300, dtype="<u4") + 0x102000
    points[5] = np.nan
    fields = [*points.T, packed.view("<f4") if form == "ascii-float" else packed]
    if form == "binary":
        body = np.rec.fromarrays(fields).tobytes()
    elif form == "binary_compressed":
        squeezed = lzf.compress(b"".join(field.tobytes() for field in fields), 9999)
        body = struct.pack("<II", len(squeezed), 4800) + squeezed
    else:
        body = "".join(" ".join(map(str, row)) + "\n" for row in zip(*fields, strict=True)).encode()
    header = f"FIELDS x y z rgb\nSIZE 4 4 4 4\nTYPE F F F F\nWIDTH 30\nHEIGHT 10\nDATA {form.split('-')[0]}\n".encode()
    (tmp_path / "a.pcd").write_bytes(header + body)
    _, rows = load(tmp_path / "a.pcd")
    assert_array_equal(rows.points, points, strict=True)
    assert [rows.attributes[name][257] for name in ("red", "green", "blue")] == [0x10, 0x21, 0x01]
    (tmp_path / "a.pcd").write_bytes(header + body[:-100])
    refused(tmp_path / "a.pcd", "truncated")


def write_tile(path, points, point_format=1, wkt='PROJCS["a"]'):
    las = laspy.create(point_format=point_format, file_version="1.4")
    las.header.vlrs.append(laspy.vlrs.known.WktCoordinateSystemVlr(wkt))
    las.x, las.y, las.z = points.T
    las.classification = np.arange(len(points)) % 3
    las.write(path)
    return las.xyz


def test_tiles_are_one_cloud_and_classes_select_rows(cloud, tmp_path, load, refused):
    points = np.r_[write_tile(tmp_path / "a.las", cloud, 3), write_tile(tmp_path / "b.laz", cloud + 9)]
    schema, rows = load(tmp_path / "*.la?", classes=[2], attributes={"row": np.arange(600)})
    assert_array_equal(rows.points, points[2::3])
    assert_array_equal(rows.attributes["row"], np.arange(600)[2::3])
    assert "red" not in schema.kinds
    write_tile(tmp_path / "c.las", cloud, wkt='PROJCS["b"]')
    refused([tmp_path / "a.las", tmp_path / "c.las"], "c.las.*reference system")
    refused(tmp_path / "*.ply", "no file matches")


def test_laz_blocks_start_inside_the_file(tmp_path, load):
    points = write_tile(tmp_path / "a.laz", np.random.default_rng(0).random((60_000, 3)) * 99)
    assert_array_equal(load(tmp_path / "a.laz")[1].points, points)


@pytest.mark.parametrize("name", ["a.las", "a.laz"])
def test_las_that_is_cut_short_or_in_degrees(name, cloud, tmp_path, refused):
    path = tmp_path / name
    write_tile(path, cloud)
    path.write_bytes(path.read_bytes()[:-280])
    refused(path, name)
    write_tile(path, cloud, wkt='GEOGCS["WGS 84"]')
    refused(path, "degrees")


def test_a_missing_library_names_the_extra(tmp_path, monkeypatch, refused):
    monkeypatch.setitem(sys.modules, "laspy", None)
    refused(tmp_path / "a.las", r"laspy.*rmlop-dask\[formats\]")


def test_parquet_with_an_index_and_late_nulls(cloud, tmp_path, load):
    frame = pd.DataFrame(cloud, columns=list("uvw"), index=pd.Index(np.arange(300) ** 2, name="key"))
    frame["label"], frame["site"] = pd.array([1] * 299 + [None]), ["a"] * 200 + [None] * 100
    frame.to_parquet(tmp_path / "a.parquet", row_group_size=40)
    _, rows = load(tmp_path / "a.parquet")
    assert_array_equal(rows.points, cloud)
    assert_array_equal(rows.attributes["label"], [1] * 299 + [np.nan])
    assert rows.attributes["site"].tolist() == ["a"] * 200 + [""] * 100


def test_a_parquet_column_of_vectors(cloud, tmp_path, load):
    pq.write_table(pa.table({"embedding": cloud.tolist(), "id": range(300)}), tmp_path / "a.parquet")
    assert_array_equal(load(tmp_path / "a.parquet")[1].points, cloud)


def test_h5ad(cloud, tmp_path, load, refused):
    with h5py.File(tmp_path / "a.h5ad", "w") as root:
        root["obsm/X_pca"], root["obs/n_genes"] = cloud, np.arange(300)
        root["obs/kind/codes"], root["obs/kind/categories"] = np.arange(300) % 3 - 1, ["B", "T"]
        root["X/data"], root["X/indices"], root["X/indptr"] = cloud.ravel(), [0, 1, 2] * 300, np.arange(301) * 3
        root["X"].attrs.update({"encoding-type": "csr_matrix", "shape": (300, 3)})
    for key in ("X_pca", "X"):
        _, rows = load(tmp_path / "a.h5ad", key=key)
        assert_array_equal(rows.points, cloud)
        assert rows.attributes["kind"].tolist() == ["", "B", "T"] * 100
    refused(tmp_path / "a.h5ad", "--key may be 'X_pca'")


def test_a_url_is_read_and_its_options_are_never_shown(cloud, tmp_path, load, refused):
    url, options = f"memory://{tmp_path.name}", {"token": "s3cret"}
    with fsspec.open(f"{url}/a.npy", "wb") as stream:
        np.save(stream, cloud)
    zarr.create_array(f"{url}/a.zarr", data=cloud)
    for name in ("*.npy", "a.zarr"):
        assert_array_equal(load(f"{url}/{name}", storage_options=options)[1].points, cloud)
        assert "s3cret" not in repr(open_source(f"{url}/{name}", storage_options=options))
    assert "s3cret" not in refused(f"{url}/b.npy?key=s3cret", "b.npy", storage_options=options)
