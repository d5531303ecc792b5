"""Where data back the manifold: everywhere but inside an empty ball too large for chance to have left."""

from typing import NamedTuple

import numpy as np

from rmlop_dask.method.compiled.jit import inner, kernel
from rmlop_dask.method.compiled.simd import add_scaled, dot, multiply, peak, scale
from rmlop_dask.method.geometry.patch import Patch, chart, empty_patch, gather, sizes
from rmlop_dask.method.geometry.tree import Found, points_at, query, read, search, search_buffer
from rmlop_dask.method.geometry.tree import nearest as nearest_to
from rmlop_dask.method.surface.scales import ball_volume
from rmlop_dask.method.surface.surface import Surface

_MOST_NEIGHBORS = 400
_MARGIN = 0.2  # how far inside a border the points keep, in their spacings
# A point further from all rows than so many of its spacings is backed only by rows near its own plane: their height
# counts against them so many times. Less bridges steps and corners, and more leaves gaps in sparse, curved parts.
_AT_HAND, _STRICTNESS = 0.5, 2.0


class Location(NamedTuple):
    """How each of some points stands on a surface."""

    nearest: np.ndarray  # the surface's nearest point
    anchors: np.ndarray  # the foot on that point's tangent plane
    outward: np.ndarray  # the unit tangent towards the nearest border, or zero
    border_distance: np.ndarray  # how far the border lies that way: negative outside it, infinite far inside


class _Border(NamedTuple):
    spacing: float  # of the points
    balls: np.ndarray  # what `empty_balls` gives


def empty_balls(surface: Surface) -> np.ndarray:
    """By dimension, the radius in spacings of an empty ball that is a gap in the manifold and not in the sample."""
    dimensions = range(1, surface.frames.shape[1] + 1)
    radii = np.array([0, *((6 * 2 ** min(d, 6) / ball_volume(d)) ** (1 / d) for d in dimensions)])
    # Chance leaves long gaps in a curve, unless its rows come at regular steps: then each is a spacing from the next.
    curved = np.flatnonzero(surface.dimension == 1)
    if len(curved) > 1:
        some = curved[:: 1 + len(curved) // 256]
        steps = query(surface.tree, points_at(surface.tree, some), 2, np.inf, search_buffer(2))[1].max(1)
        radii[1] = np.interp(np.median(steps / surface.spacing[some]), [0.45, 0.65], [np.log(len(curved)) + 4.5, 4])
    return radii


def locate_on_surface(surface: Surface, points: np.ndarray, tested: np.ndarray, spacing: float) -> Location:
    """Stand `points`, which are `spacing` apart, on `surface`, and look for a border near the `tested` ones."""
    _, dimension, sketch = surface.frames.shape
    patch, found = empty_patch(sketch, sketch, dimension, _MOST_NEIGHBORS), search_buffer(_MOST_NEIGHBORS)
    return Location(*_locate(surface, points, tested, _Border(spacing, empty_balls(surface)), patch, found))


@kernel
def _locate(
    surface: Surface,
    points: np.ndarray,
    tested: np.ndarray,
    border: _Border,
    patch: Patch,
    found: Found,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    dimension, sketch = sizes(patch)[:2]
    nearest, border_distance = np.empty(len(points), np.int32), np.empty(len(points))
    anchors, outward = np.empty((len(points), sketch)), np.zeros((len(points), sketch), np.float32)
    row, spacing, margin = patch.origin, np.inf, _MARGIN * border.spacing
    for i in range(len(points)):
        nearest_to(surface.tree, points[i], min(len(points), 1), spacing * spacing, found)
        near = found.index[0]
        nearest[i], border_distance[i] = near, np.inf
        read(surface.tree, near, row)
        for a in range(sketch):
            anchors[i, a] = row[a]
        for k in range(dimension):
            along = 0.0
            for a in range(sketch):
                patch.frame[k, a] = surface.frames[near, k, a]
                along += (points[i, a] - row[a]) * patch.frame[k, a]
            for a in range(sketch):
                anchors[i, a] += along * patch.frame[k, a]
        spacing = np.float64(surface.spacing[near])
        if not tested[i] and found.distance2[0] < 1.5 * spacing * spacing:
            continue
        own, noise = int(surface.dimension[near]), np.float64(surface.noise[near])
        radius = max(border.balls[own] * spacing, 4 * noise)
        distance = np.sqrt(found.distance2[0])
        if distance > 0.8 * radius + 2 * margin:  # far from all data, in whatever direction
            border_distance[i] = 0.5 * spacing - distance
            for a in range(sketch):
                outward[i, a] = (points[i, a] - row[a]) / distance
            continue
        count = search(surface.tree, anchors[i], _MOST_NEIGHBORS + 0 * i, max(radius, 1.1 * distance) ** 2, found)
        padded = gather(patch, surface.tree, found, count, anchors[i], radius)
        chart(patch, padded)
        if own == 1:
            strictness = 1 + 1.5 * max(distance / spacing - 0.7, 0.0)
        else:
            strictness = _STRICTNESS * min(max((distance - 2 * noise) / border.spacing - _AT_HAND, 0.0), 1.0)
        ahead, middle = _roll_ball(patch, own, count, padded, strictness)
        if ahead < 0.6:
            # Noise scatters rows beyond the true border, the further the more of them lie within its reach.
            crowd = 0
            for j in range(count):
                crowd += patch.window[j] > ahead - 2 * noise / radius
            overshoot = noise * min(max(0.8 * np.log(crowd / 3.5 ** min(own, 3)), 0.0), 3.5)
            inset = overshoot + max(margin - 0.4 * spacing, 0.0) - 0.6 * spacing * (own == 1)
            # A part narrower than its insets closes up to its middle line.
            border_distance[i] = max(ahead * radius - inset, min(ahead, middle) * radius)
            for k in range(dimension):
                for a in range(sketch):
                    outward[i, a] += patch.spreads[k] * patch.frame[k, a]
    return nearest, anchors, outward, border_distance


@inner
def _roll_ball(patch: Patch, own: int, count: int, padded: int, strictness: float) -> tuple[float, float]:
    """Bring an empty unit ball as near the origin as the rows allow, from the tangent direction that is best.

    Return how far ahead of the origin it stops, and the rows' mean lies. The direction is left in `spreads`,
    and how far ahead each row would stop the ball in `window`.
    """
    dimension, direction, along = sizes(patch)[0], patch.mean, patch.weighted
    for k in range(dimension):
        direction[k] = -dot(patch.basis[1 + k], patch.basis[0], padded)
    best, middle, reached, aside = np.float32(np.inf), 0.0, patch.weights, patch.residuals[0]
    # The ball's cap is a paraboloid, which goes on for rows beside it.
    scale(aside, patch.radius2, -0.55, padded)
    add_scaled(aside, patch.misfit2, -0.55, padded)
    for j in range(count * (strictness > 0)):  # a gap in a curve is long, and only rows that lie straight on bridge it
        aside[j] = aside[j] * (own > 1) - strictness * np.sqrt(max(patch.misfit2[j], 0.0))
    for j in range(count, padded):
        aside[j] = -1e9
    for attempt in range(7):
        length2 = 1e-30
        for k in range(dimension):
            length2 += direction[k] ** 2
        scale(along, patch.basis[0], 0.0, padded)
        for k in range(dimension):
            direction[k] /= np.sqrt(length2)
            add_scaled(along, patch.basis[1 + k], direction[k], padded)
        multiply(reached, along, along, padded)
        scale(reached, reached, 0.55 * (own > 1), padded)
        add_scaled(reached, along, 1.0, padded)
        add_scaled(reached, aside, 1.0, padded)
        blocker = peak(reached, padded)
        ahead = reached[blocker] if count else np.float32(-1e9)
        if ahead < best:
            best, middle = ahead, dot(along, patch.basis[0], padded) / max(count, 1)
            for k in range(dimension):
                patch.spreads[k] = direction[k]
            scale(patch.window, reached, 1.0, padded)
        if best > 0.45 and attempt > 0:
            return np.inf, 0.0
        for k in range(dimension):
            direction[k] -= 0.9 * 0.7**attempt * (patch.basis[1 + k, blocker] - along[blocker] * direction[k])
    return float(best), middle
