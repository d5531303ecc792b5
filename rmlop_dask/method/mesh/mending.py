"""What the front leaves where it meets itself badly: pinched points, and slits a triangle or two wide."""

import numpy as np

from rmlop_dask.method.compiled.jit import inner, kernel

from .fans import MOST_FACES, NONE, Fans, add_face, bend, dot, face_on, remove_face, root_of

LONGEST = 3.5
"""Of all edges, in spacings: more closes wider slits, and so small real openings too."""

_LONGEST_LOOP = 48  # edges round a slit: more close longer ones, at a cost that grows with the cube
_LENGTH_COST = 0.05  # of a chord's squared length, beside squared bends: more prefers short chords to flat faces
_MOST_COST = 2.8  # for each edge of a loop. Folding back over an edge costs 4, and a right angle 1


@inner
def _unpinch(mesh: Fans, a: int, fixed: int, groups: np.ndarray, weights: np.ndarray) -> bool:
    """Of the separate fans at a point, leave only those that have a fixed face, or else the largest."""
    degree = mesh.degree[a]
    for slot in range(degree):
        groups[slot], weights[slot] = slot, 0
    for slot in range(degree):
        p, q = mesh.fan[a, slot, 1], mesh.fan[a, slot, 2]
        for other in range(slot):
            r, s = mesh.fan[a, other, 1], mesh.fan[a, other, 2]
            if (p == r) | (p == s) | (q == r) | (q == s):
                old, new = groups[slot], groups[other]
                for k in range(degree):
                    groups[k] = new if groups[k] == old else groups[k]
    for slot in range(degree):
        weights[groups[slot]] += MOST_FACES if mesh.fan[a, slot, 0] < fixed else 1
    largest = 0
    for group in range(degree):
        largest = group if weights[group] > weights[largest] else largest
    for slot in range(degree - 1, -1, -1):
        if groups[slot] != largest and weights[groups[slot]] < MOST_FACES:
            remove_face(mesh, mesh.fan[a, slot, 0])
    return mesh.degree[a] < degree


@kernel
def trim(mesh: Fans, fixed: int) -> None:
    """Take out faces until each point has one fan, and then those that are alone. The first `fixed` faces stay."""
    groups, weights, changed = np.empty(MOST_FACES, np.int64), np.empty(MOST_FACES, np.int64), True
    while changed:
        changed = False
        for a in range(len(mesh.points)):
            if mesh.loose[a] > 2:
                changed |= _unpinch(mesh, a, fixed, groups, weights)
    for face in range(fixed, mesh.used[0]):
        a, b, c = mesh.faces[face, 0], mesh.faces[face, 1], mesh.faces[face, 2]
        if a != NONE and mesh.degree[a] + mesh.degree[b] + mesh.degree[c] == 3:
            remove_face(mesh, face)


@inner
def _onward(mesh: Fans, a: int) -> tuple[int, int]:
    """The next point along the border, as the first face of its tree is wound, and the third corner on the way."""
    for slot in range(mesh.degree[a]):
        turned = root_of(mesh.parent, mesh.against, mesh.fan[a, slot, 0])[1]
        b, c = mesh.fan[a, slot, 1 + turned], mesh.fan[a, slot, 2 - turned]
        if face_on(mesh, a, b)[0] >= 0:
            return b, c
    return NONE, NONE


@inner
def _span(mesh: Fans, loop: np.ndarray, size: int, costs: np.ndarray, apexes: np.ndarray) -> float:
    """The triangles across a loop that bend least (Liepa, 2003). `apexes[i, j]` is the third corner on the chord ij."""
    for i in range(size - 1):
        costs[i, i + 1] = 0.0
    for gap in range(2, size):
        for i in range(size - gap):
            j, last = i + gap, gap == size - 1
            a, b, costs[i, j] = loop[i, 0], loop[j, 0], np.inf
            length2 = dot(mesh, a, b, b)
            if not last and (length2 > LONGEST**2 or face_on(mesh, a, b)[0] != NONE):
                continue
            for k in range(i + 1, j):
                c, cost = loop[k, 0], costs[i, k] + costs[k, j]
                if cost < costs[i, j]:
                    cost += bend(mesh, a, c, b, loop[i, 1] if k == i + 1 else loop[apexes[i, k], 0]) ** 2
                    cost += bend(mesh, c, b, a, loop[k, 1] if j == k + 1 else loop[apexes[k, j], 0]) ** 2
                    cost += bend(mesh, a, b, c, loop[j, 1]) ** 2 if last else _LENGTH_COST * length2
                    if cost < costs[i, j]:
                        costs[i, j], apexes[i, j] = cost, k
    return costs[0, size - 1]


@kernel
def close_slits(mesh: Fans) -> None:
    """Close each border that short edges can span, unless that would lay a second sheet on a small piece."""
    seen, loop = np.zeros(len(mesh.points), np.bool_), np.empty((_LONGEST_LOOP, 2), np.int64)
    costs, apexes = np.empty((_LONGEST_LOOP, _LONGEST_LOOP)), np.empty((_LONGEST_LOOP, _LONGEST_LOOP), np.int64)
    chords = np.empty((_LONGEST_LOOP, 2), np.int64)
    for start in range(len(mesh.points)):
        a, size = start, 0
        while a != NONE and mesh.loose[a] == 2 and mesh.free[a] and not seen[a] and size < _LONGEST_LOOP:
            seen[a], loop[size, 0] = True, a
            a, loop[size, 1] = _onward(mesh, a)
            size += 1
        if a != start or size < 3 or mesh.used[0] + size > len(mesh.faces):
            continue
        if not _span(mesh, loop, size, costs, apexes) < _MOST_COST * size:
            continue
        chords[0, 0], chords[0, 1], waiting = 0, size - 1, 1
        while waiting:
            waiting -= 1
            i, j = chords[waiting, 0], chords[waiting, 1]
            if j > i + 1:
                k = apexes[i, j]
                a, b, c = loop[i, 0], loop[j, 0], loop[k, 0]
                if max(mesh.degree[a], mesh.degree[b], mesh.degree[c]) < MOST_FACES:
                    add_face(mesh, a, b, c, True)
                chords[waiting, 1], chords[waiting + 1, 0], chords[waiting + 1, 1] = k, k, j
                waiting += 2
