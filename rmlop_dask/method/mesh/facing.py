"""Which way a connected surface faces, and the normals at its points. Only the first three coordinates count."""

import numpy as np

from rmlop_dask.method.compiled.jit import kernel

# A surface is closed if its area vectors sum to less than this share of its area: for a sphere, the share that is cut
# off. More turns deep bowls outward, and less turns a scan with a few openings upward.
_CLOSED = 0.15
_BULGE = 0.05  # how much an open surface's bulge counts beside its slope: it decides only upright ones, such as pipes
# The input's normals count if one side leads by this share of them, and so not if their signs are random.
_AGREEING = 0.1

# The columns of `surface_sums`.
_AREA, _VOLUME, _SQUARES, _GIVEN, _GIVEN_AREA, _SOLID_ANGLE = range(6)
_VECTOR, _CENTER, SUMS = 6, 9, 12


@kernel
def surface_sums(
    points: np.ndarray, corners: np.ndarray, part: np.ndarray, count: int, given: np.ndarray, toward: np.ndarray
) -> np.ndarray:
    """For each of `count` parts, the integrals over its faces that `faces_away` needs.

    `given` has the input's normal at each point, and `toward` a viewpoint; either may be empty.
    """
    sums, middle, vector = np.zeros((count, SUMS)), np.empty(3), np.empty(3)
    for face in range(len(corners)):
        a, b, c, row = corners[face, 0], corners[face, 1], corners[face, 2], part[face]
        for x in range(3):
            y, z = (x + 1) % 3, (x + 2) % 3
            middle[x] = (points[a, x] + points[b, x] + points[c, x]) / 3
            vector[x] = (points[b, y] - points[a, y]) * (points[c, z] - points[a, z]) / 2
            vector[x] -= (points[b, z] - points[a, z]) * (points[c, y] - points[a, y]) / 2
        area, along, seen, distance2 = np.sqrt(vector[0] ** 2 + vector[1] ** 2 + vector[2] ** 2), 0.0, 0.0, 1.0
        sums[row, _AREA] += area
        for x in range(3):
            sums[row, _VECTOR + x] += vector[x]
            sums[row, _CENTER + x] += area * middle[x]
            sums[row, _VOLUME] += vector[x] * middle[x]
            sums[row, _SQUARES] += area * middle[x] ** 2
            if len(given):
                along += vector[x] * given[a, x]
            if len(toward):
                seen, distance2 = seen + vector[x] * (toward[x] - middle[x]), distance2 + (toward[x] - middle[x]) ** 2
        sums[row, _SOLID_ANGLE] += seen / (distance2 * np.sqrt(distance2))
        if np.isfinite(along):
            sums[row, _GIVEN] += along
            sums[row, _GIVEN_AREA] += abs(along)
    return sums


def turned_sums(sums: np.ndarray, turned: np.ndarray) -> np.ndarray:
    """The sums, as they would be with the marked parts wound the other way."""
    odd = np.isin(np.arange(SUMS), [_VOLUME, _GIVEN, _SOLID_ANGLE, *range(_VECTOR, _VECTOR + 3)])
    return np.where(turned[:, None] & odd, -sums, sums)


def faces_away(sums: np.ndarray) -> np.ndarray:
    """Whether each whole surface must be turned over.

    It faces as the input's normals do; or else the viewpoint, which a closed one shows its outside unless it is
    inside; or else outward if it is closed, and upward if not.
    """
    area, vector, seen = np.maximum(sums[:, _AREA], 1e-30), sums[:, _VECTOR : _VECTOR + 3], sums[:, _SOLID_ANGLE]
    center = sums[:, _CENTER : _CENTER + 3] / area[:, None]
    radius = np.sqrt(np.maximum(sums[:, _SQUARES] / area - (center**2).sum(1), 1))
    bulge = (sums[:, _VOLUME] - (center * vector).sum(1)) / (area * radius)  # 1 for a sphere, and 0 for a plane
    closed = np.linalg.norm(vector, axis=1) < _CLOSED * area
    lead = np.where(closed, bulge, vector[:, 2] / area + _BULGE * bulge)
    lead = np.where(np.abs(seen) > np.where(closed, 2 * np.pi, 0), seen, lead)
    return np.where(np.abs(sums[:, _GIVEN]) > _AGREEING * sums[:, _GIVEN_AREA], sums[:, _GIVEN], lead) < 0


@kernel
def normal_sums(points: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """At each point, a sum of its faces' normals, with the weights that are exact on a sphere (Max, 1999)."""
    sums = np.zeros((len(points), 3))
    for face in range(len(corners)):
        a, b, c = corners[face, 0], corners[face, 1], corners[face, 2]
        ux, uy, uz = points[b, 0] - points[a, 0], points[b, 1] - points[a, 1], points[b, 2] - points[a, 2]
        vx, vy, vz = points[c, 0] - points[a, 0], points[c, 1] - points[a, 1], points[c, 2] - points[a, 2]
        ab, ac = ux * ux + uy * uy + uz * uz, vx * vx + vy * vy + vz * vz
        bc = (ux - vx) ** 2 + (uy - vy) ** 2 + (uz - vz) ** 2
        inverse = 1 / (ab * ac * bc + 1e-30)
        for point, opposite in ((a, bc), (b, ac), (c, ab)):
            sums[point, 0] += (uy * vz - uz * vy) * opposite * inverse
            sums[point, 1] += (uz * vx - ux * vz) * opposite * inverse
            sums[point, 2] += (ux * vy - uy * vx) * opposite * inverse
    return sums
