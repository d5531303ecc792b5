"""Files through the command, written and checked with other libraries."""

import laspy
import numpy as np
import pandas as pd
import pytest
import trimesh
import xarray
from numpy.testing import assert_array_equal

import rmlop_dask as rmlop
from rmlop_dask.cli import main

CORNER = np.array([500_000.0, 5_000_000.0, 100.0])
WKT = 'PROJCS["WGS 84 / UTM zone 32N",GEOGCS["WGS 84"]]'


def run(*arguments):
    with pytest.raises(SystemExit) as ended:
        main(list(map(str, arguments)))
    return ended.value.code


@pytest.fixture(scope="module")
def survey(tmp_path_factory):
    """Hills in map coordinates, with a hole. West is class 2 and east class 6, and the intensity grows northward."""
    cloud = rmlop.datasets.sheet(4000)
    header = laspy.LasHeader(version="1.4", point_format=7)
    header.scales, header.offsets = np.full(3, 0.001), CORNER
    header.vlrs.append(laspy.vlrs.known.WktCoordinateSystemVlr(WKT))
    header.add_extra_dim(laspy.ExtraBytesParams("depth", "f4"))
    las = laspy.LasData(header)
    las.x, las.y, las.z = (CORNER + 50 * cloud.points).T
    las.classification, las.depth = np.where(cloud.points[:, 0] < 0.3, 2, 6), cloud.points[:, 0]
    las.intensity = 2000 + 1000 * cloud.points[:, 1]
    las.write(path := tmp_path_factory.mktemp("survey") / "hills.laz")
    return path, cloud


def read_las(path):
    las = laspy.read(path)
    assert (las.header.point_format.id, las.header.vlrs.get("WktCoordinateSystemVlr")[0].string) == (7, WKT)
    assert_array_equal([las.header.scales, las.header.offsets], [[0.001] * 3, CORNER])
    assert_array_equal(las.synthetic, las.hole >= 0)
    return las.xyz, las


def read_ply(path):
    cloud = trimesh.load(path)
    return cloud.vertices, cloud.metadata["_ply_raw"]["vertex"]["data"]


def read_table(path):
    frame = pd.read_csv(path) if path.suffix == ".csv" else pd.read_parquet(path)
    return frame[["x", "y", "z"]].to_numpy(), frame


def read_zarr(path):
    data = xarray.open_zarr(path)
    names = {f"attribute_{i}": name for i, name in enumerate(data.attrs["rmlop"]["schema"]["kinds"])}
    return data.points.to_numpy(), data.rename(names)


READERS = {"laz": read_las, "las": read_las, "ply": read_ply, "csv": read_table, "parquet": read_table}


@pytest.mark.parametrize(("extension", "read"), (READERS | {"zarr": read_zarr}).items())
def test_a_survey_keeps_its_place_and_attributes_and_marks_its_fill(extension, read, survey, tmp_path):
    source, cloud = survey
    center, output = CORNER + 50 * cloud.holes[0][0], tmp_path / f"out.{extension}"
    assert run("repair", source, output, "--hole", f"{','.join(map(str, center))}:14", "--n-points", 1500) == 0
    points, columns = read(output)
    local, filled = (points - CORNER) / 50, np.asarray(columns["hole"]) >= 0
    assert len(points) == 1500 and np.quantile(cloud.shape.distance(local), 0.9) < 0.005
    assert filled.sum() > 30 and np.linalg.norm(points[filled] - center, axis=1).max() < 15
    assert set(np.asarray(columns["classification"])[filled]) == {2, 6}
    # Both attributes say where they were measured: within a spacing, or in the hole no farther than its rim.
    measured = np.column_stack([columns["depth"], np.asarray(columns["intensity"]) / 1000 - 2])
    off = np.linalg.norm(measured - local[:, :2], axis=1)
    assert np.quantile(off[~filled], 0.99) < cloud.shape.spacing(1500) and off.max() < cloud.holes[0][1]


@pytest.mark.parametrize("command", ["repair", "denoise"])
def test_classes_that_no_point_has_are_named(command, survey, tmp_path, capsys):
    assert run(command, survey[0], tmp_path / "out.zarr", "--classes", "3,9") == 1
    assert "(--classes) is 3,9, and no point of the input has such a class" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("store", [None, "out.zarr", "out.parquet", "out.csv"])
@pytest.mark.parametrize("order", [1, -1])
def test_words_whose_widths_differ_between_blocks_and_chunks_stay_whole(store, order, survey, tmp_path, monkeypatch):
    monkeypatch.setattr("rmlop_dask.io.common.table.BLOCK_VALUES", 1 << 13)
    monkeypatch.setattr("rmlop_dask.engine.stages.finishing._BLOCK_VALUES", 1)
    cloud, words, edges = survey[1], np.array(["a", "größer", "a much longer name than the others"]), [-0.4, 0.3]
    frame = pd.DataFrame(cloud.points, columns=list("xyz")).sort_values("x")[::order]
    frame.assign(species=words[np.digitize(frame.x, edges)]).to_csv(tmp_path / "in.csv", index=False)
    result = rmlop.repair(tmp_path / "in.csv", cloud.holes, 1500, store=store and tmp_path / store, chunk_size=200)
    points, species = np.asarray(result.points), np.asarray(result.attributes["species"]).tolist()
    if store in ("out.parquet", "out.csv"):
        assert read_table(tmp_path / store)[1].species.tolist() == species
    clear = np.abs(points[:, :1] - edges).min(1) > 0.1
    assert set(species) == set(words)
    assert_array_equal(np.array(species)[clear], words[np.digitize(points[clear, 0], edges)])


def test_the_demo_prints_numbers_even_if_nothing_is_filled(monkeypatch, capsys):
    whole = rmlop.datasets.torus(3000, holes=False)
    monkeypatch.setattr("rmlop_dask.datasets.torus", lambda _: whole)
    monkeypatch.setattr("rmlop_dask.api.repair", lambda points, repair=rmlop.repair, **_: repair(points, [], 500))
    assert run("demo") == 0
    out = capsys.readouterr().out
    assert "fill from the true torus: it has no points" in out and "nan" not in out.lower()
