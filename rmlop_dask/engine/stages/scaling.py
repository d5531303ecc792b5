"""The stage that finds what is typical of the whole cloud, from a few neighbourhoods."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from rmlop_dask.engine.tasks.runner import Runner
from rmlop_dask.errors import InputError
from rmlop_dask.io.scratch.records import RecordKind
from rmlop_dask.io.scratch.scratch import Scratch
from rmlop_dask.method.geometry.neighbors import neighbors
from rmlop_dask.method.geometry.partition import cell_count
from rmlop_dask.method.placing.sampling import evenly
from rmlop_dask.method.surface.noise import PROBE_NEIGHBORS, fewest_neighbors, widest_probe
from rmlop_dask.method.surface.scales import PROBES, Given, Scales, estimate_scales, is_drowned, is_revealed, tails_off

from .halos import candidates, rows_round
from .shuffle import ROWS, Chunk

_PROBED_CHUNKS = 16  # more chunks make the scales more typical of the cloud, and each is a task
_STRIDES = (4, 16, 64)  # tried in turn: a larger one sees through more noise, and uses fewer rows
_SELF_SUFFICIENT = 4  # a chunk of so many neighbourhoods is probed alone: fewer saves reading, and cuts more of them
_TAIL_STRIDE = 4  # one probe in so many is enough to tell noise from a solid plate


class _Probes(NamedTuple):
    centers: np.ndarray
    around: np.ndarray  # (probes, neighbours, sketch): offsets, nearest first


_PROBES = RecordKind("probes", _Probes)


class _Probing(NamedTuple):
    sketch: int
    neighbors: int  # of each probe
    probes: int  # in each chunk
    stride: int


def find_scales(runner: Runner, scratch: Scratch, chunks: Sequence[Chunk], sketch: int, given: Given) -> Scales:
    """Estimate the scales from the neighbourhoods of a few rows, spread over a few chunks.

    Noise of many spacings hides the manifold from any patch of bounded size. Then only one row in a few is used.
    """
    boxes, total = np.array([chunk.box for chunk in chunks]), sum(chunk.rows for chunk in chunks)
    probed = evenly(len(chunks), min(len(chunks), _PROBED_CHUNKS)).tolist()
    items = [(chunk, candidates(boxes, chunk)) for chunk in probed]

    def estimate(stride: int) -> Scales:
        probing = _Probing(sketch, widest_probe(total), PROBES // len(probed), stride)
        runner.map("scales", partial(_probe, scratch, probing), items)
        return runner.call("scales", _estimate, scratch, probed, stride, given)

    scales = estimate(1)
    for stride in _STRIDES:
        if is_drowned(scales, sketch) and total >= 2 * PROBE_NEIGHBORS * stride:
            coarse = estimate(stride)
            scales = coarse if is_revealed(coarse, scales, sketch) else scales
    _PROBES.drop(scratch)
    if total < (needed := fewest_neighbors(scales.dimension)):
        raise InputError(f"too few points: {needed} are needed in {scales.dimension} dimensions, and there are {total}")
    return scales


def _probe(scratch: Scratch, how: _Probing, chunk: int, others: list[tuple[int, float]]) -> None:
    sketch, count, probes, stride = how
    own = ROWS.get(scratch, chunk).rows[:, :sketch]
    centers = own[evenly(len(own), min(probes, len(own)))]
    chunks = [chunk, *(other for other, _ in others if len(own) < _SELF_SUFFICIENT * count * stride)]
    near = rows_round(scratch, centers, chunks, cell_count(2 * count * stride))
    rows = np.concatenate([ROWS.get(scratch, c).rows[some[::stride], :sketch] for c, some in near.items()])
    index, distances = neighbors(rows, centers, min(count, len(rows)))
    index = np.take_along_axis(index, np.argsort(distances, axis=1), 1)
    _PROBES.put(scratch, _Probes(centers, rows.take(index, axis=0) - centers[:, None]), stride, chunk)


def _estimate(scratch: Scratch, probed: list[int], stride: int, given: Given) -> Scales:
    """The scales at a stride. A sheet that only thinned rows show must be blurred by noise, and not a solid plate."""
    parts = [_PROBES.get(scratch, stride, chunk) for chunk in probed]
    count = sorted(part.around.shape[1] for part in parts)[len(parts) // 2]
    parts = [part for part in parts if part.around.shape[1] >= count]
    centers, around = np.concatenate([p.centers for p in parts]), np.concatenate([p.around[:, :count] for p in parts])
    del parts
    scales = estimate_scales(centers, around, given, thinned=stride > 1)
    shown = scales.manifold and (stride == 1 or tails_off(around[::_TAIL_STRIDE]))
    return scales._replace(stride=stride, manifold=shown)
