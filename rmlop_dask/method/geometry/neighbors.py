"""Nearest neighbours between two sets of rows, found exactly or with pynndescent."""

import threading
from typing import Literal

import numpy as np

from .tree import build, query, search_buffer

Search = Literal["exact", "approximate"]

# pynndescent starts numba's thread pool, whose default layer aborts when two threads enter it at once.
_ONE_AT_A_TIME = threading.Lock()
_GRAPH_DEGREE = 24  # the least links of a row in NN-descent's graph: more miss fewer neighbours, and take longer


def neighbors(
    points: np.ndarray, queries: np.ndarray, count: int, limit: float = np.inf, how: Search = "exact"
) -> tuple[np.ndarray, np.ndarray]:
    """For each query, its `count` nearest `points` within `limit`: rows and distances, unsorted.

    Where there are fewer, the rest of a row is -1 and infinity. NN-descent builds the graph of one set, so
    it serves queries that are the first rows of `points`. Other queries, and small sets, are searched exactly.
    """
    large = len(queries) and len(points) > 2 * max(count, _GRAPH_DEGREE)
    if how == "approximate" and large and np.array_equal(points[: len(queries)], queries):
        index, distances = _descend(points, queries, count)
        missing = (distances > limit) | (index < 0)
        rank = np.argsort(missing, axis=1, kind="stable")
        index, distances = np.where(missing, -1, index), np.where(missing, np.inf, distances)
        return np.take_along_axis(index, rank, 1).astype(np.int32), np.take_along_axis(distances, rank, 1)
    tree, order = build(points)
    index, distances = query(tree, np.ascontiguousarray(queries, np.float64), count, float(limit), search_buffer(count))
    return np.append(order.astype(np.int32), np.int32(-1))[index], distances


def closest(points: np.ndarray, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The nearest row of `points` to each query, and its distance."""
    index, distances = neighbors(points, queries, 1)
    return index[:, 0], distances[:, 0]


def _descend(points: np.ndarray, queries: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """NN-descent in float32, about the queries' own centre and at their own scale."""
    with _ONE_AT_A_TIME:
        from pynndescent import NNDescent  # seconds to import and minutes to compile: only on request

        center = queries.mean(0)
        unit = np.abs(points - center).max() or 1.0
        data = ((points - center) / unit).astype(np.float32)
        graph = NNDescent(data, n_neighbors=max(count, _GRAPH_DEGREE), random_state=0, n_jobs=1)
        index = graph.neighbor_graph[0][: len(queries), :count]
    return index, np.stack([np.linalg.norm(points[column] - queries, axis=1) for column in index.T], 1)
