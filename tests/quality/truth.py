"""Simple shapes whose truth is a formula, and measures that use only SciPy."""

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree


def plane(count, noise=0.0, seed=0):
    """The square from -1 to 1 at height 0."""
    rng = np.random.default_rng(seed)
    return np.column_stack([rng.uniform(-1, 1, (count, 2)), np.zeros(count)]) + rng.normal(0, noise, (count, 3))


def sphere(count, noise=0.0, seed=0, columns=3):
    rng = np.random.default_rng(seed)
    return unit(rng.normal(size=(count, columns))) + rng.normal(0, noise, (count, columns))


def tube(count, noise=0.0, seed=0):
    """Radius 0.5 round the z axis, from -1.5 to 1.5."""
    rng = np.random.default_rng(seed)
    around = 0.5 * unit(rng.normal(size=(count, 2)))
    return np.column_stack([around, rng.uniform(-1.5, 1.5, count)]) + rng.normal(0, noise, (count, 3))


def unit(vectors):
    return vectors / length(vectors)[:, None]


def length(vectors):
    return np.linalg.norm(vectors, axis=-1)


def rms(values):
    return float(np.sqrt(np.mean(np.square(values))))


def reach(output, truth):
    """How far each true point lies from the output."""
    return KDTree(output).query(truth)[0]


def nearest(points):
    return KDTree(points).query(points, [2])[0][:, 0]


def uneven(points):
    return nearest(points).std() / nearest(points).mean()


def parts(points, link):
    tree = KDTree(points)
    return connected_components(tree.sparse_distance_matrix(tree, link), directed=False)[1]
