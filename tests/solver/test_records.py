"""Typed scratch records, the routing of their rows, and the counts of what a fit changed."""

from typing import NamedTuple

import numpy as np
import pytest

from rmlop_dask.engine.tasks.routing import Router
from rmlop_dask.engine.tasks.runner import Runner
from rmlop_dask.io.scratch.records import RecordKind, join, take
from rmlop_dask.io.scratch.scratch import ZarrScratch
from rmlop_dask.method.surface.changes import count_changes, describe_changes


class Inner(NamedTuple):
    values: np.ndarray


class Outer(NamedTuple):
    target: np.ndarray
    inner: Inner
    by_number: dict[int, np.ndarray]
    absent: np.ndarray | None


KIND = RecordKind("outer", Outer)


def outer(target, values):
    return Outer(target, Inner(values), {7: -values, 2: 2 * values}, None)


def test_a_nested_record_comes_back_from_disk_with_its_types_and_order(tmp_path):
    KIND.put(ZarrScratch(tmp_path), outer(np.arange(4), np.arange(4.0)), "a", 3)
    back = KIND.get(ZarrScratch(tmp_path), "a", 3)
    np.testing.assert_equal(take(join([back, back]), [1, 7]), outer(np.array([1, 3]), np.array([1.0, 3.0])))
    assert (type(back.inner), list(back.by_number)) == (Inner, [7, 2])


@pytest.mark.parametrize("targets", [1, 24, 60])
def test_routed_rows_reach_their_target_in_order(tmp_path, targets):
    scratch, router, rng = ZarrScratch(tmp_path), Router(KIND, targets), np.random.default_rng(targets)
    record = outer(rng.integers(targets, size=150), np.arange(150.0))
    parts = np.split(np.arange(150), [0, 100])
    sent = [router.send(scratch, number, take(record, rows)) for number, rows in enumerate(parts)]
    delivered = router.deliver(Runner(), scratch, "route", sent)
    assert list(delivered) == np.unique(record.target).tolist()
    for target, pieces in delivered.items():
        np.testing.assert_array_equal(
            router.receive(scratch, pieces).inner.values, np.where(record.target == target)[0]
        )


@pytest.mark.parametrize("still", [0.0, 0.3, 0.7])
def test_the_changes_of_chunks_add_up_to_the_shares_and_percentiles_of_all_rows(still):
    rng = np.random.default_rng(0)
    dimension, outlier = rng.integers(6, size=9000), rng.random(9000) < 0.1
    distance = rng.lognormal(-7, 1, 9000) * (rng.random(9000) >= still)
    parts = [count_changes(dimension[rows], outlier[rows], distance[rows]) for rows in np.split(np.arange(9000), 3)]
    changes = describe_changes(parts, 50.0)
    assert [changes["moved_median"], changes["moved_p99"]] == pytest.approx(
        np.percentile(50 * distance, [50, 99]), 0.05
    )
    kinds = {"no_manifold": dimension == 0, "curve": dimension == 1, "surface": dimension == 2, "higher": dimension > 2}
    assert {name: changes[name] for name in kinds} == {name: np.mean(rows & ~outlier) for name, rows in kinds.items()}
    assert changes["outliers"] == outlier.mean()
