"""The starting Q: a Poisson-disk sample of the surface, whose density does not follow the input's."""

import functools

import numpy as np

from rmlop_dask.method.compiled.jit import inner, kernel
from rmlop_dask.method.compiled.simd import LANES, add_mix, dot, peak, scale
from rmlop_dask.method.geometry.neighbors import closest, neighbors
from rmlop_dask.method.geometry.tree import Found, Tree, build, points_at, query, read, search, search_buffer
from rmlop_dask.method.surface.surface import Surface

from .support import locate_on_surface

_TRIES = {1: 2, 2: 10, 3: 24}
_MOST_ROUNDS = 400
_AROUND = 1.7  # in disk radii


def packing(dimension: int) -> float:
    """The disk radius of such a sample, in spacings: the side of the cell that each point has to itself."""
    return {1: 0.75, 2: 0.8, 3: 0.88}.get(dimension, 0.72 + 0.06 * dimension)


def sample_yield(dimension: int, points_per_row: float) -> float:
    """How many points a sample has, over what `packing` foresees. Grown points lie closer than picked rows."""
    doublings = float(np.log2(np.clip(2 * points_per_row, 1, 8)))
    curve = max(1 + 0.045 * doublings, 1 / (0.77 + 4 * points_per_row))  # dense rows are picked one disk after another
    return {1: curve, 2: 1 + 0.02 * doublings, 3: 0.92}.get(dimension, 1.0)


@functools.lru_cache(maxsize=8)
def directions(dimension: int, seed: int) -> np.ndarray:
    """Unit vectors, any run of which is spread over the sphere."""
    rng, count = np.random.default_rng(seed), 1024
    if dimension == 1:
        return np.resize([1.0, -1.0], (count, 1))
    if dimension == 2:
        angles = rng.uniform(0, 2 * np.pi) + np.arange(count) * np.pi * (3 - np.sqrt(5))
        return np.column_stack([np.cos(angles), np.sin(angles)])
    vectors = rng.normal(size=(count, dimension))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def thin(points: np.ndarray, radius: float) -> np.ndarray:
    """Rows no two of which are within `radius`, and one of which is that near every other row."""
    tree, order = build(points)
    return order[_thin(tree, radius, search_buffer(len(points)))]


def sample(surface: Surface, radius: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Points at least about `radius` apart that leave no room for another, and the surface's nearest to each.

    The sample starts from the surface's own points, then grows into every gap that data back.
    """
    dimension = surface.frames.shape[1]
    spacing, tries = radius / packing(dimension), _TRIES.get(dimension, 48)
    nearest = _thin(surface.tree, radius, search_buffer(surface.tree.size)).astype(np.int32)
    points = points_at(surface.tree, nearest)
    active, table, found = np.arange(len(points)), directions(dimension, seed), search_buffer(30 * dimension)
    # In many dimensions most free places lie outside, and testing each against the rows is slow. A sample that
    # already spans the rows can tell by itself.
    picky = dimension > 3 and len(points) < 0.7 * surface.tree.size
    for _ in range(_MOST_ROUNDS):
        if not len(active):
            break
        tree = build(points)[0]
        frames = surface.frames[nearest[active]]
        offers, exposed = _offer(tree, points, active, frames, radius, table, tries, picky, found)
        stand = locate_on_surface(surface, offers, exposed, spacing)
        good = np.flatnonzero(stand.border_distance > 0)
        good = good[query(tree, stand.anchors[good], 1, 0.92 * radius, found)[0][:, 0] < 0]
        good = good[thin(stand.anchors[good], radius)]
        active = np.arange(len(points), len(points) + len(good))
        points, nearest = np.concatenate([points, stand.anchors[good]]), np.append(nearest, stand.nearest[good])
    return points, nearest


def thin_scatter(scatter: Tree, sampled: np.ndarray, radius: float) -> np.ndarray:
    """The places of rows on no manifold that keep `radius` from each other, and from the points `sampled` on one."""
    points = points_at(scatter, np.arange(scatter.size))
    if not len(points):
        return np.zeros(0, np.intp)
    free = np.flatnonzero(neighbors(sampled, points, 1, radius)[0][:, 0] < 0)
    return np.sort(free[thin(points[free], radius)])


def stitch(
    points: np.ndarray, frames: np.ndarray, senior: np.ndarray, junior: np.ndarray, radius: float
) -> tuple[np.ndarray, np.ndarray]:
    """Fit a chunk's sample to its `senior` neighbours' points: its new points, and the old one behind each.

    Chunks sample apart, and so meet with close pairs and vacancies. One side of each border mends both.
    """
    dimension, found = frames.shape[1], search_buffer(30 * frames.shape[1])
    seniors = build(senior)[0]
    distances = query(seniors, points, 1, 2.4 * radius, found)[1][:, 0]
    kept = np.flatnonzero(distances >= radius)
    active, everyone = np.flatnonzero(distances[kept] < np.inf), np.concatenate([points[kept], senior, junior])
    table, tries = directions(dimension, 0), 2 * _TRIES[dimension]
    tree = build(everyone)[0]
    offers, exposed = _offer(tree, everyone, active, frames[kept[active]], radius, table, tries, False, found)
    offers = offers[~exposed & (query(seniors, offers, 1, 1.8 * radius, found)[0][:, 0] >= 0)]
    offers = offers[thin(offers, radius)]
    behind = kept[active][closest(everyone[active], offers)[0]]
    order = np.argsort(source := np.append(kept, behind), kind="stable")
    return np.concatenate([points[kept], offers])[order], source[order]


def follow(tree: Tree, copies: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """For data on no manifold, where evenness means nothing: the rows, then points part of the way to a neighbour."""
    count = tree.size
    rows = points_at(tree, np.arange(count))
    rng, near = np.random.default_rng(seed), min(8, count)
    more = np.repeat(np.arange(count), int(np.ceil(copies)) - 1)
    index, distances = query(tree, rows, near, np.inf, search_buffer(near))
    others = np.take_along_axis(index, np.argsort(distances, axis=1), 1)[
        more, rng.integers(near > 1, max(near, 1), len(more))
    ]
    between = rows[more] + rng.uniform(0.1, 0.45, (len(more), 1)) * (rows[others] - rows[more])
    return np.concatenate([rows, between]), np.concatenate([np.arange(count), more])


def evenly(available: int, wanted: int) -> np.ndarray:
    """`wanted` of `available` places, at equal steps: along a tree's order, that is evenly in space."""
    return (2 * np.arange(wanted) + 1) * available // max(2 * wanted, 1)


@kernel
def _thin(tree: Tree, radius: float, found: Found) -> np.ndarray:
    size, here = tree.axes.shape[1] - LANES, np.empty(len(tree.axes))
    blocked, kept, count = np.zeros(size, np.bool_), np.empty(size, np.int64), 0
    for i in range(size):
        if not blocked[i]:
            kept[count] = i
            count += 1
            read(tree, i, here)
            for j in range(search(tree, here, size + 1, radius * radius, found)):
                blocked[found.index[j]] = True
    return kept[:count]


@kernel
def _offer(
    tree: Tree,
    points: np.ndarray,
    active: np.ndarray,
    frames: np.ndarray,
    radius: float,
    table: np.ndarray,
    tries: int,
    picky: bool,
    found: Found,
) -> tuple[np.ndarray, np.ndarray]:
    """Free places in the active points' tangent planes, just over `radius` off, and whether each may be outside.

    If `picky`, none is offered where the points round it lie well to one side.
    """
    dimension, sketch = frames.shape[1], 3 if len(tree.in_3d) else frames.shape[2]
    offers, made = np.empty((len(active) * 2 * dimension + 1, sketch)), 0
    # The neighbours and then the offers, in radii. The closeness of x to a step s is x·s - |x|²/2.
    near = np.zeros((sketch, 32 * dimension + LANES), np.float32)
    own_closeness, closeness = np.empty(near.shape[1], np.float32), np.empty(near.shape[1], np.float32)
    step, exposed = np.empty(sketch, np.float32), np.empty(len(offers), np.bool_)
    for n in range(len(active)):
        here, first = points[active[n]], made
        count = search(tree, here, 30 * dimension, (2.2 * radius) ** 2, found)
        lean2, crowd = 0.0, 0
        for a in range(sketch):
            lean = 0.0
            for j in range(count):
                near[a, j] = (tree.axes[a, found.index[j]] - here[a]) / radius
                lean += near[a, j]
            lean2 += lean * lean
        for j in range(count):
            own_closeness[j] = -0.5 * found.distance2[j] / radius**2
            crowd += own_closeness[j] > -0.5 * _AROUND**2
        for j in range(count, min(count + 2 * dimension + LANES, len(own_closeness))):
            own_closeness[j] = -1e9
        lopsided = lean2 > (0.4 * count) ** 2 or count < 3 * dimension + 1 or dimension > 3
        for t in range(tries):
            turn, padded = int(active[n] * 37 + t) % len(table), (count + LANES - 1) // LANES * LANES
            length, length2 = 1.02 + 0.2 * ((turn * 0.7548777) % 1), 0.0
            scale(closeness, own_closeness, 1.0, padded)
            for a in range(sketch):
                along = 0.0
                for k in range(dimension):
                    along += frames[n, k, a] * table[turn, k]
                step[a] = along
                length2 += along * along
            for a in range(sketch):  # a curve's frame has fewer rows than the directions have columns
                step[a] *= length / np.sqrt(length2 + 1e-30)
            length2 = length * length * (length2 > 0)
            add_mix(closeness, near, step, sketch, padded)
            if length2 - 2 * closeness[peak(closeness, padded)] < 1:
                continue
            if picky and _lean2(near, closeness, padded, step, length2) > 0.2 + 2 / crowd:
                continue
            for a in range(sketch):
                near[a, count], offers[made, a] = step[a], here[a] + radius * step[a]
            own_closeness[count], exposed[made], count, made = -0.5 * length2, lopsided, count + 1, made + 1
            if made - first == 2 * dimension:
                break
    return offers[:made], exposed[:made]


@inner
def _lean2(near: np.ndarray, closeness: np.ndarray, padded: int, step: np.ndarray, length2: float) -> float:
    """The squared distance from `step` to the mean of the points round it. `closeness` is used up."""
    least = np.float32(0.5 * (length2 - _AROUND**2))
    for j in range(padded):
        closeness[j] = closeness[j] > least
    inverse, lean2 = 1 / max(dot(closeness, closeness, padded), 1.0), 0.0
    for a in range(len(step)):
        lean2 += (dot(near[a], closeness, padded) * inverse - step[a]) ** 2
    return lean2
