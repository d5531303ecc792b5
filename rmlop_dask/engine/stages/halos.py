"""What a chunk reads of its neighbours: a halo of P, by landmarks, and a halo of Q, by distance."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from rmlop_dask.io.scratch.records import Typed, join, map_arrays, take
from rmlop_dask.io.scratch.scratch import Scratch
from rmlop_dask.method.geometry.neighbors import Search, neighbors
from rmlop_dask.method.geometry.partition import Cells, box_distances, cells_near, scouts, with_outposts

from .shuffle import CELLS, ROWS, Rows

_CANDIDATES = 48  # the nearest chunks that a halo may draw on: more serve higher dimensions, and lengthen each task


class Homes(NamedTuple):
    """Where each of some points is kept."""

    chunk: np.ndarray
    row: np.ndarray


def candidates(boxes: np.ndarray, chunk: int) -> list[tuple[int, float]]:
    """The chunks that a halo of P may draw on, with the distance to each one's box."""
    distances = box_distances(boxes, boxes[chunk])
    count = max(_CANDIDATES, int(np.count_nonzero(distances == 0)))
    nearest = np.sort(np.argpartition(distances, min(count, len(boxes)) - 1)[:count])
    return [(int(other), float(distances[other])) for other in nearest if other != chunk]


def halo_cells(
    scratch: Scratch, own: Cells, others: Sequence[tuple[int, float]], count: int, search: Search
) -> dict[int, np.ndarray]:
    """For each of the `others` that has any, the rows in the cells near the `own` ones."""
    if not others:
        return {}
    reach = max(neighbors(own.landmarks, scouts(own, count), count)[1].max(), 2 * own.radii.max())
    cells = {other: CELLS.get(scratch, other) for other, distance in others if distance <= reach}
    if not cells:
        return {}
    return _rows_in(cells, cells_near(own, join(list(cells.values())), count, search))


def rows_round(scratch: Scratch, centers: np.ndarray, chunks: Sequence[int], count: int) -> dict[int, np.ndarray]:
    """For each of the `chunks` that has any, the rows in the `count` cells nearest to one of the `centers`."""
    cells = {chunk: CELLS.get(scratch, chunk) for chunk in chunks}
    landmarks = np.concatenate([record.landmarks for record in cells.values()])
    near = np.zeros(len(landmarks), bool)
    near[neighbors(landmarks, centers, min(count, len(near)))[0]] = True
    return _rows_in(cells, near)


def _rows_in(cells: dict[int, Cells], near: np.ndarray) -> dict[int, np.ndarray]:
    masks = np.split(near, np.cumsum([len(record.sizes) for record in cells.values()])[:-1])
    return {
        other: np.flatnonzero(np.repeat(mask, record.sizes))
        for (other, record), mask in zip(cells.items(), masks, strict=True)
        if mask.any()
    }


def rows_with_halo(
    scratch: Scratch, chunk: int, others: Sequence[tuple[int, float]], count: int, search: Search, stride: int = 1
) -> tuple[Rows, int]:
    """One in `stride` of the chunk's rows of P, followed by its halo, and how many are its own."""
    own, cells = ROWS.get(scratch, chunk), CELLS.get(scratch, chunk)
    if others:
        cells = with_outposts(cells, own.rows[:, : cells.landmarks.shape[1]])
    own = map_arrays(lambda values: np.ascontiguousarray(values[::stride]), own)
    halo = halo_cells(scratch, cells, others, count, search)
    parts = [take(ROWS.get(scratch, other), rows[rows % stride == 0]) for other, rows in halo.items()]
    return join([own, *parts]), len(own.rows)


def within(boxes: np.ndarray, box: np.ndarray, reach: float) -> list[int]:
    """The chunks whose boxes come within `reach` of a box or, given as one row, a point."""
    return np.flatnonzero(box_distances(boxes, box) <= reach).tolist()


def adjacent(boxes: np.ndarray, reach: float) -> list[list[int]]:
    """For each chunk, the others within `reach`."""
    return [[other for other in within(boxes, box, reach) if other != chunk] for chunk, box in enumerate(boxes)]


def near_box(points: np.ndarray, box: np.ndarray, reach: float) -> np.ndarray:
    """The rows within `reach` of a box, or of a point given as one row."""
    return np.flatnonzero(box_distances(points[:, None], box) <= reach)


def in_balls(points: np.ndarray, balls: Sequence[tuple[np.ndarray, float]]) -> np.ndarray:
    """The rows in any of some balls."""
    return np.unique(np.concatenate([near_box(points, center[None], radius) for center, radius in balls]))


def collect(
    load: Callable[[int], Typed], chunks: Sequence[int], balls: Sequence[tuple[np.ndarray, float]]
) -> tuple[Typed, Homes]:
    """The rows of some chunks' records whose `points` lie in any of the balls, and where they came from."""
    parts, homes = [], []
    for chunk in chunks:
        record: Any = load(chunk)
        rows = in_balls(record.points, balls)
        parts.append(take(record, rows))
        homes.append(Homes(np.full(len(rows), chunk), rows))
    return join(parts), join(homes)
