"""From the final Q in the sketch to the output: lift each chunk, solve each hole's rows, and write each block."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from rmlop_dask.engine.tasks.runner import Runner
from rmlop_dask.io.common.table import Kind, Schema
from rmlop_dask.io.outputs.store import OutputArrays
from rmlop_dask.io.scratch.records import RecordKind, join, map_arrays, take
from rmlop_dask.io.scratch.scratch import Scratch
from rmlop_dask.method.geometry.neighbors import closest
from rmlop_dask.method.geometry.sketch import Sketch
from rmlop_dask.method.holes.balls import HoleBall, hole_weights
from rmlop_dask.method.holes.hole_rows import Surroundings, shore_weights, solve_hole_rows
from rmlop_dask.method.placing.attributes import blend
from rmlop_dask.method.placing.carrying import carry
from rmlop_dask.method.placing.lift import lift
from rmlop_dask.method.steps.renewal import OutputLengths, border_variance, settle

from .fitting import CARRIED, SCATTER, SURFACE, load_surface
from .halos import Homes, collect
from .holes import FILL, HolePoints, chunks_round, surroundings
from .stepping import AT_REST, FIELD, STEP, Neighborhood, Points, load_seeds
from .survey import Attributes

_BLOCK_VALUES = 1 << 19  # coordinates in a block of the output: larger blocks mean fewer files, and coarser reads
_FEWEST_BLOCK_ROWS = 256  # so that very wide rows do not get a file each
_BACKED = 0.5  # a point with less support than this counts as filling its hole


class Lifted(NamedTuple):
    """A chunk's final points."""

    points: np.ndarray  # in the sketch
    rows: np.ndarray  # whole, and encoded
    support: np.ndarray
    hole: np.ndarray
    tau: np.ndarray
    variance: np.ndarray
    dimension: np.ndarray
    attributes: Attributes


class HoleRows(NamedTuple):
    """What replaces the lifted values of some holes' points."""

    homes: Homes
    rows: np.ndarray
    variance: np.ndarray
    attributes: Attributes


LIFTED = RecordKind("lifted", Lifted)
HOLE_ROWS = RecordKind("hole_rows", HoleRows)


class Destination(NamedTuple):
    """Where the output goes, and how encoded rows become its rows."""

    sketch: Sketch
    schema: Schema
    columns: OutputArrays


class Slice(NamedTuple):
    """Rows of a chunk that go to one block of the output, and the holes' records that replace some of them."""

    chunk: int
    start: int
    stop: int
    hole_records: list[int]


def block_rows(schema: Schema, rows: int) -> int:
    """The rows in a block of an output that has `rows` in all."""
    return min(max(_BLOCK_VALUES // len(schema.columns), _FEWEST_BLOCK_ROWS), rows)


def finish(
    runner: Runner,
    scratch: Scratch,
    points: Points,
    fills: Sequence[HolePoints],
    lengths: OutputLengths,
    destination: Destination,
) -> dict[int, int]:
    """Write the output, chunk after chunk, and return how many points fill each hole."""
    sketch, schema, columns = destination
    kinds = {f"attribute_{i}": kind for i, kind in enumerate(schema.kinds.values())}
    held = [near for near in points.neighborhoods if points.totals[near.chunk]]
    task = partial(_lift, scratch, _Lifting(lengths, kinds, points.history[-1].number, points.renewal))
    like = join(runner.map("lift", task, [(near, bool(points.counts[near.chunk])) for near in held]))
    for kind in (SURFACE, CARRIED, SCATTER, AT_REST, FIELD, STEP, FILL):
        kind.drop(scratch)

    fills = [fill for fill in fills if fill.counts]
    items = [(i, fill.balls, chunks_round(points.boxes, fill.balls, lengths.spacing)) for i, fill in enumerate(fills)]
    solving = _Solving(lengths.spacing, points.dimension, kinds)
    solved = runner.map("hole_rows", partial(_solve_hole, scratch, solving), items)
    hole_records: list[list[int]] = [[] for _ in points.counts]
    for number, (chunks, _) in enumerate(solved):
        for chunk in chunks:
            hole_records[chunk].append(number)

    edges = np.cumsum([0, *points.totals]).tolist()
    block = block_rows(schema, edges[-1])
    columns.create(_output(like, sketch, schema.dtype), edges[-1], block)
    blocks: list[list[Slice]] = [[] for _ in range(0, edges[-1], block)]
    for chunk in (near.chunk for near in held):
        first, last = edges[chunk : chunk + 2]
        for number in range(first // block, (last - 1) // block + 1):
            start, stop = max(number * block, first), min((number + 1) * block, last)
            blocks[number].append(Slice(chunk, start - first, stop - first, hole_records[chunk]))
    write = partial(_write, scratch, sketch, schema.dtype, columns)
    runner.map("write", write, [(number * block, slices) for number, slices in enumerate(blocks)])
    return {hole: count for _, counts in solved for hole, count in counts.items()}


class _Lifting(NamedTuple):
    lengths: OutputLengths
    kinds: Mapping[str, Kind]
    step: int
    renewal: int


def _lift(scratch: Scratch, how: _Lifting, near: Neighborhood, moving: bool) -> Lifted:
    """Write `LIFTED`, and return it without its rows."""
    lifted = _resting(scratch, near.chunk)
    if moving:
        lifted = join([_moved(scratch, how, near), *[lifted] * bool(len(lifted.points))])
    LIFTED.put(scratch, lifted, near.chunk)
    return map_arrays(lambda values: values[:0].copy(), lifted)


def _resting(scratch: Scratch, chunk: int) -> Lifted:
    """The chunk's points on no manifold, each with the rest of its own row."""
    (points, source), scatter = AT_REST.get(scratch, chunk), SCATTER.get(scratch, chunk)
    rows, none = np.hstack([points, scatter.carried.rest.take(source, axis=1).T]), np.zeros(len(points), np.float32)
    attributes = {name: values.take(source, axis=0) for name, values in scatter.carried.attributes.items()}
    hole, variance = np.full(len(points), -1, np.int32), scatter.variance[source]
    return Lifted(points, rows, none + 1, hole, none, variance, none.astype(np.int8), attributes)


def _moved(scratch: Scratch, how: _Lifting, near: Neighborhood) -> Lifted:
    """The chunk's points on the manifold, as the steps left them."""
    lengths, kinds, step, renewal = how
    carried = CARRIED.get(scratch, near.chunk)
    surface = load_surface(scratch, near.chunk, carried.rest)
    points, (field, exposed, _) = STEP.get(scratch, step, near.chunk).points, FIELD.get(scratch, renewal, near.chunk)
    seeds, dimension = load_seeds(scratch, near, points.shape[1]), surface.frames.shape[1]
    points, support, by_fill = settle(points, exposed, surface, seeds, lengths)
    rows, variance, own = lift(surface, points, field.frames, support > 0)
    variance += border_variance(points, field.border_distance, by_fill, surface, lengths) * (support == 1)
    loose = np.flatnonzero(support < 1)
    tau, hole = np.zeros(len(points), np.float32), np.full(len(points), -1, np.int32)
    if len(loose):
        tau[loose] = hole_weights(points[loose], support[loose], near.balls)
        holes = np.concatenate([FILL.get(scratch, name).hole for name in near.fills])
        hole[loose] = holes[closest(seeds, points[loose])[0]]
    attributes = carry(carried.attributes, kinds, surface.tree, points, dimension + 2) if kinds else {}
    return Lifted(
        points, rows, support, hole, tau, variance, np.where(support < 1, np.int8(dimension), own), attributes
    )


class _Solving(NamedTuple):
    spacing: float
    dimension: int
    kinds: Mapping[str, Kind]


def _solve_hole(
    scratch: Scratch, how: _Solving, number: int, balls: list[HoleBall], chunks: list[int]
) -> tuple[list[int], dict[int, int]]:
    """Write the final rows of some holes' points. Return the chunks that they are in, and each hole's count."""
    spacing, dimension, kinds = how
    near, homes = collect(partial(LIFTED.get, scratch), chunks, surroundings(balls, spacing))
    highest = np.flatnonzero(near.dimension == dimension)
    near, homes = take(near, highest), take(homes, highest)
    ours = np.flatnonzero(np.isin(near.hole, [ball.number for ball in balls]))
    backed = np.flatnonzero(near.support == 1)
    if not len(ours) or not len(backed):
        return [], {}
    around = Surroundings(near.points, near.rows, near.support, near.variance)
    rows, variance = solve_hole_rows(around, ours, balls, dimension, spacing)
    attributes = {}
    if kinds:
        shore, index, weights = shore_weights(near.points, backed, ours, dimension, spacing)
        attributes = {name: blend(near.attributes[name][shore], kind, index, weights) for name, kind in kinds.items()}
    HOLE_ROWS.put(scratch, HoleRows(take(homes, ours), rows, variance, attributes), number)
    holes, counts = np.unique(near.hole[ours[near.support[ours] < _BACKED]], return_counts=True)
    return np.unique(homes.chunk[ours]).tolist(), dict(zip(holes.tolist(), counts.tolist(), strict=True))


def _write(
    scratch: Scratch, sketch: Sketch, dtype: str, columns: OutputArrays, start: int, slices: list[Slice]
) -> None:
    columns.write(start, _output(join([_final_rows(scratch, part) for part in slices]), sketch, dtype))


def _final_rows(scratch: Scratch, part: Slice) -> Lifted:
    """Some of a chunk's lifted points, with the rows that their holes were solved for."""
    lifted = map_arrays(lambda values: values[part.start : part.stop].copy(), LIFTED.get(scratch, part.chunk))
    for number in part.hole_records:
        new = HOLE_ROWS.get(scratch, number)
        chunk, row = new.homes
        new = take(new, np.flatnonzero((chunk == part.chunk) & (part.start <= row) & (row < part.stop)))
        put = partial(_replaced, new.homes.row - part.start)
        lifted = lifted._replace(
            rows=put(lifted.rows, new.rows),
            variance=put(lifted.variance, new.variance),
            attributes={name: put(values, new.attributes[name]) for name, values in lifted.attributes.items()},
        )
    return lifted


def _replaced(rows: np.ndarray, values: np.ndarray, new: np.ndarray) -> np.ndarray:
    values = values.astype(np.result_type(values, new), copy=False)
    values[rows] = new
    return values


def _output(lifted: Lifted, sketch: Sketch, dtype: str) -> dict[str, np.ndarray]:
    return {
        "points": sketch.decode(lifted.rows).astype(dtype, copy=False),
        "hole": np.where(lifted.support < _BACKED, lifted.hole, np.int32(-1)),
        "tau": lifted.tau,
        "uncertainty": (np.sqrt(lifted.variance + sketch.variance) * sketch.unit).astype(np.float32),
        "dimension": lifted.dimension,
        **lifted.attributes,
    }
