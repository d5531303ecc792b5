"""LAS and LAZ against their specification."""

import multiprocessing
import struct

import laspy
import lazrs
import numpy as np
import pyproj
import pytest
import trimesh
from numpy.testing import assert_allclose, assert_array_equal

from rmlop_dask import datasets, smooth
from rmlop_dask.errors import InputError
from rmlop_dask.io.common.table import Table
from rmlop_dask.io.inputs.sources import open_like, open_source
from rmlop_dask.io.outputs.added import make_room
from rmlop_dask.io.outputs.writers import write_file

MAP = np.array([5e5, 5e6, 0])
Extra = laspy.ExtraBytesParams


def make_las(points, point_format=6, scale=0.001, offset=None, extra=(), crs=None, **fields):
    header = laspy.LasHeader(point_format=point_format)
    header.scales = np.full(3, scale)
    header.offsets = np.floor(points.min(axis=0)) if offset is None else np.array(offset, float)
    header.add_extra_dims(list(extra))
    if crs:
        header.vlrs.append(laspy.vlrs.known.WktCoordinateSystemVlr(crs))
    las = laspy.LasData(header)
    las.x, las.y, las.z = points.T
    for name, values in fields.items():
        las[name] = np.broadcast_to(values, len(points))
    las.update_header()
    return las


def wkt(code, version="WKT1_GDAL"):
    return pyproj.CRS(code).to_wkt(version)


def copy(inputs, path, **added):
    """Every row of the input, written with some columns added."""
    source, start, tables = open_source(inputs), 0, []
    for block in source.whole_blocks:
        table = block()
        rows = slice(start, start := start + len(table.points))
        tables.append(Table(table.points, table.attributes | {name: added[name][rows] for name in added}))
    write_file(path, source.schema, start, tables)
    return path


def record_bytes(las):
    return las.points.array.view(np.uint8).reshape(len(las.points), -1)


@pytest.mark.parametrize("sizes", [[7, 130, 1, 40, 22, 100], [300], [20, 30, 250]])
def test_chunks_of_varying_size_give_each_row_once(sizes, cloud, tmp_path, load):
    las = make_las(cloud, gps_time=np.arange(300))
    vlr = lazrs.LazVlr.new_for_compression(6, 0, use_variable_size_chunks=True)
    las.header.vlrs.append(laspy.vlrs.known.LasZipVlr(vlr.record_data()))
    las.header.are_points_compressed = True
    with open(tmp_path / "a.laz", "wb") as stream:
        las.header.write_to(stream)
        compressor = lazrs.LasZipCompressor(stream, vlr)
        compressor.compress_chunks([part.tobytes() for part in np.split(las.points.array, np.cumsum(sizes)[:-1])])
        compressor.done()
    _, rows = load(tmp_path / "a.laz")
    assert_array_equal(rows.attributes["gps_time"], np.arange(300))
    assert_array_equal(rows.points, las.xyz)


@pytest.mark.parametrize("backend", [laspy.LazBackend.Lazrs, laspy.LazBackend.LazrsParallel])
def test_a_laz_whose_last_chunk_is_full(backend, tmp_path, load):
    las = make_las(np.random.default_rng(0).random((50_000, 3)))
    las.write(str(tmp_path / "a.laz"), laz_backend=backend)
    assert_array_equal(load(tmp_path / "a.laz")[1].points, las.xyz)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_laz_is_read_and_written_after_a_fork(tmp_path):
    las = make_las(np.random.default_rng(0).random((110_000, 3)))
    las.write(tmp_path / "a.laz")
    with multiprocessing.get_context("fork").Pool(1) as pool:
        path = pool.apply_async(copy, (tmp_path / "a.laz", tmp_path / "b.laz")).get(120)
    assert_array_equal(laspy.read(path).xyz, las.xyz)


def test_laz_that_is_false_or_too_old_gets_one_line(cloud, tmp_path, refused, capfd):
    make_las(cloud).write(path := tmp_path / "a.laz")
    whole = path.read_bytes()
    compressor, start = whole.index(b"laszip encoded") + 52, struct.unpack_from("<I", whole, 96)[0]
    table = struct.unpack_from("<q", whole, start)[0]
    for at, data, message in [
        (247, struct.pack("<Q", 10**15), "header declares"),
        (compressor, b"\1\0", "before LASzip 2.0"),
        (compressor + 38, b"\x09\0", "lazrs cannot read"),
        (table + 4, b"\xff" * 4, "damaged"),
        (131, bytes(8), "scales"),
    ]:
        path.write_bytes(whole[:at] + data + whole[at + len(data) :])
        refused(path, message)
    assert not capfd.readouterr().err


@pytest.mark.parametrize("suffix", [".las", ".laz"])
@pytest.mark.parametrize("point_format", range(11))
def test_records_come_back_byte_for_byte(point_format, suffix, tmp_path):
    rng = np.random.default_rng(point_format)
    scale, offset = [(0.001, MAP), (1 / 3000, MAP * np.pi), (1e-10, MAP + 0.1), (-0.25, -MAP)][point_format % 4]
    extra = [Extra(f"plain {kind}", kind) for kind in ("u1", "i2", "u8", "f4", "f8", "3i4", "7u1")]
    extra += [Extra(f"scaled {kind}", kind, scales=[0.003], offsets=[7.1]) for kind in ("i1", "u4", "i8", "f4", "f8")]
    extra += [Extra("pair", "2f4", scales=[0.1, 3], offsets=[0, 1]), Extra("colour", "3u1")]
    extra += [Extra("gaps", "f4", no_data=[-9999]), Extra("steps", "u1", scales=[0.5], offsets=[0], no_data=[3])]
    normals = [("i1", "i1", "i1"), ("f4", "f8", "f4")][point_format % 2]
    extra += [Extra(f"Normal{axis}", kind) for axis, kind in zip("XYZ", normals, strict=True)]
    las = make_las(np.zeros((300, 3)), point_format, 1.0, np.zeros(3), extra)
    record_bytes(las)[:] = rng.integers(0, 256, record_bytes(las).shape)
    las.points.array["gaps"][:100] = np.tile([-9999, np.nan], 50)
    las.points.array["NormalX"] = las.points.array["NormalZ"] = rng.integers(-9, 9, 300)
    if point_format > 8 and suffix == ".laz":
        las.scanner_channel[:] = 0
    las.header.scales = las.points.scales = np.full(3, scale)
    las.header.offsets = las.points.offsets = offset
    with np.errstate(all="ignore"):
        las.write(tmp_path / "a.las")
        again = laspy.read(copy(tmp_path / "a.las", tmp_path / f"b{suffix}", moved=np.zeros(300, "f4")))
    for name in las.points.array.dtype.names:
        assert again.points.array[name].tobytes() == las.points.array[name].tobytes(), name
    assert_array_equal(record_bytes(again)[:, :-4], record_bytes(las))
    assert_array_equal([again.header.scales, again.header.offsets], [las.header.scales, offset])


def test_waveforms_that_lazrs_would_damage_are_not_compressed(cloud, tmp_path):
    make_las(cloud, 9, scanner_channel=np.arange(300) % 2, wavepacket_index=1).write(tmp_path / "a.las")
    with pytest.raises(InputError, match=r"waveform.*write \.las"):
        copy(tmp_path / "a.las", tmp_path / "b.laz")


@pytest.mark.parametrize("point_format", [1, 6])
def test_withheld_rows_and_noise_are_left_out_unless_asked_for(point_format, cloud, tmp_path, load):
    classes, withheld = np.tile([1, 2, 7, 18, 2], 60), np.arange(300) % 5 == 4
    (las := make_las(cloud, point_format, classification=classes, withheld=withheld)).write(path := tmp_path / "a.las")
    assert_array_equal(load(path)[1].points, las.xyz[np.arange(300) % 5 < 2])
    assert_array_equal(load(path, classes=[2, 7])[1].points, las.xyz[np.isin(np.arange(300) % 5, [1, 2])])
    assert sum(len(block().points) for block in open_like(path, tuple("xyz"), {}).blocks) == 300
    assert len(load(cloud, attributes={"classification": classes})[1].points) == 300


@pytest.mark.parametrize("point_format", [1, 6, None])
def test_outliers_get_class_7_and_nothing_else_changes(point_format, cloud, tmp_path):
    outlier, classes = np.arange(300) % 7 == 0, np.arange(300) % 5
    if point_format is None:
        np.savez(path := tmp_path / "a.npz", points=cloud, classification=classes, key_point=np.ones(300, int))
    else:
        make_las(cloud, point_format, classification=classes, key_point=1).write(path := tmp_path / "a.las")
    again = laspy.read(copy(path, tmp_path / "b.laz", outlier=outlier))
    assert_array_equal(again.classification, np.where(outlier, 7, classes))
    assert np.all(again.key_point)


def test_extra_bytes_that_give_up_their_name_keep_their_bytes(cloud, tmp_path, load):
    extra = [Extra("uncertainty", "u2", scales=[0.01], offsets=[0]), Extra("hole", "i2")]
    (las := make_las(cloud, extra=extra, uncertainty=1.25, hole=417)).write(tmp_path / "a.las")
    schema, rows = load(tmp_path / "a.las")
    schema = make_room(schema, ["uncertainty"])
    attributes = dict(zip(schema.kinds, rows.attributes.values(), strict=True)) | {"uncertainty": np.zeros(300, "f4")}
    write_file(tmp_path / "b.las", schema, 300, [Table(rows.points, attributes)])
    again = laspy.read(tmp_path / "b.las")
    assert_array_equal(record_bytes(again)[:, :-4], record_bytes(las))
    assert_allclose(again["input_uncertainty"], 1.25)


def test_rows_without_a_place_are_withheld(cloud, tmp_path):
    cloud[:90, 0], cloud[200, 2] = np.nan, -3.4028235e38
    again = laspy.read(copy(cloud, tmp_path / "a.las"))
    lost = np.isnan(cloud[:, 0]) | (np.arange(300) == 200)
    assert_array_equal(again.withheld, lost)
    assert_allclose(again.xyz[~lost], cloud[~lost], atol=1e-6)


def test_declared_no_data_is_missing_and_is_declared_again(cloud, tmp_path, load):
    depth = np.where(np.arange(300) % 4, 5.5, -9999)
    extra = [Extra("depth", "f4", no_data=[-9999]), Extra("amplitude", "i2", no_data=[-9999])]
    make_las(cloud, extra=extra, depth=depth, amplitude=depth).write(tmp_path / "a.las")
    schema, rows = load(copy(tmp_path / "a.las", tmp_path / "b.las"))
    assert_array_equal(rows.attributes["depth"], np.where(depth > 0, depth, np.nan))
    assert (schema.kinds["depth"], schema.kinds["amplitude"]) == ("measurement", "label")


def test_las_1_0_with_a_name_that_is_not_ascii(cloud, tmp_path):
    (las := make_las(cloud, 1)).write(path := tmp_path / "a.las")
    data = bytearray(path.read_bytes())
    data[25], data[26:30], data[227:227] = 0, "Büro".encode("latin-1"), b"\xdd\xcc"
    struct.pack_into("<I", data, 96, 229)
    path.write_bytes(data)
    assert_array_equal(record_bytes(laspy.read(copy(path, tmp_path / "b.las"))), record_bytes(las))


@pytest.mark.parametrize(("given", "wanted"), [(np.uint8(200), 200 * 257), (0.2, 13107), (40_000, 40_000)])
def test_colours_have_16_bits_in_las_and_8_in_ply(given, wanted, cloud, tmp_path):
    np.savez(tmp_path / "a.npz", points=cloud, rgb=np.full((300, 3), given))
    assert set(laspy.read(copy(tmp_path / "a.npz", tmp_path / "b.las")).green) == {wanted}
    assert set(trimesh.load(copy(tmp_path / "b.las", tmp_path / "c.ply")).colors[:, 1]) == {wanted >> 8}


@pytest.mark.parametrize(("shift", "step"), [(0, 0.0001), (250_000, 0.0001), (900_000, 0.001)])
def test_unlike_tiles_fit_one_header(shift, step, cloud, tmp_path):
    def depth(scale):
        return [Extra("depth", "i2", scales=[scale], offsets=[0])]

    tiles = [
        make_las(cloud + MAP, 1, 0.01, np.zeros(3), depth(0.001), depth=1.5),
        make_las(cloud + MAP + [shift, 0, 0], 1, 0.0001, None, depth(1), wkt(32632), depth=900.0),
    ]
    for number, tile in enumerate(tiles):
        tile.write(tmp_path / f"tile{number}.las")
    again = laspy.read(copy(tmp_path / "tile*.las", tmp_path / "b.las"))
    assert_allclose(again.xyz, np.concatenate([tile.xyz for tile in tiles]), rtol=0, atol=step * 0.51)
    assert_allclose(again["depth"], np.repeat([1.5, 900], 300))
    assert again.header.parse_crs().to_epsg() == 32632


def test_tiles_need_one_system_however_it_is_spelled(cloud, tmp_path, load, refused):
    for number, crs in enumerate([None, wkt(32632), wkt(32632, "WKT2_2019"), wkt(32633)]):
        make_las(cloud + MAP, crs=crs).write(tmp_path / f"{number}.las")
    assert len(load(tmp_path / "[012].las")[1].points) == 900
    refused(tmp_path / "*.las", "3.las.*reference system")


@pytest.mark.parametrize(
    ("crs", "mixed"),
    [
        ("EPSG:26910+6360", True),
        ("EPSG:2227+5703", True),
        ("EPSG:2992+6360", False),
        ({3072: 26910, 4099: 9003}, True),
        ({3076: 9002, 4096: 5703}, True),
        ({3072: 2227, 4099: 9003}, False),
        ({3072: 32767, 4096: 32767}, False),
    ],
)
def test_feet_beside_metres_are_refused_unless_columns_are_given(crs, mixed, cloud, tmp_path, load, refused):
    las = make_las(cloud + MAP, 1, crs=wkt(crs) if isinstance(crs, str) else None)
    if isinstance(crs, dict):
        keys = [1, 1, 0, len(crs), *(number for key, value in crs.items() for number in (key, 0, 1, value))]
        las.header.vlrs.append(laspy.VLR("LASF_Projection", 34735, record_data=np.array(keys, "<u2").tobytes()))
    las.write(path := tmp_path / "a.las")
    if mixed:
        refused(path, "foot.*one unit.*--columns x,y,z")
    assert_array_equal(load(path, columns="x,y,z" if mixed else None)[1].points, las.xyz)


def test_degrees_without_a_system_are_known_by_their_values(cloud, tmp_path, refused):
    points = cloud * [1e-4, 1e-4, 3] + [11.5, 48.1, 500]
    make_las(points, scale=1e-7).write(tmp_path / "a.las")
    refused(tmp_path / "a.las", "degrees")


def test_a_users_own_hole_column_flags_nothing_and_the_summary_counts_new_classes(tmp_path):
    points = np.vstack([datasets.sphere(3000, holes=False).points, [[4, 0, 0], [0, -5, 0], [0, 0, 6]]])
    classes = np.append(np.full(3002, 2), 7)
    make_las(points, extra=[Extra("hole", "i4")], hole=417, classification=classes).write(tmp_path / "a.las")
    counts = smooth(tmp_path / "a.las", store=tmp_path / "b.las", classes=[2, 7]).summary["counts"]
    again = laspy.read(tmp_path / "b.las")
    assert not np.any(again.synthetic)
    assert counts["classed_as_noise"] == np.count_nonzero(again.classification != classes) == counts["outliers"] - 1
    assert counts["classed_as_noise"] >= 2


def test_padding_after_the_geotiff_keys_is_not_declared_as_a_key(cloud, tmp_path):
    keys = struct.pack("<12H", 1, 1, 0, 2, 1024, 0, 1, 1, 3072, 0, 1, 32633)
    las = make_las(cloud, 1)
    las.header.vlrs.append(laspy.VLR("LASF_Projection", 34735, record_data=keys + bytes(8)))
    las.write(tmp_path / "a.las")
    assert keys in copy(tmp_path / "a.las", tmp_path / "b.las").read_bytes()
