"""Each term's gradient against finite differences of its energy, and the chunks' gradients against a dense one."""

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist, pdist

from rmlop_dask import datasets
from rmlop_dask.method.geometry.laplacian import laplacian
from rmlop_dask.method.geometry.least_squares import NO_ROWS, SparseRows, both_ways, minimise, plus_differences
from rmlop_dask.method.steps.forces import BORDER_STIFFNESS, REPAIR_STIFFNESS, Field, gradient

COUNT, REACH = 24, 1.5


def along(frames, vectors):
    return np.einsum("ikx,iky,iy->ix", frames, frames, vectors)


def rows_of(matrix):
    matrix = sparse.csr_array(matrix)
    return SparseRows(matrix.data, matrix.indices.astype(np.int32), matrix.indptr.astype(int))


def laplacian_matrix(points, rows, dimension, spacing):
    return sparse.csr_array(tuple(laplacian(points, rows, dimension, spacing)[0]), (len(rows), len(points)))


def differences(energy, points):
    nudges = 1e-6 * np.eye(points.size).reshape(-1, *points.shape)
    return np.reshape([energy(points + nudge) - energy(points - nudge) for nudge in nudges], points.shape) / 2e-6


@pytest.fixture(params=[(2, 3), (1, 2), (3, 7)], ids=str)
def idle(request):
    """Random points, and a field with random frames in which no term acts yet."""
    dimension, sketch = request.param
    rng = np.random.default_rng(sketch)
    points, outward = rng.normal(0, 0.7 / dimension**0.5, (2, COUNT, sketch))
    field = Field(
        anchors=points + rng.normal(0, 0.3, points.shape),
        frames=np.ascontiguousarray(np.linalg.qr(rng.normal(size=(COUNT, sketch, dimension)))[0].mT, np.float32),
        outward=outward / np.linalg.norm(outward, axis=1, keepdims=True),
        border_distance=np.full(COUNT, np.inf),
        support=np.zeros(COUNT, np.float32),
        tau=np.zeros(COUNT, np.float32),
        neighbors=np.full((COUNT, 1), -1, np.int32),
        laplacian=NO_ROWS,
    )
    return points, field, rng


def test_attraction_is_the_gradient_of_its_energy(idle):
    points, field, rng = idle
    support, tau = rng.random((2, COUNT), np.float32)
    field = field._replace(support=support, tau=tau, border_distance=rng.normal(0, 0.2, COUNT))

    def energy(points):
        offsets = points - field.anchors
        heights2 = ((offsets - along(field.frames, offsets)) ** 2).sum(1)
        oversteps = np.maximum((offsets * field.outward).sum(1) - field.border_distance, 0)
        assert 0 < np.count_nonzero(oversteps) < COUNT
        return (1 - tau) @ (support * heights2 + BORDER_STIFFNESS * oversteps**2) / 2

    assert gradient(points, field, REACH) == pytest.approx(differences(energy, points), abs=1e-5)


def test_repulsion_is_the_gradient_of_its_energy_along_the_manifold(idle):
    points, field, _ = idle
    others = np.array([np.delete(np.arange(COUNT), row) for row in range(COUNT)], np.int32)
    assert 0.1 < np.mean(pdist(points) < REACH) < 0.9
    expected = differences(lambda points: (np.maximum(REACH - pdist(points), 0) ** 2).sum() / 2, points)
    found = gradient(points, field._replace(neighbors=others), REACH)
    assert found == pytest.approx(along(field.frames, expected), abs=1e-5)


def test_repair_is_the_gradient_of_its_energy_across_the_manifold(idle):
    points, field, rng = idle
    operator, tau = rng.normal(size=(15, COUNT)) * (rng.random((15, COUNT)) < 0.3), rng.random(COUNT, np.float32)
    expected = differences(lambda points: REPAIR_STIFFNESS / 2 * ((operator @ points) ** 2).sum(), points)
    found = gradient(points, field._replace(tau=tau, laplacian=rows_of(operator)), REACH)
    assert found == pytest.approx(tau[:, None] * (expected - along(field.frames, expected)), abs=1e-5)


def test_the_repair_operator_is_the_laplacian_on_a_sphere():
    """On the unit sphere Δq = -2 q."""
    points = datasets.sphere(1).shape.sample(4000)
    spacing = (4 * np.pi / len(points)) ** 0.5
    bends = laplacian_matrix(points, np.arange(len(points)), 2, spacing) @ points / spacing**2
    assert np.median(np.linalg.norm(bends + 2 * points, axis=1)) < 0.05


@pytest.mark.parametrize("dimension", [1, 2, 3, 6])
def test_the_repair_operator_is_exact_on_quadratic_functions(dimension):
    rng = np.random.default_rng(dimension)
    flat, form = rng.uniform(-1, 1, (2000, dimension)), rng.normal(size=(dimension, dimension))
    points = flat @ np.linalg.qr(rng.normal(size=(8, dimension)))[0].T
    values = np.einsum("ik,kl,il->i", flat, form, flat) + flat @ rng.normal(size=dimension)
    found = laplacian_matrix(points, np.flatnonzero(np.abs(flat).max(1) < 0.7), dimension, 1.0) @ values
    assert np.median(found) == pytest.approx(2 * np.trace(form), rel=0.1)


def dense_terms(state, dimension, spacing):
    """The three terms of Eq. 18 over all of Q at once, with no chunks, halos or neighbour lists."""
    points, reach = state.points, state.calls[0].reach
    anchors, frames, outward, border_distance, support, tau = map(state.held, Field._fields[:6])
    offsets = points - anchors
    oversteps = np.maximum((offsets * outward).sum(1) - border_distance, 0)
    attraction = support[:, None] * (offsets - along(frames, offsets)) + BORDER_STIFFNESS * oversteps[:, None] * outward
    strengths = np.maximum(reach / (cdist(points, points) + np.diag(np.full(len(points), np.inf))) - 1, 0)
    repulsion = strengths @ points - strengths.sum(1)[:, None] * points
    operator = laplacian_matrix(points, np.arange(len(points)), dimension, spacing).toarray()
    bends = REPAIR_STIFFNESS * operator.T @ (operator @ points)
    return (1 - tau[:, None]) * attraction, along(frames, repulsion), tau[:, None] * (bends - along(frames, bends))


@pytest.fixture(scope="module", params=[datasets.sheet, datasets.curled_torus])
def chunked(request, watched):
    """A run in 25 chunks: its spacing, and for each step the chunks' work and the dense terms."""
    cloud = request.param(6000)
    _, spacing, rounds = watched(cloud.points, cloud.holes, 2000, chunk_size=80)
    assert len(rounds[0].calls) == 25
    assert sum(call.field.tau.any() for call in rounds[0].calls) > 1, "a hole spans chunks"
    return spacing, [(state, dense_terms(state, 2, spacing)) for state in rounds if state.step.renewed], rounds[-1]


def test_after_a_renewal_the_chunks_gradients_are_the_dense_gradient(chunked):
    spacing, renewals, _ = chunked
    assert len(renewals) > 1
    for state, terms in renewals:
        assert all(np.abs(term).max() > 1e-4 * spacing for term in terms)
        assert np.abs(state.gradient - sum(terms)).max() < 1e-5 * spacing


def test_the_force_that_ends_the_steps_is_near_the_dense_one(chunked):
    """Between renewals, a point may meet one that is not on its list."""
    spacing, _, last = chunked
    assert np.linalg.norm(last.gradient - sum(dense_terms(last, 2, spacing))) < 0.5 * np.linalg.norm(last.gradient)


@pytest.mark.parametrize("largest_band", [4e7, 0])
def test_a_sparse_energy_has_the_minimum_that_a_dense_solve_gives(monkeypatch, largest_band):
    monkeypatch.setattr("rmlop_dask.method.geometry.least_squares._LARGEST_BAND", largest_band)
    rng = np.random.default_rng(0)
    sides = [rng.normal(size=(rows, 60)) * (rng.uniform(size=(rows, 60)) < 0.1) for rows in (80, 30)]
    first, second = (side - np.roll(side, 1, axis=1) for side in sides)  # blind to a constant
    values, free, pull = rng.normal(size=(60, 2)), rng.permutation(60)[:40], rng.uniform(size=40)
    energy, expected = first.T @ first + 3 * second.T @ second, values.copy()
    expected[free] -= np.linalg.solve(energy[free][:, free] + np.diag(pull), energy[free] @ values)
    terms = [[rows_of(side) for side in term] for term in ((first, first), (second, 3 * second))]
    assert minimise(terms, values, free, pull) == pytest.approx(expected, abs=1e-4)


def test_differences_from_linked_rows_are_the_graphs_laplacian():
    rng = np.random.default_rng(0)
    index, matrix = rng.integers(-1, 30, (30, 5), np.int32), sparse.random_array((30, 50), density=0.1, rng=rng).tocsr()
    links = np.sum(index[:, :, None] == np.arange(30), axis=1) * 0.5
    links += links.T
    found = plus_differences(rows_of(matrix), both_ways(index, 0.5), 2.0, 3.0, 50)
    expected = (2 * np.eye(30) + 3 * (np.diag(links.sum(1)) - links)) @ matrix
    assert sparse.csr_array(tuple(found), (30, 50)).toarray() == pytest.approx(expected)
