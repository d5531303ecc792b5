"""Holes that are marked by a row of the input."""

import dask.array as da
import numpy as np
import pytest

from rmlop_dask import datasets, repair


@pytest.mark.parametrize("wrap", [np.asarray, lambda points: da.from_array(points, (700, 3))], ids=["numpy", "dask"])
@pytest.mark.parametrize("row", [2901, 2900], ids=["of the chosen class", "of another"])
def test_a_row_counts_the_rows_of_every_class(wrap, row):
    points = datasets.sphere(3000).points
    reading = {"attributes": {"class": 1 + np.arange(len(points)) % 2}, "classes": 2}
    result = repair(wrap(points), [{"row": row, "radius": 0.2}], 300, max_steps=0, **reading)
    np.testing.assert_array_equal(result.holes[0].center, points[row])
