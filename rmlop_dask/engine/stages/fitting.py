"""The stages that learn the manifold from P: its scales, then each chunk's surface."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from rmlop_dask.engine.tasks.runner import Runner
from rmlop_dask.errors import InputError
from rmlop_dask.io.scratch.scratch import Scratch
from rmlop_dask.method.geometry.neighbors import Search, neighbors
from rmlop_dask.method.geometry.partition import cell_count, halo_size
from rmlop_dask.method.geometry.sketch import Sketch
from rmlop_dask.method.geometry.tree import assemble
from rmlop_dask.method.placing.sampling import evenly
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
from .shuffle import Chunk, take
from .survey import attributes_of

_PROBED_CHUNKS = 16
_STRIDES = (4, 16, 64)


class SurfaceStats(NamedTuple):
    """What the coordinator knows of a chunk's surface."""

    rows: int  # its own rows that are not outliers
    outliers: int
    halo: int
    volume: float


def find_scales(
    runner: Runner, scratch: Scratch, chunks: Sequence[Chunk], sketch: Sketch, settings: Settings
) -> Scales:
    """Estimate the scales from the neighbourhoods of a few rows, spread over a few chunks.

    Noise of many spacings hides the manifold from any patch of bounded size. Then only one row in a few is used.
    """
    boxes, total = np.array([chunk.box for chunk in chunks]), sum(chunk.rows for chunk in chunks)
    count = min(PROBE_NEIGHBORS, max(total // 2, min(total, 32)))
    probed = evenly(len(chunks), min(len(chunks), _PROBED_CHUNKS)).tolist()
    items = [(chunk, candidates(boxes, chunk)) for chunk in probed]
    lengths = [value and value / sketch.unit for value in (settings.noise, settings.attraction_radius)]

    def estimate(stride: int) -> Scales:
        folder = f"probes/{stride}"
        runner.map("scales", partial(_probe, scratch, folder, sketch.size, count, PROBES // len(probed), stride), items)
        return runner.call("scales", _estimate, scratch, folder, probed, stride, settings.dimension, *lengths)

    scales = estimate(1)
    for stride in _STRIDES:
        if is_drowned(scales, sketch.size) and total >= 2 * PROBE_NEIGHBORS * stride:
            coarse = estimate(stride)
            if coarse.manifold and coarse.dimension <= min(scales.dimension, sketch.size - 1):
                scales = coarse
    scratch.drop("probes")
    if total < (needed := fewest_neighbors(scales.dimension)):
        raise InputError(f"too few points: {needed} are needed in {scales.dimension} dimensions, and there are {total}")
    return scales


def fit_surfaces(
    runner: Runner,
    scratch: Scratch,
    chunks: Sequence[Chunk],
    sketch: Sketch,
    scales: Scales,
    n_points: int,
    search: Search,
) -> list[SurfaceStats]:
    """Write `surface/c`, in the sketch, and `carried/c`, the rest of each row and its attributes."""
    boxes, total = np.array([chunk.box for chunk in chunks]), sum(chunk.rows for chunk in chunks)
    total //= scales.stride
    cells = halo_size(scales.dimension, total / n_points) * scales.stride
    task = partial(_fit, scratch, sketch.size, scales, total, cells, search)
    surfaces = runner.map("surface", task, [(chunk, candidates(boxes, chunk)) for chunk in range(len(chunks))])
    scratch.drop("rows")
    scratch.drop("cells")
    if not sum(surface.rows for surface in surfaces):
        raise InputError("the points show no shape: every row is an outlier, or all lie within the noise of one place")
    return surfaces


def load_surface(scratch: Scratch, chunk: int, rest: np.ndarray | None = None) -> Surface:
    """A chunk's surface in the sketch or, given the `rest` that it carries, whole."""
    record = scratch.get(f"surface/{chunk}")
    tree = assemble(record["axes"], record["nodes"], record["low"], record["high"], rest)
    return Surface(tree, *(record[name] for name in Surface._fields[1:]))


def _probe(
    scratch: Scratch,
    folder: str,
    sketch: int,
    count: int,
    probes: int,
    stride: int,
    chunk: int,
    others: list[tuple[int, float]],
) -> None:
    own = scratch.get(f"rows/{chunk}")["rows"][:, :sketch]
    centers = own[evenly(len(own), min(probes, len(own)))]
    # A large chunk has whole neighbourhoods of its own.
    chunks = [chunk, *(other for other, _ in others if len(own) < 4 * count * stride)]
    near = rows_round(scratch, centers, chunks, cell_count(2 * count * stride))
    rows = np.concatenate([scratch.get(f"rows/{c}")["rows"][some[::stride], :sketch] for c, some in near.items()])
    index, distances = neighbors(rows, centers, min(count, len(rows)))
    index = np.take_along_axis(index, np.argsort(distances, axis=1), 1)
    scratch.put(f"{folder}/{chunk}", {"around": rows.take(index, axis=0) - centers[:, None]})


def _estimate(
    scratch: Scratch, folder: str, probed: list[int], stride: int, dimension: int | None, *lengths: float | None
) -> Scales:
    """The scales at a stride. A sheet that only thinned rows show must be blurred by noise, and not a solid plate."""
    parts = [scratch.get(f"{folder}/{chunk}")["around"] for chunk in probed]
    count = sorted(part.shape[1] for part in parts)[len(parts) // 2]
    around = np.concatenate([part[:, :count] for part in parts if part.shape[1] >= count])
    del parts
    scales = estimate_scales(around, dimension, *lengths)
    return scales._replace(stride=stride, manifold=scales.manifold and (stride == 1 or tails_off(around[::4])))


def _fit(
    scratch: Scratch,
    sketch: int,
    scales: Scales,
    total: int,
    cells: int,
    search: Search,
    chunk: int,
    others: list[tuple[int, float]],
) -> SurfaceStats:
    record, own = rows_with_halo(scratch, chunk, others, cells, search, scales.stride)
    halo = len(record["rows"]) - own
    surface, source = denoise_rows(record.pop("rows"), sketch, scales, total)  # popped, so that it is freed early
    is_own, tree, arrays = source < own, surface.tree, dict(zip(Surface._fields[1:], surface[1:], strict=True))
    arrays |= {"axes": tree.axes, "nodes": tree.nodes, "low": tree.low, "high": tree.high, "own": is_own}
    scratch.put(f"surface/{chunk}", arrays)
    scratch.put(f"carried/{chunk}", {"rest": tree.rest, **take(attributes_of(record), source)})
    volume = float(np.sum(surface.spacing[is_own].astype(float) ** scales.dimension))
    return SurfaceStats(int(is_own.sum()), own - int(is_own.sum()), halo, volume)
