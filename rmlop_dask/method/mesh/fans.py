"""A mesh while it is built: the fan of faces at each point, and which faces must be wound alike.

No edge ever has three faces. Sure faces that share edges form a tree, in which each knows whether it is wound against
its parent, so that two parts join without turning either over. A doubtful face is a tree of its own.
"""

from typing import Any, NamedTuple

import numpy as np

from rmlop_dask.method.compiled.jit import Special, inner, special

MOST_FACES = 18
"""At one point, where six is usual: more let a slit close round one point, and cost memory."""

NONE, FULL = -1, -2
"""What `face_on` gives for an edge with no face, and with two."""


class Fans(NamedTuple):
    """Points in units of their spacing, and room for their faces."""

    points: np.ndarray
    free: np.ndarray  # whether a point may take new faces
    degree: np.ndarray  # its faces
    loose: np.ndarray  # its edges that have one face
    fan: np.ndarray  # (points, MOST_FACES, 3): a face, and its next two corners
    faces: np.ndarray  # a face that was taken out starts with NONE
    parent: np.ndarray
    against: np.ndarray
    sure: np.ndarray
    used: np.ndarray  # one number: of the rows of `faces`
    twists: np.ndarray  # one number: how often a smooth face was refused because it `would_twist`
    in_3d: Special


def empty_fans(points: np.ndarray, free: np.ndarray, room: int) -> Fans:
    """Room for so many faces."""
    degree, loose = np.zeros((2, len(points)), np.int8)
    fan, faces = np.empty((len(points), MOST_FACES, 3), np.int32), np.empty((room, 3), np.int32)
    tree = np.empty(room, np.int32), *np.zeros((2, room), np.bool_)
    counters = np.zeros((2, 1), np.int64)
    return Fans._make([points, free, degree, loose, fan, faces, *tree, *counters, special(points.shape[1] == 3)])


@inner
def dot(mesh: Fans, origin: int, first: int, second: int) -> float:
    """The product of the vectors from one point to two others. All geometry is made of it, so any columns will do."""
    points, total = mesh.points, 0.0
    o, p, q = np.uint64(origin), np.uint64(first), np.uint64(second)
    for a in range(3 if len(mesh.in_3d) else points.shape[1]):
        total += (points[p, a] - points[o, a]) * (points[q, a] - points[o, a])
    return total


@inner
def bend(mesh: Fans, a: int, b: int, c: int, d: int) -> float:
    """1 - cos of the turn from the face abc to the face abd: 0 if they are flat, and 2 if one lies on the other."""
    bb, bc, bd = dot(mesh, a, b, b), dot(mesh, a, b, c), dot(mesh, a, b, d)
    heights = (dot(mesh, a, c, c) * bb - bc * bc) * (dot(mesh, a, d, d) * bb - bd * bd)
    return 1 + (dot(mesh, a, c, d) * bb - bc * bd) / np.sqrt(max(heights, 1e-30))


@inner
def face_on(mesh: Fans, a: int, b: int) -> tuple[int, int, bool]:
    """The one face on an edge, or NONE or FULL; its third corner; and whether it runs from a to b."""
    face, third, forward, at = NONE, NONE, False, np.uint64(a)
    for slot in range(np.uint64(mesh.degree[at])):
        after, before = mesh.fan[at, slot, 1], mesh.fan[at, slot, 2]
        if after == b or before == b:
            face = mesh.fan[at, slot, 0] if face == NONE else FULL
            third, forward = after + before - b, after == b
    return face, third, forward


@inner
def is_open(mesh: Fans, point: int) -> bool:
    """Whether a point can take another face."""
    at = np.uint64(point)
    return mesh.free[at] & (mesh.degree[at] < MOST_FACES) & ((mesh.degree[at] == 0) | (mesh.loose[at] > 0))


@inner
def root_of(parent: np.ndarray, against: np.ndarray, item: int) -> tuple[Any, bool]:
    """The root of an item's tree, and whether the two are wound against each other."""
    turned, at = False, np.int64(item)
    while parent[at] != at:
        above = parent[at]
        against[at] ^= against[above]
        parent[at] = parent[above]
        turned ^= against[at]
        at = np.int64(parent[at])
    return at, turned


@inner
def unite(parent: np.ndarray, against: np.ndarray, first: int, second: int, opposed: bool) -> None:
    """Join two items' trees, if they are apart. The lesser root stays one."""
    (one, one_turned), (other, other_turned) = root_of(parent, against, first), root_of(parent, against, second)
    if one != other:
        parent[max(one, other)], against[max(one, other)] = min(one, other), one_turned ^ other_turned ^ opposed


@inner
def would_twist(mesh: Fans, a: int, b: int, c: int) -> bool:
    """Whether the face abc would join the two sides of one surface."""
    first, first_turned, second, second_turned = NONE, False, NONE, False
    for _ in range(3):
        face, _, forward = face_on(mesh, a, b)
        if face >= 0:
            root, turned = root_of(mesh.parent, mesh.against, face)
            turned ^= forward
            if (root == first and turned != first_turned) or (root == second and turned != second_turned):
                return True
            first, first_turned, second, second_turned = root, turned, first, first_turned
        a, b, c = b, c, a
    return False


@inner
def add_face(mesh: Fans, a: int, b: int, c: int, sure: bool) -> None:
    """Add a face that fits."""
    new = mesh.used[0]
    mesh.used[0] += 1
    mesh.parent[new], mesh.against[new], mesh.sure[new] = new, False, sure
    for _ in range(3):
        face, _, forward = face_on(mesh, a, b)
        mesh.loose[a] += 1 if face == NONE else -1
        mesh.loose[b] += 1 if face == NONE else -1
        if face >= 0 and sure and mesh.sure[face]:
            unite(mesh.parent, mesh.against, new, face, forward)
        a, b, c = b, c, a
    for corner in range(3):
        slot = mesh.degree[a]
        mesh.faces[new, corner], mesh.fan[a, slot, 0], mesh.fan[a, slot, 1], mesh.fan[a, slot, 2] = a, new, b, c
        mesh.degree[a] += 1
        a, b, c = b, c, a


@inner
def remove_face(mesh: Fans, face: int) -> None:
    """Take a face out. The faces that it joined stay in one tree."""
    a, b, c = mesh.faces[face, 0], mesh.faces[face, 1], mesh.faces[face, 2]
    for _ in range(3):
        change = 1 if face_on(mesh, a, b)[0] == FULL else -1
        mesh.loose[a] += change
        mesh.loose[b] += change
        mesh.degree[a] -= 1
        for slot in range(mesh.degree[a]):
            if mesh.fan[a, slot, 0] == face:
                for k in range(3):
                    mesh.fan[a, slot, k] = mesh.fan[a, mesh.degree[a], k]
        a, b, c = b, c, a
    mesh.faces[face, 0] = NONE
