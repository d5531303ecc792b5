"""The stages that learn the manifold from P: its scales, then each chunk's surface."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from rmlop_dask.engine.tasks.runner import Runner
from rmlop_dask.errors import InputError
from rmlop_dask.io.scratch.records import RecordKind
from rmlop_dask.io.scratch.scratch import Scratch
from rmlop_dask.method.geometry.neighbors import Search, neighbors
from rmlop_dask.method.geometry.partition import cell_count, halo_size
from rmlop_dask.method.geometry.sketch import Sketch
from rmlop_dask.method.geometry.tree import assemble
from rmlop_dask.method.placing.sampling import evenly
from rmlop_dask.method.surface.changes import Changes, count_changes
from rmlop_dask.method.surface.scales import (
    PROBE_NEIGHBORS,
    PROBES,
    Scales,
    estimate_scales,
    fewest_neighbors,
    is_drowned,
    tails_off,
)
from rmlop_dask.method.surface.surface import Surface
from rmlop_dask.method.surface.surface_fit import denoise_rows
from rmlop_dask.params import Settings

from .halos import candidates, rows_round, rows_with_halo
from .shuffle import CELLS, ROWS, Chunk
from .survey import Attributes, Design

_PROBED_CHUNKS = 16  # more chunks make the scales more typical of the cloud, and each is a task
_STRIDES = (4, 16, 64)  # tried in turn: a larger one sees through more noise, and uses fewer rows
_FEWEST_PROBED = 32  # a tiny cloud's neighbourhoods hold half its rows, but no fewer than so many
_SELF_SUFFICIENT = 4  # a chunk of so many neighbourhoods is probed alone: fewer saves reading, and cuts more of them
_TAIL_STRIDE = 4  # one probe in so many is enough to tell noise from a solid plate


class StoredSurface(NamedTuple):
    """A chunk's surface in the sketch, with its halo: the arrays of its tree, then those of `Surface`."""

    axes: np.ndarray
    nodes: np.ndarray
    low: np.ndarray
    high: np.ndarray
    frames: np.ndarray
    spacing: np.ndarray
    variance: np.ndarray
    own: np.ndarray  # whether a point is the chunk's, and not its halo's


class Carried(NamedTuple):
    """What only the lift needs of each point of a surface."""

    rest: np.ndarray  # the columns beyond the sketch, in the form of `Tree.rest`
    attributes: Attributes


class FittedRows(NamedTuple):
    """What became of each of a chunk's own rows, in the order of `ROWS`."""

    rows: np.ndarray  # encoded; only those that `moved` are read
    moved: np.ndarray
    outlier: np.ndarray
    dimension: np.ndarray  # int8; 0 for no manifold
    variance: np.ndarray  # the expected squared distance from the true manifold, in the sketch; NaN if unknown


class _Probes(NamedTuple):
    around: np.ndarray  # (probes, neighbours, sketch): offsets, nearest first


SURFACE = RecordKind("surface", StoredSurface)
CARRIED = RecordKind("carried", Carried)
FITTED = RecordKind("fitted", FittedRows)
_PROBES = RecordKind("probes", _Probes)


class Fitting(NamedTuple):
    """How surfaces are fitted. A run `per_row` writes `FITTED`, and any other `SURFACE` and `CARRIED`."""

    scales: Scales
    n_points: int
    search: Search
    per_row: bool


class _Probing(NamedTuple):
    sketch: int
    neighbors: int  # of each probe
    probes: int  # in each chunk
    stride: int


class _Fit(NamedTuple):
    fitting: Fitting
    sketch: int
    kept: int  # the encoded columns that reach the output,
    dropped: float  # and how far a row typically moves by losing the others
    total: int  # the rows of the whole cloud, at its stride
    cells: int  # of a halo, round each own cell


class SurfaceStats(NamedTuple):
    """What the coordinator knows of a chunk's surface."""

    rows: int  # its own rows that are not outliers
    outliers: int
    halo: int
    volume: float
    changes: Changes


def find_scales(
    runner: Runner, scratch: Scratch, chunks: Sequence[Chunk], sketch: Sketch, settings: Settings
) -> Scales:
    """Estimate the scales from the neighbourhoods of a few rows, spread over a few chunks.

    Noise of many spacings hides the manifold from any patch of bounded size. Then only one row in a few is used.
    """
    boxes, total = np.array([chunk.box for chunk in chunks]), sum(chunk.rows for chunk in chunks)
    count = min(PROBE_NEIGHBORS, max(total // 2, min(total, _FEWEST_PROBED)))
    probed = evenly(len(chunks), min(len(chunks), _PROBED_CHUNKS)).tolist()
    items = [(chunk, candidates(boxes, chunk)) for chunk in probed]
    lengths = [value and value / sketch.unit for value in (settings.noise, settings.attraction_radius)]

    def estimate(stride: int) -> Scales:
        runner.map(
            "scales", partial(_probe, scratch, _Probing(sketch.size, count, PROBES // len(probed), stride)), items
        )
        return runner.call("scales", _estimate, scratch, probed, stride, settings.dimension, *lengths)

    scales = estimate(1)
    for stride in _STRIDES:
        if is_drowned(scales, sketch.size) and total >= 2 * PROBE_NEIGHBORS * stride:
            coarse = estimate(stride)
            if coarse.manifold and coarse.dimension <= min(scales.dimension, sketch.size - 1):
                scales = coarse
    _PROBES.drop(scratch)
    if total < (needed := fewest_neighbors(scales.dimension)):
        raise InputError(f"too few points: {needed} are needed in {scales.dimension} dimensions, and there are {total}")
    return scales


def fit_surfaces(
    runner: Runner, scratch: Scratch, chunks: Sequence[Chunk], design: Design, fitting: Fitting
) -> list[SurfaceStats]:
    """Fit each chunk's surface, with its halo."""
    scales, sketch = fitting.scales, design.sketch
    boxes, total = np.array([chunk.box for chunk in chunks]), sum(chunk.rows for chunk in chunks)
    total //= scales.stride
    cells = halo_size(scales.dimension, total / fitting.n_points) * scales.stride
    kept = (sketch.width or len(sketch.center)) - sketch.spare
    task = partial(_fit, scratch, _Fit(fitting, sketch.size, kept, design.dropped, total, cells))
    surfaces = runner.map("surface", task, [(chunk, candidates(boxes, chunk)) for chunk in range(len(chunks))])
    ROWS.drop(scratch)
    CELLS.drop(scratch)
    if not sum(surface.rows for surface in surfaces):
        raise InputError("the points show no shape: every row is an outlier, or all lie within the noise of one place")
    return surfaces


def load_surface(scratch: Scratch, chunk: int, rest: np.ndarray | None = None) -> Surface:
    """A chunk's surface in the sketch or, given the `rest` that it carries, whole."""
    stored = SURFACE.get(scratch, chunk)
    tree = assemble(stored.axes, stored.nodes, stored.low, stored.high, rest)
    return Surface(tree, stored.frames, stored.spacing, stored.variance)


def _probe(scratch: Scratch, how: _Probing, chunk: int, others: list[tuple[int, float]]) -> None:
    sketch, count, probes, stride = how
    own = ROWS.get(scratch, chunk).rows[:, :sketch]
    centers = own[evenly(len(own), min(probes, len(own)))]
    chunks = [chunk, *(other for other, _ in others if len(own) < _SELF_SUFFICIENT * count * stride)]
    near = rows_round(scratch, centers, chunks, cell_count(2 * count * stride))
    rows = np.concatenate([ROWS.get(scratch, c).rows[some[::stride], :sketch] for c, some in near.items()])
    index, distances = neighbors(rows, centers, min(count, len(rows)))
    index = np.take_along_axis(index, np.argsort(distances, axis=1), 1)
    _PROBES.put(scratch, _Probes(rows.take(index, axis=0) - centers[:, None]), stride, chunk)


def _estimate(
    scratch: Scratch, probed: list[int], stride: int, dimension: int | None, *lengths: float | None
) -> Scales:
    """The scales at a stride. A sheet that only thinned rows show must be blurred by noise, and not a solid plate."""
    parts = [_PROBES.get(scratch, stride, chunk).around for chunk in probed]
    count = sorted(part.shape[1] for part in parts)[len(parts) // 2]
    around = np.concatenate([part[:, :count] for part in parts if part.shape[1] >= count])
    del parts
    scales = estimate_scales(around, dimension, *lengths)
    return scales._replace(
        stride=stride, manifold=scales.manifold and (stride == 1 or tails_off(around[::_TAIL_STRIDE]))
    )


def _fit(scratch: Scratch, how: _Fit, chunk: int, others: list[tuple[int, float]]) -> SurfaceStats:
    scales = how.fitting.scales
    record, own = rows_with_halo(scratch, chunk, others, how.cells, how.fitting.search, scales.stride)
    halo, attributes, rows = len(record.rows) - own, record.attributes, [record.rows]
    del record
    surface, source = denoise_rows(rows.pop(), how.sketch, scales, how.total)  # popped, so that it is freed early
    is_own, tree = source < own, surface.tree
    before = ROWS.get(scratch, chunk).rows
    fitted = _fitted_rows(before, surface, source, own, scales)
    shifts = fitted.rows[:, : how.kept] - before[:, : how.kept]
    distance = np.sqrt(np.einsum("ij,ij->i", shifts, shifts) + how.dropped**2) * fitted.moved
    if how.fitting.per_row:
        FITTED.put(scratch, fitted, chunk)
    else:
        stored = StoredSurface(tree.axes, tree.nodes, tree.low, tree.high, *surface[1:], is_own)
        SURFACE.put(scratch, stored, chunk)
        CARRIED.put(scratch, Carried(tree.rest, {n: a.take(source, axis=0) for n, a in attributes.items()}), chunk)
    volume = float(np.sum(surface.spacing[is_own].astype(float) ** scales.dimension))
    changes = count_changes(fitted.dimension, fitted.outlier, distance)
    return SurfaceStats(int(is_own.sum()), own - int(is_own.sum()), halo, volume, changes)


def _fitted_rows(before: np.ndarray, surface: Surface, source: np.ndarray, own: int, scales: Scales) -> FittedRows:
    """A row on the surface has moved, one that was fitted and is not there is an outlier, and a skipped one stays."""
    places = np.flatnonzero(source < own)
    rows, count, sketch = source[places].astype(np.intp) * scales.stride, len(before), len(surface.tree.axes)
    fitted = FittedRows(
        before.copy(), np.zeros(count, bool), np.zeros(count, bool), np.zeros(count, np.int8), np.full(count, np.nan)
    )
    fitted.outlier[:: scales.stride], fitted.outlier[rows] = True, False
    if scales.manifold:
        fitted.rows[rows, :sketch] = surface.tree.axes.take(places, axis=1).T
        fitted.rows[rows, sketch:] = surface.tree.rest.take(places, axis=1).T
        fitted.moved[rows], fitted.variance[rows] = True, surface.variance[places]
        fitted.dimension[~fitted.outlier] = scales.dimension
    return fitted
