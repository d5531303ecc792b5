import numpy as np
import pandas as pd
import pytest
from sklearn.impute import KNNImputer

import rmlop_dask as rmlop
from rmlop_dask import InputError, datasets
from rmlop_dask.cli import main
from rmlop_dask.engine.queries import projecting
from rmlop_dask.method.placing.projection import complete


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def test_rows_go_radially_onto_a_sphere_from_near_and_far(globe, globe_result):
    directions = globe.shape.sample(3000, rng=1)
    radii = np.random.default_rng(0).choice([0.7, 0.98, 1.02, 1.3, 4.0], len(directions))
    feet, distances = globe_result.project(directions * radii[:, None], return_distance=True)
    assert np.abs(distances - np.abs(radii - 1)).max() < 0.008
    assert rms(globe.shape.distance(feet)) < 0.002
    near = np.abs(radii - 1) < 0.1
    assert np.linalg.norm(feet - directions, axis=1)[near].max() < 0.008


def test_a_hole_is_part_of_the_manifold(globe, globe_result):
    center = globe.holes[0][0]
    foot, distance = globe_result.project(1.05 * center, return_distance=True)
    assert foot == pytest.approx(center, abs=0.008)
    assert distance == pytest.approx(0.05, abs=0.008)


def test_the_manifold_ends_at_its_border():
    cloud = datasets.sheet(6000, holes=False)
    result = rmlop.denoise(cloud.points, 2500)
    rows = np.column_stack([np.full(50, 1.5), np.linspace(-1.3, 1.3, 50), np.zeros(50)])
    feet, distances = result.project(rows, return_distance=True)
    assert cloud.shape.distance(feet).max() < result.estimates["spacing"]
    assert distances == pytest.approx(cloud.shape.distance(rows), abs=result.estimates["spacing"])


def test_a_curve_takes_rows_and_gives_its_tangents():
    cloud = datasets.knot(4000, noise=0.02, holes=False)
    result = rmlop.denoise(cloud.points, 500, chunk_size=130)
    assert rms(cloud.shape.distance(result.project(cloud.points))) < 0.3 * rms(cloud.shape.distance(cloud.points))
    assert cloud.shape.distance(result.points + 0.03 * result.tangents()[:, 0]).max() < 0.02
    with pytest.raises(InputError, match="dimension 1"):
        result.normals()


def test_batches_reopening_and_a_cluster_change_nothing(globe, globe_result, globe_store, client, monkeypatch):
    import dask
    import dask.array as da

    rows = globe.points[:3000]
    with dask.config.set(scheduler="sync"):
        expected, normals = globe_result.project(rows), globe_result.normals()
    monkeypatch.setattr(projecting, "_BATCH_VALUES", 6000)
    stored = rmlop.open_result(globe_store)
    assert stored.project(da.from_array(rows, chunks=(1000, 3))) == pytest.approx(expected, abs=1e-6)
    assert stored.normals().compute() == pytest.approx(normals, abs=1e-6)


def test_no_task_holds_the_whole_result(globe, globe_result, monkeypatch):
    sizes, piece = [], projecting.LocalManifold

    def watched(points, *others):
        sizes.append(len(points))
        return piece(points, *others)

    monkeypatch.setattr(projecting, "LocalManifold", watched)
    globe_result.project(globe.points[:500])
    assert len(sizes) == globe_result.estimates["chunks"]
    assert max(sizes) < len(globe_result) / 2


def test_a_missing_coordinate_is_put_on_the_surface(globe, globe_result):
    clean = globe.shape.sample(2000, rng=2)
    rows = clean[np.abs(clean[:, 2]) > 0.4]
    height = np.abs(rows[:, 2])
    rows[:, 2] = np.nan
    feet = globe_result.project(rows)
    assert feet[:, :2] == pytest.approx(rows[:, :2], abs=1e-3)
    assert np.abs(feet[:, 2]) == pytest.approx(height, abs=0.015)  # on either half


def test_imputation_beats_the_nearest_rows(curled, curled_result):
    rng = np.random.default_rng(1)
    clean = datasets.curled_torus(150, noise=0, rng=1).points
    missing = rng.random(clean.shape) < 0.3
    rows = np.where(missing, np.nan, clean + rng.normal(0, 0.01, clean.shape))
    best = min(rms((KNNImputer(n_neighbors=k).fit(curled.points).transform(rows) - clean)[missing]) for k in (15, 40))
    assert rms((curled_result.project(rows) - clean)[missing]) < 0.85 * best


def test_many_dimensions_are_denoised_row_for_row(curled_result):
    clean = datasets.curled_torus(400, noise=0, rng=2).points
    noise = np.random.default_rng(0).normal(0, 0.01, clean.shape)
    assert rms(curled_result.project(clean + noise) - clean) < 0.3 * rms(noise)  # 0.18 lies along the manifold


def test_blank_rows_types_and_bad_rows(globe_result):
    rows = np.array([[np.nan] * 3, [0, 0, -1.1]], np.float32)
    feet, distances = globe_result.project(rows, return_distance=True)
    assert feet.dtype == np.float32
    assert np.isnan([*feet[0], distances[0]]).all()
    assert feet[1] == pytest.approx([0, 0, -1], abs=0.008)
    assert np.isnan(globe_result.project(rows[:1])).all()
    with pytest.raises(InputError, match="2 coordinates, and the result has 3"):
        globe_result.project(np.ones((4, 2)))
    with pytest.raises(InputError, match="infinite"):
        globe_result.project([[np.inf, 0, 0]])


def test_normals_of_a_sphere_are_radial_and_face_the_viewpoint(globe_result):
    inward = -globe_result.points / np.linalg.norm(globe_result.points, axis=1, keepdims=True)
    assert np.linalg.norm(globe_result.normals(toward=(0, 0, 0)) - inward, axis=1).max() < 0.08
    assert np.linalg.norm(globe_result.normals() + inward, axis=1).max() < 0.08


def test_frames_in_many_dimensions_span_the_true_tangents(curled, curled_result):
    frames = curled_result.tangents()
    assert frames.shape == (3000, 2, 64)
    assert np.abs(frames @ frames.mT - np.eye(2)).max() < 1e-5
    parameters = curled.shape.parameters(30_000)
    dense = curled.shape.embed(parameters)
    nearest = ((dense**2).sum(1) - 2 * curled_result.points[::15] @ dense.T).argmin(1)
    true = np.linalg.qr(curled.shape.tangents(parameters[nearest]).mT)[0]
    assert np.median(np.linalg.svd(frames[::15] @ true, compute_uv=False)[:, -1]) > np.cos(np.radians(12))


def test_the_command_keeps_other_columns_and_the_order(globe, globe_store, tmp_path, capsys):
    clean = globe.shape.sample(300, rng=3)
    frame = pd.DataFrame(1.03 * clean[:, ::-1], columns=list("zyx"))
    frame["name"], frame["count"] = [f"row {i}" for i in range(300)], np.arange(300)
    frame.loc[7, "y"] = np.nan
    frame.to_csv(source := tmp_path / "in.csv", index=False)

    def run(output, *options):
        with pytest.raises(SystemExit) as ended:
            main(["project", str(globe_store), str(source), str(output), *options])
        return ended.value.code, capsys.readouterr().err

    output = tmp_path / "out.csv"
    assert run(output, "--distance") == (0, "")
    written, whole = pd.read_csv(output), frame.index != 7
    assert written[["name", "count"]].equals(frame[["name", "count"]])
    assert written[list("xyz")].to_numpy()[whole] == pytest.approx(clean[whole], abs=0.008)
    assert written["distance"].to_numpy()[whole] == pytest.approx(0.03, abs=0.008)
    assert globe.shape.distance(written[list("xyz")]).max() < 0.008

    assert "exists" in run(output)[1]
    assert "the input" in run(source, "--force")[1]
    assert "go to a file" in run(tmp_path / "out.zarr")[1]
    assert run(output, "--force") == (0, "")
    assert "distance" not in pd.read_csv(output)


def test_named_columns_are_matched_by_name(globe):
    frame = pd.DataFrame(globe.points[:4000] * [1, 2, 3], columns=["a", "b", "c"])
    result = rmlop.denoise(frame, 1000)
    shuffled = frame[["c", "a", "b"]][:50].assign(other=1.5)
    assert np.array_equal(result.project(shuffled), result.project(frame[:50]))


@pytest.mark.parametrize("columns", [3, 6, 7])
def test_a_first_guess_comes_from_the_landmark_nearest_in_the_known_entries(columns):
    rng = np.random.default_rng(0)
    landmarks, rows = rng.normal(size=(2, 80, columns))
    rows[:, 1:][rng.random((80, columns - 1)) < 0.4] = np.nan
    nearest = np.nansum((rows[:, None] - landmarks) ** 2, axis=2).argmin(1)
    assert np.array_equal(complete(rows, landmarks), np.where(np.isnan(rows), landmarks[nearest], rows))
