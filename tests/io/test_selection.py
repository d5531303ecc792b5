"""Which rows are worked on, and that the others can still be had."""

import pickle

import dask.array as da
import numpy as np
import pytest

from rmlop_dask.io.inputs.sources import open_source


def tables(blocks):
    blocks = pickle.loads(pickle.dumps(blocks))
    return [block.compute(scheduler="sync") if hasattr(block, "dask") else block() for block in blocks]


@pytest.mark.parametrize("wrap", [np.asarray, lambda points: da.from_array(points, (70, 3))], ids=["numpy", "dask"])
def test_whole_blocks_have_every_row_and_mark_those_of_the_blocks(cloud, wrap):
    classes = np.r_[np.full(100, 2), np.arange(200) % 3]
    source = open_source(wrap(cloud), attributes={"class": classes}, classes=2)
    wholes = tables(source.whole_blocks)
    np.testing.assert_array_equal(np.concatenate([whole.points for whole in wholes]), cloud)
    np.testing.assert_array_equal(np.concatenate([whole.attributes["class"] for whole in wholes]), classes)
    assert wholes[0].selected is None
    for whole, part in zip(wholes, tables(source.blocks), strict=True):
        wanted = whole.attributes["class"] == 2
        assert whole.selected is None or np.array_equal(whole.selected, wanted)
        assert part.selected is None
        np.testing.assert_array_equal(part.points, whole.points[wanted])
