import numpy as np
import pytest

import rmlop_dask as rmlop


@pytest.fixture(scope="session")
def globe():
    """A repaired sphere in several chunks, with its holes filled."""
    return rmlop.repair(rmlop.datasets.sphere(8000).points, n_points=4000, chunk_size=700)


@pytest.fixture
def sample_of():
    """A result that has the given points, in chunks of near points, as if a run had made it."""

    def make(points, spacing, chunks=1, dimension=2, normals=None):
        points = np.asarray(points, float)
        count, columns = points.shape
        seeds = points[np.random.default_rng(0).choice(count, chunks, replace=False)]
        chunk = np.linalg.norm(points[:, None] - seeds, axis=2).argmin(1)
        order = np.argsort(chunk, kind="stable")
        arrays = {"points": points[order], "dimension": np.broadcast_to(np.int8(dimension), count)[order]}
        arrays |= {} if normals is None else {"attribute_0": normals[order]}
        schema = {"columns": [f"c{i}" for i in range(columns)], "dtype": "float64", "metadata": {}}
        summary = {
            "estimates": {"dimension": 2, "manifold": True, "spacing": spacing},
            "counts": {"output": count},
            "schema": schema | {"kinds": {} if normals is None else {"normal": "direction"}},
        }
        model = {"center": points.mean(0), "basis": np.empty((0, columns)), "unit": np.ones(1)}
        return rmlop.Result(arrays, summary, model | {"chunk_counts": np.bincount(chunk)})

    return make
