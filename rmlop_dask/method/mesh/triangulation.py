"""From the points of an even sample to triangles that are wound one way on each connected part."""

from typing import NamedTuple

import numpy as np

from rmlop_dask.method.compiled.jit import kernel
from rmlop_dask.method.compiled.simd import LANES
from rmlop_dask.method.geometry.tree import Found, Tree, build, read, search, search_buffer

from .fans import NONE, Fans, add_face, bend, empty_fans, remove_face, root_of
from .growth import WIDEST, grow
from .mending import close_slits, trim
from .votes import Votes, agree

_NEIGHBORS = 16  # that a point may be joined to: more find a face in more odd places, and slow all others
_FIRST_REACH, _ENOUGH = 2.1, 12  # in spacings: so far usually holds so many, and is quicker to search than all the way
_TWINS = 1e-3  # in spacings: points as close as this make no edge
_SURE = 0.25  # a cheaper face passes its side on unquestioned: less puts more edges to the vote
_LEAST_VOTE = 0.01  # of an edge that is folded shut; a flat one has 4


class Triangles(NamedTuple):
    """Faces, and a number for the connected part that each is in."""

    corners: np.ndarray
    part: np.ndarray


class Triangulation(NamedTuple):
    """New faces, and how they meet the fixed ones."""

    triangles: Triangles
    contacts: Votes  # a new face and a fixed one that share an edge, and whether they are wound alike
    twists: int  # how often a smooth face was left out because it would join the two sides of a surface


def triangulate(points: np.ndarray, free: np.ndarray | None = None, fixed: Triangles | None = None) -> Triangulation:
    """Faces among the `free` points, or all, that go on from the `fixed` faces. Lengths are in spacings.

    Each face on a free point must be among the fixed, and those of one part must be wound alike.
    """
    fixed = fixed or Triangles(np.empty((0, 3), np.int32), np.empty(0, np.int64))
    (tree, order), given = build(points), len(fixed.part)
    near = nearest_others(tree, search_buffer(_NEIGHBORS + 1))
    free = np.ones(len(points), bool) if free is None else free[order]
    mesh, place = empty_fans(points[order], free, given + 3 * len(points)), np.empty(len(points), np.int32)
    place[order] = np.arange(len(points))
    _, firsts, parts = np.unique(fixed.part, return_index=True, return_inverse=True)
    _lay(mesh, place[fixed.corners], firsts[parts])

    grow(mesh, near, _SURE)
    _settle(mesh, given)
    grow(mesh, near, np.inf)
    trim(mesh, given)
    close_slits(mesh)

    _flatten(mesh)
    faces, turned = mesh.faces[: mesh.used[0]], mesh.against[: mesh.used[0]]
    old, new, alike = _contacts(mesh, (np.arange(len(faces)) < given).astype(np.int32))
    kept = given + np.flatnonzero(faces[given:, 0] != NONE)
    contacts = Votes(np.searchsorted(kept, new), old, np.where(turned[new], -alike, alike))
    corners = turn_over(order.astype(np.int32)[faces.take(kept, axis=0)], turned[kept])
    return Triangulation(Triangles(corners, mesh.parent[kept]), contacts, int(mesh.twists[0]))


def turn_over(corners: np.ndarray, which: np.ndarray) -> np.ndarray:
    """The faces, with the marked ones wound the other way."""
    return np.where(which[:, None], corners[:, ::-1], corners)


def _settle(mesh: Fans, given: int) -> None:
    """Join the trees by a vote of the edges between them, and take out the new faces on the edges that lose."""
    _flatten(mesh)
    trees = mesh.parent[: mesh.used[0]]
    first, second, alike = _contacts(mesh, trees)
    alike[mesh.against[first] ^ mesh.against[second]] *= -1
    voters, ends = np.unique([trees[first], trees[second]], return_inverse=True)
    roots, turned = agree(np.bincount(trees)[voters], Votes(ends[0], ends[1], alike))
    mesh.parent[voters], mesh.against[voters], mesh.sure[:] = voters[roots], turned, True
    lost = (alike < 0) ^ turned[ends[0]] ^ turned[ends[1]]
    outvoted = np.union1d(first[lost], second[lost])
    _remove(mesh, outvoted[outvoted >= given])


@kernel
def nearest_others(tree: Tree, found: Found) -> np.ndarray:
    """For each point in the tree's order, those that it may be joined to, nearest first, and then NONE."""
    size = tree.axes.shape[1] - LANES
    near, point = np.full((size, _NEIGHBORS), NONE, np.int32), np.empty(len(tree.axes))
    for i in range(size):
        read(tree, i, point)
        for reach in (_FIRST_REACH, 2 * WIDEST):
            count = search(tree, point, _NEIGHBORS + 1, reach * reach, found)
            if count > _ENOUGH:
                break
        twins = 0
        for j in range(count):
            twins += found.distance2[j] < _TWINS**2
        for j in range(count):
            rank, here = -twins, found.distance2[j]
            for k in range(count):
                rank += (found.distance2[k] < here) | ((found.distance2[k] == here) & (k < j))
            if 0 <= rank < _NEIGHBORS:
                near[i, rank] = found.index[j]
    return near


@kernel
def _lay(mesh: Fans, corners: np.ndarray, firsts: np.ndarray) -> None:
    """Add the fixed faces, each in the tree of the first of its part."""
    for face in range(len(corners)):
        add_face(mesh, corners[face, 0], corners[face, 1], corners[face, 2], False)
        mesh.parent[face] = firsts[face]
    mesh.sure[: len(corners)] = True


@kernel
def _remove(mesh: Fans, faces: np.ndarray) -> None:
    for face in faces:
        remove_face(mesh, face)


@kernel
def _flatten(mesh: Fans) -> None:
    """Make each face's parent its root."""
    for face in range(mesh.used[0]):
        mesh.parent[face], mesh.against[face] = root_of(mesh.parent, mesh.against, face)


@kernel
def _contacts(mesh: Fans, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each edge between faces of different groups: the earlier face, the later, and its vote.

    The vote is positive if the two, as they are stored, are wound alike. It is the stronger the flatter they lie.
    """
    most, count = 2 * len(groups), 0
    earlier, later, votes = np.empty(most, np.int64), np.empty(most, np.int64), np.empty(most)
    for a in range(len(mesh.points)):
        mixed = False
        for slot in range(1, mesh.degree[a]):
            mixed |= groups[mesh.fan[a, slot, 0]] != groups[mesh.fan[a, 0, 0]]
        for slot in range(mesh.degree[a] if mixed else 0):
            for other in range(slot):
                first, second = mesh.fan[a, slot, 0], mesh.fan[a, other, 0]
                for pairing in range(4 * (groups[first] != groups[second])):
                    i, j = pairing // 2, pairing % 2
                    b = mesh.fan[a, slot, 1 + i]
                    if b == mesh.fan[a, other, 1 + j] and a < b:
                        turn = bend(mesh, a, b, mesh.fan[a, slot, 2 - i], mesh.fan[a, other, 2 - j])
                        earlier[count], later[count] = min(first, second), max(first, second)
                        votes[count] = (_LEAST_VOTE + (2 - turn) ** 2) * (-1 if i == j else 1)
                        count += 1
    return earlier[:count].copy(), later[:count].copy(), votes[:count].copy()
