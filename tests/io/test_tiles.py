"""Tiles in, tiles out: the same rows as the merged run, each in its own tile's file."""

import os

import laspy
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rmlop_dask as rmlop
from rmlop_dask import InputError, cli, datasets
from rmlop_dask.engine.tiling.footprints import Footprint, owners
from rmlop_dask.io.common import table

MAP = np.array([5e5, 5e6, 300])
HOLE = (np.array([500_016.0, 5_000_017, 302]), 9.0)  # on the corner of four tiles


def cell_of(points):
    return (np.digitize(points[:, :2] - MAP[:2], [-50 / 3, 50 / 3]) * [3, 1]).sum(1)


def write_las(path, points, point_format=6, offset=MAP, extra=(), **fields):
    header = laspy.LasHeader(point_format=point_format)
    header.scales, header.offsets, header.system_identifier = np.full(3, 0.001), offset, path.stem
    header.add_extra_dims(list(extra))
    las = laspy.LasData(header)
    las.x, las.y, las.z = points.T
    for name, values in ({"classification": 2} | fields).items():
        las[name] = np.broadcast_to(values, len(points))
    las.write(path)


def records(paths):
    return np.sort(np.concatenate([laspy.read(path).points.array for path in paths]), order=["X", "Y", "Z"])


@pytest.fixture(scope="module")
def ground():
    points = 50 * datasets.sheet(6000, holes=False).points + MAP
    return points[np.linalg.norm((points - HOLE[0])[:, :2], axis=1) > 7]


@pytest.fixture
def tiles(ground, tmp_path):
    (tmp_path / "in").mkdir()
    intensity = np.arange(len(ground))
    write_las(tmp_path / "whole.laz", ground, intensity=intensity)
    for cell in range(9):
        rows = cell_of(ground) == cell
        write_las(tmp_path / f"in/{cell}.laz", ground[rows], intensity=intensity[rows])
    return sorted((tmp_path / "in").iterdir())


@pytest.mark.parametrize("verb", ["smooth", "fill_holes", "repair", "denoise"])
def test_the_tiles_have_the_rows_of_the_merged_run(verb, tiles, tmp_path):
    whole = getattr(rmlop, verb)(tmp_path / "whole.laz", store=tmp_path / "merged.laz")
    write_las(tmp_path / "in/empty.laz", np.empty((0, 3)))
    result = getattr(rmlop, verb)(tmp_path / "in/*.laz", out_dir=tmp_path / "out")
    assert sorted(os.listdir(tmp_path / "out")) == sorted(os.listdir(tmp_path / "in"))
    assert result.summary["counts"] == whole.summary["counts"] | {"tiles": 10}
    outputs = [tmp_path / "out" / tile.name for tile in tiles]
    assert records(outputs).tobytes() == records([tmp_path / "merged.laz"]).tobytes()
    assert not len(laspy.read(tmp_path / "out/empty.laz"))
    for cell, (tile, output) in enumerate(zip(tiles, map(laspy.read, outputs), strict=True)):
        assert output.header.system_identifier == str(cell)
        if verb == "smooth":
            assert_array_equal(output.intensity, laspy.read(tile).intensity)
        else:
            assert np.mean(cell_of(output.xyz) == cell) > 0.98
        if verb == "fill_holes":
            given = laspy.read(tile).points.array
            kept = output.points.array[: len(given)].view("u1").reshape(len(given), -1)[:, : given.itemsize]
            assert kept.tobytes() == given.tobytes()
            assert_array_equal(output.synthetic, np.arange(len(output)) >= len(given))
            assert (len(output) > len(given)) == (cell in (4, 5, 7, 8))
            assert set(output.classification) == {2}


@pytest.mark.parametrize("verb", [rmlop.smooth, rmlop.fill_holes])
def test_unlike_tiles_keep_their_own_header_and_fields(verb, ground, tmp_path, monkeypatch):
    monkeypatch.setattr(table, "BLOCK_VALUES", 2100)
    east, depth = ground[:, 0] > MAP[0], laspy.ExtraBytesParams("depth", "i2", scales=[0.1], offsets=[0])
    write_las(tmp_path / "a.las", ground[east], 3, MAP + 7, [depth], red=np.arange(east.sum()), depth=2.5)
    write_las(tmp_path / "b.copc.laz", ground[~east], scan_angle=77)
    result = verb([tmp_path / "a.las", tmp_path / "b.copc.laz"], out_dir=tmp_path / "out")
    outputs = [laspy.read(tmp_path / "out" / name) for name in ("a.las", "b.laz")]
    own = [output.points[np.asarray(output.synthetic) == 0] for output in outputs]
    assert sum(map(len, outputs)) == len(result) >= len(ground) + 20 * (verb is rmlop.fill_holes)
    assert_allclose(np.concatenate([rows.z for rows in own]), result.points[: len(ground), 2], rtol=0, atol=0.00051)
    for name, output, rows in zip(("a.las", "b.copc.laz"), outputs, own, strict=True):
        given, plain = laspy.read(tmp_path / name), np.asarray(rows.classification) == 2
        assert (output.point_format.id, *output.header.offsets) == (given.point_format.id, *given.header.offsets)
        for field in given.points.array.dtype.names[3:]:
            assert_array_equal(rows.array[field][plain], given.points.array[field][plain])


def test_text_tiles_come_back_row_for_row(ground, tmp_path):
    np.savetxt(tmp_path / "a.xyz", ground[:2500], header="x y z", comments="")
    pd.DataFrame(ground[2500:], columns=list("xyz")).assign(note="kept").to_csv(tmp_path / "b.csv", index=False)
    inputs, brought = [tmp_path / "a.xyz", tmp_path / "b.csv"], {"number": np.arange(len(ground))}
    result = rmlop.smooth(inputs, out_dir=f"memory://{tmp_path.name}", attributes=brought)
    a, b = (pd.read_csv(f"memory://{tmp_path.name}/{name}.csv") for name in "ab")
    assert_allclose(pd.concat([a, b])[list("xyz")], result.points, rtol=1e-14)
    assert (len(a), set(b["note"]), list(b["number"][:2])) == (2500, {"kept"}, [2500, 2501])


def test_no_input_and_no_other_file_is_replaced(tiles, ground, tmp_path):
    before = [tile.read_bytes() for tile in tiles]
    (tmp_path / "link").symlink_to(tmp_path / "in")
    (tmp_path / "out").mkdir()
    os.link(tiles[0], tmp_path / "out/8.laz")
    for folder in "in", "link", "out":
        with pytest.raises(InputError, match="would replace the input"):
            rmlop.smooth(tiles, out_dir=tmp_path / folder, force=True)
    (tmp_path / "out/8.laz").unlink()
    (tmp_path / "out/3.laz").write_text("mine")
    for inputs, options, cause in (
        (tiles, {}, r"3\.laz exists"),
        ([*tiles, tmp_path / "link/3.laz"], {}, "both be written as 3.laz"),
        (tiles, {"store": tmp_path / "a.laz"}, "give one"),
        (ground, {}, "no file"),
    ):
        with pytest.raises(InputError, match=cause):
            rmlop.smooth(inputs, out_dir=tmp_path / "out", **options)
    with pytest.raises(InputError, match="no point of the input has such a class"):
        rmlop.smooth(tiles, out_dir=tmp_path / "new/out", classes=9)
    assert not (tmp_path / "new").exists()
    assert os.listdir(tmp_path / "out") == ["3.laz"]
    assert [tile.read_bytes() for tile in tiles] == before


def test_a_run_that_stops_among_the_tiles_resumes(tiles, tmp_path, capsys):
    def stop(progress):
        if progress == ("write", 4, 9):
            raise KeyboardInterrupt

    rmlop.smooth(tiles, out_dir=tmp_path / "expected")
    with pytest.raises(KeyboardInterrupt):
        rmlop.smooth(tiles, out_dir=tmp_path / "out", progress=stop)
    next((tmp_path / "out").glob("*.laz")).unlink()
    with pytest.raises(SystemExit):
        cli.main(["info", str(tmp_path / "out")])
    assert "the same command resumes it" in capsys.readouterr().out
    seen = []
    rmlop.smooth(tiles, out_dir=tmp_path / "out", progress=seen.append)
    assert {progress.stage for progress in seen} <= {"check", "write"}
    assert sorted(os.listdir(tmp_path / "out")) == [tile.name for tile in tiles]
    for tile in tiles:
        assert (tmp_path / "out" / tile.name).read_bytes() == (tmp_path / "expected" / tile.name).read_bytes()


def test_the_command_writes_tiles_on_workers(tiles, tmp_path, capsys):
    arguments = ["smooth", *map(str, tiles), "--out-dir", str(tmp_path / "out")]
    for more, code in (["-o", "a.laz"], 2), (["--dry-run"], 0), (["--workers", "1"], 0):
        assert not (tmp_path / "out").exists()
        with pytest.raises(SystemExit) as ended:
            cli.main([*arguments, *more])
        assert ended.value.code == code
    assert "9 files" in capsys.readouterr().out
    assert len(records((tmp_path / "out").iterdir())) == len(records(tiles))


def test_a_new_point_goes_to_the_ground_that_it_is_on():
    rng = np.random.default_rng(0)
    corners = np.array([(x, y, 0.0) for x in range(32) for y in range(32)])
    grid = [Footprint(corner + 0.01, corner + 0.99, corner[None] + 0.5) for corner in corners]
    points = rng.uniform(-1, 33, (50_000, 3))
    assert np.mean(owners(points, grid) == points[:, :2].clip(0, 31).astype(int) @ [32, 1]) == 1
    storeys = [
        Footprint(np.zeros(3), np.full(3, 32), rng.uniform(0, 32, (500, 3)) * [1, 1, 0] + [0, 0, z]) for z in (0, 32)
    ]
    clear = points[np.abs(points[:, 2] - 16) > 1]
    assert_array_equal(owners(clear, storeys), clear[:, 2] > 16)
