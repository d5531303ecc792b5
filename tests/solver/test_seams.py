"""Chunks leave no trace in the result."""

import numpy as np
import pytest
from scipy.spatial import KDTree

from rmlop_dask import datasets, metrics, repair

OUTPUTS = 15_000


@pytest.fixture(scope="module", params=[(datasets.torus, 0.12), (datasets.sheet, 0.06)], ids=["closed", "open"])
def runs(request, pierced):
    cloud = pierced(request.param[0], 4 * OUTPUTS, request.param[1])
    return cloud, *(repair(cloud.points, cloud.holes, OUTPUTS, chunk_size=OUTPUTS // chunks) for chunks in (1, 50))


def test_error_and_evenness_beside_chunk_borders_are_as_elsewhere(runs):
    cloud, _, result = runs
    chunk = np.repeat(np.arange(50), result.model["chunk_counts"])
    distances, index = KDTree(result.points).query(result.points, 7)
    beside = (chunk[index] != chunk[:, None]).any(1)
    # Fills and an outer border have errors of their own, and chunk borders meet less than their share of the latter.
    backed = (result.hole < 0) & (bool(cloud.shape.periodic) | (np.abs(result.points[:, :2]).max(1) < 0.9))
    errors, nearest = cloud.shape.distance(result.points), distances[:, 1]

    def figures(rows):
        return np.sqrt(np.mean(errors[rows] ** 2)), nearest[rows].std() / nearest[rows].mean(), nearest[rows].mean()

    assert 0.15 < beside.mean() < 0.5
    assert figures(beside & backed) == pytest.approx(figures(~beside & backed), rel=0.1)


def test_one_chunk_scores_as_fifty_do(runs):
    cloud, one, fifty = runs
    assert (one.estimates["chunks"], fifty.estimates["chunks"]) == (1, 50)
    assert metrics.score(fifty, cloud) == pytest.approx(metrics.score(one, cloud), rel=0.1)
