"""Where pynndescent overtakes the k-d tree, on the search that renews a chunk's neighbours."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from rmlop_dask.engine.coordinator import choose_search
from rmlop_dask.method.geometry.neighbors import neighbors
from scripts.benchmarks.timing import Bench
from scripts.tables import Row

_QUERIES = 1500


def search(bench: Bench) -> Iterator[Row]:
    """Seconds on one core for 12 d neighbours of each point in a cube of d dimensions."""
    for rows in dict.fromkeys(bench.rows(full) for full in (20_000, 100_000)):
        for dimension in (2, 6, 8, 10, 12, 16):
            rng, count = np.random.default_rng(0), 12 * dimension
            axes = np.linalg.qr(rng.normal(size=(dimension + 2, dimension)))[0]
            points = rng.random((rows, dimension)) @ axes.T
            # A chunk's points come in spatial order, and look no further than their usual neighbourhood.
            points = points[np.lexsort((4 * points[:, :8]).astype(int).T)]
            asked = slice(rows // 3, rows // 3 + _QUERIES)
            limit = float(np.median(neighbors(points, points[:: rows // 100], count)[1].max(1)))
            building = bench.best(partial(neighbors, points, points[:1], count, limit))[0]
            some, (truth, _) = bench.best(partial(neighbors, points, points[asked], count, limit))
            descent, (found, _) = bench.best(partial(neighbors, points, points, count, limit, "approximate"))
            hits = (truth[:, :, None] == found[asked, None]).any(2)[truth >= 0]
            yield {
                "Points": rows,
                "d": dimension,
                f"Tree, from {_QUERIES:,} queries": building + (some - building) * rows / _QUERIES,
                "pynndescent": descent,
                "Recall": f"{hits.mean():.1%}",
                "Default": choose_search("auto", dimension, rows),
            }
