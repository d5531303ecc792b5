"""The stage that learns the manifold from P: each chunk's surface, and the rows that are on none."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from rmlop_dask.engine.tasks.runner import Runner
from rmlop_dask.io.scratch.records import RecordKind, map_arrays
from rmlop_dask.io.scratch.scratch import Scratch
from rmlop_dask.method.geometry.neighbors import Search
from rmlop_dask.method.geometry.partition import halo_size
from rmlop_dask.method.geometry.tree import Tree, assemble
from rmlop_dask.method.placing.lift import settle_rows
from rmlop_dask.method.surface.borders import trim_borders
from rmlop_dask.method.surface.changes import Changes, count_changes
from rmlop_dask.method.surface.groups import denoise_groups
from rmlop_dask.method.surface.scales import Scales
from rmlop_dask.method.surface.surface import Surface, only
from rmlop_dask.method.surface.surface_fit import FittedSurface, denoise_rows

from .halos import candidates, rows_with_halo
from .shuffle import CELLS, ROWS, Chunk
from .survey import GROUP, Attributes, Design


class StoredSurface(NamedTuple):
    """A chunk's surface in the sketch, with its halo: the arrays of its tree, then those of `Surface`."""

    axes: np.ndarray
    nodes: np.ndarray
    low: np.ndarray
    high: np.ndarray
    frames: np.ndarray
    spacing: np.ndarray
    variance: np.ndarray
    dimension: np.ndarray
    noise: np.ndarray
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
    variance: np.ndarray  # the expected squared distance from the true manifold, in the sketch


class Scatter(NamedTuple):
    """A chunk's rows on no manifold, with its halo's: the arrays of their tree, and what an output point needs."""

    axes: np.ndarray
    nodes: np.ndarray
    low: np.ndarray
    high: np.ndarray
    variance: np.ndarray
    own: np.ndarray
    carried: Carried


SURFACE = RecordKind("surface", StoredSurface)
CARRIED = RecordKind("carried", Carried)
FITTED = RecordKind("fitted", FittedRows)
SCATTER = RecordKind("scatter", Scatter)


class Fitting(NamedTuple):
    """How surfaces are fitted. A run `per_row` writes `FITTED`, and any other the rest."""

    scales: Scales
    n_points: int
    search: Search
    per_row: bool


class _Fit(NamedTuple):
    fitting: Fitting
    sketch: int
    kept: int  # the encoded columns that reach the output,
    dropped: float  # and how far a row typically moves by losing the others
    cells: int  # of a halo, round each own cell


class SurfaceStats(NamedTuple):
    """What the coordinator knows of a chunk's surface."""

    counts: np.ndarray  # of its own rows that are not outliers, by dimension
    outliers: int
    halo: int
    placed: int  # its own rows that points may be placed on: without those that noise threw over a border
    volumes: np.ndarray  # by dimension; for 0, the sum of the logs of the spacings
    changes: Changes

    @property
    def rows(self) -> int:
        """Its own rows that are not outliers."""
        return int(self.counts.sum())


def fit_surfaces(
    runner: Runner, scratch: Scratch, chunks: Sequence[Chunk], design: Design, fitting: Fitting
) -> list[SurfaceStats]:
    """Fit each chunk's surface, with its halo."""
    scales, sketch = fitting.scales, design.sketch
    boxes, total = np.array([chunk.box for chunk in chunks]), sum(chunk.rows for chunk in chunks)
    total //= scales.stride
    cells = halo_size(scales.dimension, total / fitting.n_points) * scales.stride
    kept = (sketch.width or len(sketch.center)) - sketch.spare
    task = partial(_fit, scratch, _Fit(fitting, sketch.size, kept, design.dropped, cells))
    surfaces = runner.map("surface", task, [(chunk, candidates(boxes, chunk)) for chunk in range(len(chunks))])
    ROWS.drop(scratch)
    CELLS.drop(scratch)
    return surfaces


def load_surface(scratch: Scratch, chunk: int, rest: np.ndarray | None = None) -> Surface:
    """A chunk's surface in the sketch or, given the `rest` that it carries, whole."""
    stored = SURFACE.get(scratch, chunk)
    tree = assemble(stored.axes, stored.nodes, stored.low, stored.high, rest)
    return Surface(tree, stored.frames, stored.spacing, stored.variance, stored.dimension, stored.noise)


def load_scatter(scratch: Scratch, chunk: int) -> Tree:
    """A chunk's rows on no manifold, in the sketch."""
    stored = SCATTER.get(scratch, chunk)
    return assemble(stored.axes, stored.nodes, stored.low, stored.high, None)


def _fit(scratch: Scratch, how: _Fit, chunk: int, others: list[tuple[int, float]]) -> SurfaceStats:
    scales = how.fitting.scales
    record, own = rows_with_halo(scratch, chunk, others, how.cells, how.fitting.search, scales.stride)
    halo, attributes, rows = len(record.rows) - own, dict(record.attributes), [record.rows]
    del record
    if (groups := attributes.pop(GROUP, None)) is not None and groups.min() < groups.max():
        fitted = denoise_groups(rows.pop(), groups, how.sketch, scales)
    else:
        fitted = denoise_rows(rows.pop(), how.sketch, scales)  # popped, so that it is freed early
    changes = _account(scratch, how, chunk, fitted, own)
    surface, source, lost = fitted
    del fitted
    outliers = int(np.count_nonzero(source[lost] < own))
    kept = np.ones(len(source), bool)
    kept[lost] = False
    counts = np.bincount(surface.dimension[kept & (source < own)], minlength=scales.dimension + 1)
    volumes = np.zeros(len(counts))
    if how.fitting.per_row:
        return SurfaceStats(counts, outliers, halo, 0, volumes, changes)

    def carried(tree: Tree, rows: np.ndarray) -> Carried:
        return Carried(tree.rest, {name: values.take(rows, axis=0) for name, values in attributes.items()})

    places = np.flatnonzero(kept & (surface.dimension == 0))
    scatter, rows_of = only(surface, places), source[places]
    tree, is_own = scatter.tree, rows_of < own
    stored = Scatter(tree.axes, tree.nodes, tree.low, tree.high, scatter.variance, is_own, carried(tree, rows_of))
    SCATTER.put(scratch, stored, chunk)
    volumes[0] = np.log(scatter.spacing[is_own], dtype=float).sum()

    places = np.flatnonzero(kept & (surface.dimension > 0))
    surface, source = trim_borders(only(surface, places), source[places])
    tree, is_own = surface.tree, source < own
    SURFACE.put(scratch, StoredSurface(tree.axes, tree.nodes, tree.low, tree.high, *surface[1:], is_own), chunk)
    CARRIED.put(scratch, carried(tree, source), chunk)
    for dimension in np.flatnonzero(counts[1:]) + 1:
        volumes[dimension] = np.sum(
            surface.spacing[is_own & (surface.dimension == dimension)].astype(float) ** dimension
        )
    return SurfaceStats(counts, outliers, halo, int(counts[0] + is_own.sum()), volumes, changes)


def _account(scratch: Scratch, how: _Fit, chunk: int, fitted: FittedSurface, own: int) -> Changes:
    """Count what became of the chunk's own rows and, for a run `per_row`, keep that."""
    before, stride = ROWS.get(scratch, chunk).rows, how.fitting.scales.stride
    (surface, source, lost), count = fitted, len(before)
    places = np.flatnonzero(source < own)
    rows, sketch = source[places].astype(np.intp) * stride, how.sketch
    after = FittedRows(
        before.copy(), np.zeros(count, bool), np.zeros(count, bool), np.zeros(count, np.int8), np.zeros(count)
    )
    after.rows[rows, :sketch] = surface.tree.axes.take(places, axis=1).T
    after.rows[rows, sketch:] = surface.tree.rest.take(places, axis=1).T
    after.dimension[rows], after.variance[rows] = surface.dimension[places], surface.variance[places]
    after.outlier[source[lost][source[lost] < own].astype(np.intp) * stride] = True
    skipped = np.flatnonzero(np.arange(count) % stride if stride > 1 else ())
    if len(skipped) and how.fitting.per_row:
        after.rows[skipped], after.dimension[skipped], after.variance[skipped] = settle_rows(surface, before[skipped])
    after.dimension[after.outlier], after.moved[:] = 0, (after.dimension > 0) & ~after.outlier
    if how.fitting.per_row:
        FITTED.put(scratch, after, chunk)
    elif stride > 1:
        after, before = map_arrays(lambda values: values[::stride], after), before[::stride]
    shifts = after.rows[:, : how.kept] - before[:, : how.kept]
    distance = np.sqrt(np.einsum("ij,ij->i", shifts, shifts) + how.dropped**2) * after.moved
    return count_changes(after.dimension, after.outlier, distance)
