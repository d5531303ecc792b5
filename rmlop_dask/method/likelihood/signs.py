"""What neighbourhoods in R³ show before any fit. `around` is (probes, neighbours, 3): offsets, nearest first."""

import itertools

import numpy as np

_RING = 12  # the neighbours that give a row's spacing, and its plane
_BLURRED = 0.3, 0.37  # blur leaves this share of rows a neighbour within so much of the way to the last of the ring,
_EVEN = 0.03, 0.3  # and an even sample no more than this share within so much
_ONE_WAY = 0.75  # the mean squared cosine at which all neighbourhoods face one way
_STRING = 0.1  # a neighbourhood whose second variance is under this share of its first faces no way
_WIDE, _BULKY = 9.3, 0.4  # within so many noises, thin parts have a least variance under this share of the greatest
_CLOSE_UP = 128  # rows that show which way a sparse cloud faces: more would take in half of it
_IN_PLANE, _PLANE_ROWS = 0.05, 6  # a row is on an exact plane if so many of its ring are within this angle of it,
_EXACT_SHARE = 0.07  # and noise leaves under this share of rows so: a sixth of it, if it is half a spacing
_SPANNING = 8, 0.5  # planes are tried through pairs of so many neighbours, whose angle has at least this sine


def keeps_apart(around: np.ndarray) -> bool:
    """Whether the rows keep a distance from each other, as on a grid, which noise in all directions would undo."""
    return _share_close(around, _BLURRED[1]) < _BLURRED[0]


def is_layer(around: np.ndarray) -> bool:
    """Whether the cloud is one flat layer, as ground, a canopy or a slab is."""
    spreads, axes = _principal(around, np.inf)
    one_way = np.linalg.eigvalsh(axes[:, :, 0].T @ axes[:, :, 0])[-1] > _ONE_WAY * len(axes)
    return bool(one_way and np.median(spreads[:, 1] / spreads[:, 2]) > _STRING)


def is_bulky(around: np.ndarray, noise: float) -> bool:
    """Whether neighbourhoods much wider than the `noise` are still thick every way, as in the crown of a tree."""
    spreads = _principal(around, _WIDE * noise)[0]
    return bool(np.median(spreads[:, 0] / spreads[:, 2]) > _BULKY)


def is_exact_sample(around: np.ndarray) -> bool:
    """Whether the rows are an even sample of a surface, with no noise, however thin its parts are beside its spacing.

    Foliage would leave close pairs, and noise no planes that a row shares with half of its neighbours. A layer
    may be a raster of heights, with trees in it.
    """
    if around.shape[1] <= _RING or _share_close(around, _EVEN[1]) > _EVEN[0] or is_layer(around[:, :_CLOSE_UP]):
        return False
    ring = around[:, 1 : _RING + 1]
    ways = ring / (np.linalg.norm(ring, axis=2, keepdims=True) + 1e-300)
    first, second = np.array(list(itertools.combinations(range(_SPANNING[0]), 2))).T
    normals = np.cross(ways[:, first], ways[:, second])
    sines = np.linalg.norm(normals, axis=2, keepdims=True)
    within = (np.abs(normals @ ways.transpose(0, 2, 1)) < _IN_PLANE * sines) & (sines > _SPANNING[1])
    return bool(np.mean(within.sum(2).max(1) >= _PLANE_ROWS) > _EXACT_SHARE)


def _principal(around: np.ndarray, radius: float) -> tuple[np.ndarray, np.ndarray]:
    """The rising spreads of the rows within `radius`, and their axes."""
    within = (np.linalg.norm(around, axis=2, keepdims=True) <= radius).astype(float)
    centred = within * (around - (within * around).sum(1, keepdims=True) / np.maximum(within.sum(1, keepdims=True), 1))
    spreads, axes = np.linalg.eigh(centred.transpose(0, 2, 1) @ centred)
    return np.maximum(spreads, 1e-300), axes


def _share_close(around: np.ndarray, part: float) -> float:
    nearest, last = (np.linalg.norm(around[:, column], axis=1) for column in (1, _RING))
    return float(np.mean(nearest <= part * last))
