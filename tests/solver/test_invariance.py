"""Moving, rotating or rescaling the input leaves the scores as they are."""

import numpy as np
import pytest
from scipy.stats import special_ortho_group

from rmlop_dask import datasets, metrics, repair

OUTPUTS = 15_000


@pytest.fixture(scope="module")
def plain(pierced):
    cloud = pierced(datasets.torus, 4 * OUTPUTS, 0.12)
    return cloud, metrics.score(repair(cloud.points, cloud.holes, OUTPUTS).points, cloud)


@pytest.mark.parametrize(
    ("scale", "turn", "shift"),
    [
        pytest.param(1, False, (30, -20, 10), id="moved"),
        pytest.param(1, True, 0, id="rotated"),
        pytest.param(1e-6, False, 0, id="tiny"),
        pytest.param(1e6, False, 0, id="huge"),
        pytest.param(1, True, (5e5, 5e6, 300), id="map coordinates"),
    ],
)
def test_a_similarity_leaves_the_scores(plain, scale, turn, shift):
    cloud, expected = plain
    rotation = special_ortho_group.rvs(3, random_state=0) if turn else np.eye(3)
    holes = [(scale * center @ rotation + shift, scale * radius) for center, radius in cloud.holes]
    result = repair(scale * cloud.points @ rotation + shift, holes, OUTPUTS)
    assert [hole.status for hole in result.holes] == ["filled"] * 40
    assert metrics.score((result.points - shift) @ rotation.T / scale, cloud) == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize("chunk_size", [None, 2 * OUTPUTS, 3000])
def test_two_patches_far_apart_each_score_as_one_alone(plain, chunk_size):
    cloud, expected = plain
    shift = 1e7 * cloud.shape.spacing(OUTPUTS) * np.array([0.6, 0.64, 0.48])
    holes = [*cloud.holes, *((center + shift, radius) for center, radius in cloud.holes)]
    points = repair(np.vstack([cloud.points, cloud.points + shift]), holes, 2 * OUTPUTS, chunk_size=chunk_size).points
    far = points[:, 0] > shift[0] / 2
    assert far.mean() == pytest.approx(0.5, abs=0.01)
    for patch in (points[~far], points[far] - shift):
        assert metrics.score(patch, cloud) == pytest.approx(expected, rel=0.1)
