"""An advancing front: each edge with one face takes the point that continues the surface best, surest edges first.

Where the surface is smooth, that is its Delaunay triangulation. Creases, rims and thin parts wait until the smooth
parts on both sides of them are there, and so cannot lead the front from one sheet onto another.
"""

from typing import NamedTuple

import numpy as np

from rmlop_dask.method.compiled.jit import inner, kernel

from .fans import FULL, NONE, Fans, add_face, bend, dot, face_on, is_open, would_twist

WIDEST = 1.6
"""The radius of the largest face's circumcircle, in spacings: more bridges wider gaps, and so real openings too."""

# A face's cost is its sharpest bend (see `bend`), and so much more for each unit of three other faults.
_DEPTH_COST = 2.5  # a point in its least sphere: more prefers Delaunay faces to flat ones
_WIDTH_COST, _USUAL_WIDTH = 3.0, 0.9  # a circumradius over the usual, in spacings: more prefers small faces
# The share of neighbours off its plane: more holds the front back from thin parts, which a new one may cut across.
_OFF_COST, _SEED_OFF_COST = 1.5, 6.0
_OFF = 0.25  # the squared sine at which a neighbour is wholly off: less doubts curved parts too, which is slow
_ASKED = 10  # the neighbours in that share: more see both sheets of thicker plates, and cost time
_SHARPEST = 1.7  # bend, which is a turn of 135 degrees: more closes sharper wedges, and lets faces fold
_COVERING = 0.25  # an edge covers a corner if its depth in it, over its height, squared, is more: less forbids wedges
_LEVELS, _LEVEL_COST = 80, 0.1  # costs in one level count as equal: finer levels order better, and ask an edge oftener
_SECOND_LOOK = 0.5  # a face that costs more may have a rival that is near only to the edge's other end


class _Queue(NamedTuple):
    """A line of edges for each level of cost. An edge from a point to itself asks for a new front there.

    First come is first served, so a front spreads evenly, and meets itself along the shortest line.
    """

    ends: np.ndarray  # the first and last entry of each level; then the latest that was given back, and the first new
    entries: np.ndarray  # the edge's two points, and the next entry


@inner
def _push(queue: _Queue, level: int, a: int, b: int) -> None:
    ends, entries = queue
    entry = ends[_LEVELS, 0]
    if entry == NONE:
        entry = ends[_LEVELS, 1]
        ends[_LEVELS, 1] += 1
    else:
        ends[_LEVELS, 0] = entries[entry, 2]
    entries[entry, 0], entries[entry, 1], entries[entry, 2] = a, b, NONE
    if ends[level, 0] == NONE:
        ends[level, 0] = entry
    else:
        entries[ends[level, 1], 2] = entry
    ends[level, 1] = entry


@inner
def _pop(queue: _Queue, level: int) -> tuple[int, int]:
    ends, entries = queue
    entry = ends[level, 0]
    ends[level, 0], entries[entry, 2], ends[_LEVELS, 0] = entries[entry, 2], ends[_LEVELS, 0], entry
    return entries[entry, 0], entries[entry, 1]


@inner
def _covers(mesh: Fans, at: int, p: int, q: int, r: int) -> bool:
    """Whether the edge from `at` to r runs close over the corner that p and q make there."""
    pp, pq, qq = dot(mesh, at, p, p), dot(mesh, at, p, q), dot(mesh, at, q, q)
    pr, qr = dot(mesh, at, p, r), dot(mesh, at, q, r)
    s, t = pr * qq - qr * pq, qr * pp - pr * pq
    between = (r != p) & (r != q) & (s > 0) & (t > 0)
    if not between:
        return False
    return min(t * t / pp, s * s / qq) > _COVERING * (dot(mesh, at, r, r) * (pp * qq - pq * pq) - s * pr - t * qr)


@inner
def _overlaps(mesh: Fans, a: int, b: int, c: int) -> bool:
    """Whether the face abc lies over one that it shares a corner with."""
    for _ in range(3):
        for slot in range(mesh.degree[a]):
            p, q = mesh.fan[a, slot, 1], mesh.fan[a, slot, 2]
            if _covers(mesh, a, b, c, p) or _covers(mesh, a, b, c, q):
                return True
            if _covers(mesh, a, p, q, b) or _covers(mesh, a, p, q, c):
                return True
        a, b, c = b, c, a
    return False


@inner
def _pinches(mesh: Fans, a: int, b: int, c: int) -> bool:
    """Whether the face abc would close a ring of faces round a, and leave others there outside it."""
    if mesh.loose[a] <= 2:
        return False
    last, here = NONE, b
    for _ in range(mesh.degree[a]):
        onward = NONE
        for slot in range(mesh.degree[a]):
            p, q = mesh.fan[a, slot, 1], mesh.fan[a, slot, 2]
            if (p == here or q == here) and p + q - here != last:
                onward = p + q - here
        if onward == NONE:
            break
        last, here = here, onward
    return here == c


@inner
def _misfit(mesh: Fans, near: np.ndarray, a: int, b: int, c: int) -> tuple[float, float]:
    """How deep a point is in the least sphere through a face's corners, and the share that are off its plane."""
    bb, bc, cc = dot(mesh, a, b, b), dot(mesh, a, b, c), dot(mesh, a, c, c)
    inverse = 1 / (bb * cc - bc * bc)
    s, t = cc * (bb - bc) * inverse, bb * (cc - bc) * inverse
    deepest, off, asked = 0.0, 0.0, 0
    for k in range(near.shape[1]):
        p = near[np.uint64(a), k]
        if p == NONE:
            break
        bp, cp, pp = dot(mesh, a, b, p), dot(mesh, a, c, p), dot(mesh, a, p, p)
        deepest = max(deepest, s * bp + t * cp - pp)
        if k < _ASKED:
            sine2 = 1 - (bp * bp * cc - 2 * bp * cp * bc + cp * cp * bb) * inverse / pp
            off, asked = off + min(sine2 / _OFF, 1.0), asked + 1
        elif pp > s * bb + t * cc:
            break
    return 4 * deepest / (s * bb + t * cc), off / asked


@inner
def _cost(mesh: Fans, near: np.ndarray, corners: tuple[int, int, int], width: float, limit: float) -> float:
    """How doubtful a face is; infinite if it cannot be, or if that is not under the limit."""
    (a, b, c), sharpest, shared = corners, 0.0, 0
    for _ in range(3):
        face, third, _ = face_on(mesh, a, b)
        if face == FULL:
            return np.inf
        if face != NONE:
            sharpest, shared = max(sharpest, bend(mesh, a, b, c, third)), shared + 1
        a, b, c = b, c, a
    depth, off = _misfit(mesh, near, a, b, c)
    cost = sharpest + width + _DEPTH_COST * depth + (_OFF_COST if shared else _SEED_OFF_COST) * off
    if sharpest > _SHARPEST or not cost < limit or _overlaps(mesh, a, b, c):
        return np.inf
    for _ in range(3):
        if _pinches(mesh, a, b, c):
            return np.inf
        a, b, c = b, c, a
    if shared > 1 and would_twist(mesh, a, b, c):
        mesh.twists[0] += cost < _LEVEL_COST
        return np.inf
    return cost


@inner
def _offer(mesh: Fans, near: np.ndarray, edge: tuple[int, int, int], offers: np.ndarray, costs: np.ndarray) -> int:
    """List the points that might make a face with an edge, given the third corner of the face that it has.

    `costs` gets each one's rank, the cost of its width, and that of its turn.
    """
    a, b, behind = edge
    bb, count = dot(mesh, a, b, b), 0
    for k in range(near.shape[1]):
        c = near[np.uint64(a), k]
        if c == NONE:
            break
        if (c == b) | (c == behind) or not is_open(mesh, c) or (behind == NONE and mesh.degree[c]):
            continue
        bc, cc = dot(mesh, a, b, c), dot(mesh, a, c, c)
        area2, sides2 = bb * cc - bc * bc, bb * cc * (bb + cc - 2 * bc)
        if sides2 < 4 * WIDEST**2 * area2:
            turn = 0.0 if behind == NONE else bend(mesh, a, b, c, behind)
            if turn <= _SHARPEST:
                inverse = 1 / np.sqrt(area2)
                offers[count], costs[count, 0], costs[count, 2] = c, (cc - bc) * inverse + turn, turn
                costs[count, 1] = _WIDTH_COST * max(0.5 * np.sqrt(sides2) * inverse - _USUAL_WIDTH, 0.0)
                count += 1
    return count


@inner
def _choose(
    mesh: Fans, near: np.ndarray, edge: tuple[int, int, int], enough: float, offers: np.ndarray, costs: np.ndarray
) -> tuple[int, float]:
    """The third corner of the cheapest face on an edge, or of the first that is cheap `enough`; and its cost."""
    (a, b, behind), least, best = edge, np.inf, NONE
    for _ in range(2):
        count = _offer(mesh, near, (a, b, behind), offers, costs)
        for _ in range(count):
            k = 0
            for other in range(count):
                k = other if costs[other, 0] < costs[k, 0] else k
            costs[k, 0] = np.inf
            if costs[k, 1] + costs[k, 2] < least:
                cost = _cost(mesh, near, (a, b, offers[k]), costs[k, 1], least)
                least, best = min(least, cost), offers[k] if cost < least else best
            if least < enough:
                break
        if least < max(enough, _SECOND_LOOK):
            break
        a, b = b, a
    return best, least


@kernel
def grow(mesh: Fans, near: np.ndarray, sure: float) -> None:
    """Add all faces that fit; those that cost less than `sure` are so. `near` is as `nearest_others` gives it."""
    size = len(mesh.points)
    queue = _Queue(np.full((_LEVELS + 1, 2), NONE, np.int64), np.empty((size + 3 * len(mesh.faces), 3), np.int64))
    offers, costs = np.empty(near.shape[1], np.int64), np.empty((near.shape[1], 3))
    queue.ends[_LEVELS, 1] = level = unasked = 0
    for a in range(size):
        for slot in range(mesh.degree[a] if mesh.loose[a] else 0):
            for k in range(1, 3):
                if mesh.fan[a, slot, k] > a:
                    _push(queue, level, a, mesh.fan[a, slot, k])
    while level < _LEVELS and mesh.used[0] < len(mesh.faces):
        if queue.ends[level, 0] == NONE:
            if unasked == size:
                level += 1
            elif mesh.degree[unasked] == 0:
                _push(queue, level, unasked, unasked)
            unasked = min(unasked + 1, size)
            continue
        a, end = _pop(queue, level)
        b = near[a, 0] if a == end else end
        if b == NONE or not (is_open(mesh, a) and is_open(mesh, b)):
            continue
        face, behind, _ = face_on(mesh, a, b)
        if (mesh.degree[a] or mesh.degree[b]) if a == end else face < 0:
            continue
        c, cost = _choose(mesh, near, (a, b, behind), (level + 1) * _LEVEL_COST, offers, costs)
        if cost < (level + 1) * _LEVEL_COST:
            add_face(mesh, a, b, c, cost < sure)
            level = 0
            _push(queue, level, a, c)
            _push(queue, level, c, b)
            if a == end:
                _push(queue, level, a, b)
        elif cost < (_LEVELS - 1) * _LEVEL_COST:
            _push(queue, max(int(cost / _LEVEL_COST), level + 1), a, end)
