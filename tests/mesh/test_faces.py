"""Faces and normals of samples whose shape is known."""

import numpy as np
import pytest
import trimesh
from scipy.spatial import Delaunay

import rmlop_dask as rmlop
from rmlop_dask import datasets
from rmlop_dask.errors import InputError


def solid(result):
    return trimesh.Trimesh(np.asarray(result.points)[:, :3], np.asarray(result.faces()), process=False)


def grid(*sizes, jitter=0.2, seed=0):
    points = np.stack(np.meshgrid(*map(np.arange, sizes), indexing="ij"), -1).reshape(-1, len(sizes))
    return points + np.random.default_rng(seed).uniform(-jitter, jitter, points.shape)


def ball(count):
    """An even sample of the unit sphere, and its spacing."""
    z, angle = 1 - (2 * np.arange(count) + 1) / count, np.pi * (3 - 5**0.5) * np.arange(count)
    return np.c_[np.sqrt(1 - z * z) * np.cos(angle), np.sqrt(1 - z * z) * np.sin(angle), z], (4 * np.pi / count) ** 0.5


def box(*sizes, seed=0):
    """Points on a box, a spacing apart, in a random pose, and the outward direction at each."""
    whole = grid(*sizes, jitter=0)
    outward = (whole == np.array(sizes) - 1) * 1.0 - (whole == 0)
    on = outward.any(1)
    turn = np.linalg.qr(np.random.default_rng(seed).normal(size=(3, 3)))[0]
    return np.where(outward, whole, grid(*sizes, jitter=0.15, seed=seed))[on] @ turn, outward[on] @ turn


def is_wound_alike(faces):
    """No edge is run the same way twice."""
    return len(np.unique(np.c_[faces.ravel(), np.roll(faces, 1, axis=1).ravel()], axis=0)) == faces.size


def test_a_repaired_sphere_is_watertight_and_faces_outward(globe):
    mesh = solid(globe)
    assert mesh.is_watertight and mesh.is_winding_consistent and mesh.euler_number == 2
    assert mesh.volume == pytest.approx(4 / 3 * np.pi, rel=0.005)
    assert np.linalg.norm(globe.normals() - globe.points, axis=1).max() < 0.08


def test_a_repaired_torus_is_watertight():
    cloud = datasets.torus()
    mesh = solid(rmlop.repair(cloud.points, n_points=12_000))
    truth = cloud.shape.sample(50_000)
    tube = np.abs(truth[:, 2]).max()
    assert mesh.is_watertight and mesh.is_winding_consistent and mesh.euler_number == 0
    assert mesh.volume == pytest.approx(2 * np.pi**2 * (np.hypot(*truth.T[:2]).max() - tube) * tube**2, rel=0.005)


def test_a_torus_in_many_columns_is_closed_and_has_no_normals():
    result = rmlop.denoise(datasets.curled_torus(6000, holes=False, columns=20).points, 2500, chunk_size=700)
    mesh = solid(result)
    assert mesh.is_watertight and mesh.is_winding_consistent and mesh.euler_number == 0
    with pytest.raises(InputError, match="R\\^20"):
        result.normals()


@pytest.mark.parametrize("chunks", [1, 7, 40])
def test_a_plane_gets_its_delaunay_triangles_whatever_the_chunks(sample_of, chunks):
    result = sample_of(grid(40, 40), 1.0, chunks)
    points, faces = result.points, result.faces()

    def inner(faces):
        return {tuple(face) for face in np.sort(faces[(np.abs(points[faces] - 19.5) < 18).all((1, 2))]).tolist()}

    assert inner(faces) == inner(Delaunay(points).simplices)
    (ux, uy), (vx, vy) = ((points[faces[:, k]] - points[faces[:, 0]]).T for k in (1, 2))
    assert (ux * vy > uy * vx).all()


@pytest.mark.parametrize("chunks", [1, 9])
def test_points_on_exact_circles_are_covered_once(sample_of, chunks):
    result = sample_of(np.pad(grid(30, 30, jitter=0), ((0, 0), (0, 1))), 1.0, chunks)
    assert is_wound_alike(result.faces()) and solid(result).area == pytest.approx(29**2)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("sizes", [(14, 12, 10), (30, 24, 3), (30, 24, 2)])
def test_sharp_edges_and_thin_plates_flip_nothing(sample_of, sizes, seed):
    points, outward = box(*sizes, seed=seed)
    result = sample_of(points, 1.0, 1 + 2 * seed)
    truth = sample_of(points, 1.0, 1 + 2 * seed, normals=outward).attributes["normal"]
    mesh = solid(result)
    assert mesh.is_watertight and mesh.is_winding_consistent and mesh.euler_number == 2
    assert ((result.normals() * truth).sum(1) > 0).all()


def test_borders_and_openings_stay_open_and_face_up(sample_of):
    flat = grid(40, 40)
    flat = flat[np.linalg.norm(flat - 20, axis=1) > 3]
    result = sample_of(np.c_[flat, -3 * np.cos(flat[:, 0] / 8)], 1.0, 6)
    mesh = solid(result)
    assert mesh.euler_number == 0 and mesh.is_winding_consistent
    assert np.linalg.norm(mesh.triangles_center[:, :2] - 20, axis=1).min() > 2.2
    assert (result.normals()[:, 2] > 0.8).all() and (mesh.face_normals[:, 2] > 0).all()


def test_each_surface_chooses_its_own_side(sample_of):
    points, spacing = ball(1500)
    bowl = points[points[:, 2] < 0] + [3, 0, 0]
    result = sample_of(np.r_[points, bowl], spacing, 8)
    on_bowl = result.points[:, 0] > 1.5
    radial = result.points - np.outer(on_bowl, [3, 0, 0])
    for toward, ball_side, bowl_side in (None, 1, -1), ((3, 0, -9), 1, 1), ((0, 0, 0.5), -1, -1):
        sides = np.where(on_bowl, bowl_side, ball_side)
        assert ((result.normals(toward) * radial).sum(1) * sides > 0.95).all()
        faces = result.faces(toward)
        windings = trimesh.Trimesh(result.points, faces, process=False).face_normals
        assert ((windings * result.normals(toward)[faces[:, 0]]).sum(1) > 0).all()
    for toward in (0, 0), (0, 0, np.nan), "up":
        with pytest.raises(InputError, match="toward"):
            result.normals(toward)


def test_the_side_of_the_inputs_normals_wins_unless_they_have_none(sample_of):
    points, spacing = ball(3000)
    rng = np.random.default_rng(0)
    inward = -points * rng.choice([1, -1, np.nan], (3000, 1), p=[0.8, 0.1, 0.1])
    for given, side in (inward, -1), (points * rng.choice([1, -1], (3000, 1), p=[0.48, 0.52]), 1), (0 * points, 1):
        result = sample_of(points, spacing, 5, normals=given)
        assert ((result.normals() * result.points).sum(1) * side > 0.99).all()


def test_wires_and_foliage_get_no_faces_and_no_normals(sample_of, caplog):
    ground, wire, crown = (
        np.pad(grid(20, 20), ((0, 0), (0, 1))),
        grid(20, 1, 1) + np.array([0, 5, 1.5]),
        grid(5, 5, 5) + np.array([9, 9, 1]),
    )
    result = sample_of(np.r_[ground, wire, crown], 1.0, 5, np.repeat([2, 1, 0], [400, 20, 125]))
    assert np.array_equal(np.unique(result.faces()), np.flatnonzero(result.dimension == 2))
    assert np.array_equal(np.isnan(result.normals()).any(1), result.dimension != 2)
    assert not caplog.text
    result = sample_of(crown, 1.0, 2, 0)
    assert result.faces().shape == (0, 3) and np.isnan(result.normals()).all()
    assert "no faces" in caplog.text


@pytest.mark.parametrize("chunks", [1, 6])
def test_a_moebius_strip_gives_a_mesh_and_a_note(sample_of, caplog, chunks):
    along, across = grid(150, 11).T
    angle, across = along * 2 * np.pi / 150, across - 5
    radius = 24 + across * np.cos(angle / 2)
    points = np.c_[radius * np.cos(angle), radius * np.sin(angle), across * np.sin(angle / 2)]
    faces = sample_of(points, 1.0, chunks).faces()
    assert is_wound_alike(faces) and len(faces) > 0.97 * 2 * 150 * 10
    assert "Möbius" in caplog.text


@pytest.mark.parametrize("seed", range(6))
def test_any_points_give_a_valid_mesh(sample_of, seed):
    rng = np.random.default_rng(seed)
    points = rng.uniform(0, [20, 20, 4 * rng.uniform()], (int(rng.choice([3, 40, 1500])), 3))
    points = np.r_[points, points[:5], np.round(points[5:200])]
    faces = sample_of(points, 1.0, 1 + seed).faces()
    assert is_wound_alike(faces) and (np.diff(np.sort(faces)) > 0).all()
    assert len(np.unique(np.sort(faces), axis=0)) == len(faces)
