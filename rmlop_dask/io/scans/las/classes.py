"""What LAS classes and flags mean to a run, and which of them it sets."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from rmlop_dask.io.common import names
from rmlop_dask.io.common.table import Schema, Table

LOW_NOISE, HIGH_NOISE = 7, 18
NOISE = [LOW_NOISE, HIGH_NOISE]
SUFFIXES = (".las", ".laz")
ABOVE = "outlier.above"
"""The column that tells the writer which outliers lie above the surface. It is not written."""

FIRST_WIDE_FORMAT = 6  # the first point format that has class 18, and more than 32 classes

# Classes that are parts of one thing. The heights that part the vegetation would cut a crown into sheets.
_UNCLASSIFIED, _GROUND, _VEGETATION = (0, 1), (2, 8, 11), (3, 4, 5)  # ground, its key points, and roads


def groups_of(classes: np.ndarray) -> np.ndarray:
    """For each row, a number that it shares with the rows that it may be fitted with: 0 if unknown, and 1 if plants."""
    groups = np.arange(256, dtype=np.uint8)
    for group, together in enumerate([_UNCLASSIFIED, _VEGETATION, _GROUND]):
        groups[list(together)] = group
    return groups.take(classes.astype(np.uint8, copy=False))


def flag_columns(table: Table, schema: Schema) -> list[str]:
    """Which of `hole` and `outlier` are the result's own. They set the synthetic flag, and a class of noise."""
    added = {name: values.dtype.kind for name, values in table.attributes.items() if name not in schema.kinds}
    return [name for name, kind in (("hole", "i"), ("outlier", "b")) if added.get(name) == kind]


def with_noise(classes: np.ndarray, block: Mapping[str, np.ndarray], point_format: int) -> np.ndarray:
    """The classes of some rows, with each outlier's set to noise, unless it is that already."""
    high = block.get(ABOVE, False) if point_format >= FIRST_WIDE_FORMAT else False
    return np.where(block["outlier"] & ~np.isin(classes, NOISE), np.where(high, HIGH_NOISE, LOW_NOISE), classes)


def count_marks(table: Table, schema: Schema) -> Counter[str]:
    """How many rows get a class or a flag by being written as LAS, under the names of the summary's counts."""
    flags, columns, counts = flag_columns(table, schema), table.attributes, Counter[str]()
    if "hole" in flags:
        counts["flagged_synthetic"] = int(np.count_nonzero(columns["hole"] >= 0))
    if "outlier" in flags:
        strays = np.flatnonzero(columns["outlier"])
        classes = names.find(columns, ["classification"]) or names.find(columns, ["class"])
        counts["classed_as_noise"] = (
            int(np.isin(columns[classes[0]][strays], NOISE, invert=True).sum()) if classes else len(strays)
        )
    return counts
