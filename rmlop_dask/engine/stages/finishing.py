"""From the final Q in the sketch to the output: lift each chunk, solve each hole's rows, and write each block."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from rmlop_dask.engine.tasks.runner import Runner
from rmlop_dask.io.common.table import Kind, Schema
from rmlop_dask.io.outputs.store import OutputArrays
from rmlop_dask.io.scratch.scratch import Record, Scratch
from rmlop_dask.method.geometry.sketch import Sketch
from rmlop_dask.method.geometry.tree import points_at
from rmlop_dask.method.holes.balls import HoleBall, depths, hole_weights
from rmlop_dask.method.holes.hole_rows import shore_weights, solve_hole_rows
from rmlop_dask.method.placing.attributes import blend
from rmlop_dask.method.placing.lift import lift, nearness_weights
from rmlop_dask.method.steps.renewal import OutputLengths, border_variance, settle

from .fitting import load_surface
from .shuffle import join
from .starting import HolePoints, chunks_round, collect, surroundings
from .stepping import Neighborhood, Points, load_seeds
from .survey import attributes_of

_BLOCK_VALUES = 1 << 19


class Slice(NamedTuple):
    """Rows of a chunk that go to one block of the output, and the holes' records that replace some of them."""

    chunk: int
    start: int
    stop: int
    hole_records: list[str]


def finish(
    runner: Runner,
    scratch: Scratch,
    points: Points,
    fills: Sequence[HolePoints],
    lengths: OutputLengths,
    dimension: int,
    sketch: Sketch,
    schema: Schema,
    columns: OutputArrays,
) -> dict[int, int]:
    """Write the output, chunk after chunk, and return how many points fill each hole."""
    kinds = {f"attribute_{i}": kind for i, kind in enumerate(schema.kinds.values())}
    held = [near for near in points.neighborhoods if points.counts[near.chunk]]
    task = partial(_lift, scratch, lengths, kinds, points.history[-1].number, points.renewal)
    like = join(runner.map("lift", task, [(near,) for near in held]))
    for folder in ("surface", "carried", "field", "step", "fill"):
        scratch.drop(folder)

    fills = [fill for fill in fills if fill.counts]
    items = [
        (f"hole_rows/{i}", f.balls, chunks_round(points.boxes, f.balls, lengths.spacing)) for i, f in enumerate(fills)
    ]
    solved = runner.map("hole_rows", partial(_solve_hole, scratch, lengths.spacing, dimension, kinds), items)
    hole_records: list[list[str]] = [[] for _ in points.counts]
    for (name, _, _), (chunks, _) in zip(items, solved, strict=True):
        for chunk in chunks:
            hole_records[chunk].append(name)

    edges = np.cumsum([0, *points.counts]).tolist()
    block = min(max(_BLOCK_VALUES // len(schema.columns), 256), edges[-1])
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


def _lift(
    scratch: Scratch, lengths: OutputLengths, kinds: Mapping[str, Kind], step: int, renewal: int, near: Neighborhood
) -> Record:
    """Write `lifted/c`, and return it without its rows."""
    carried = scratch.get(f"carried/{near.chunk}")
    surface = load_surface(scratch, near.chunk, carried["rest"])
    points, field = scratch.get(f"step/{step}/{near.chunk}")["points"], scratch.get(f"field/{renewal}/{near.chunk}")
    seeds, dimension = load_seeds(scratch, near, points.shape[1]), surface.frames.shape[1]
    points, support, by_fill = settle(points, field["exposed"], surface, seeds, lengths)
    rows, variance = lift(surface, points, field["frames"], support > 0)
    variance += border_variance(points, field["border_distance"], by_fill, surface, lengths) * (support == 1)
    loose = np.flatnonzero(support < 1)
    tau, hole = np.zeros(len(points), np.float32), np.full(len(points), -1, np.int32)
    if len(loose):
        tau[loose] = hole_weights(points[loose], support[loose], near.balls)
        hole[loose] = np.array([ball.number for ball in near.balls])[depths(points[loose], near.balls)[1]]
    record = {"points": points, "rows": rows, "support": support, "hole": hole, "tau": tau, "variance": variance}
    if kinds:
        index, weights = nearness_weights(points_at(surface.tree, np.arange(surface.tree.size)), points, dimension + 2)
        record |= {name: blend(carried[name], kind, index, weights) for name, kind in kinds.items()}
    scratch.put(f"lifted/{near.chunk}", record)
    return {name: values[:0].copy() for name, values in record.items()}


def _solve_hole(
    scratch: Scratch,
    spacing: float,
    dimension: int,
    kinds: Mapping[str, Kind],
    name: str,
    balls: list[HoleBall],
    chunks: list[int],
) -> tuple[list[int], dict[int, int]]:
    """Write the final rows of some holes' points. Return the chunks that they are in, and each hole's count."""
    record = collect(scratch, "lifted", chunks, surroundings(balls, spacing))
    ours = np.flatnonzero(np.isin(record["hole"], [ball.number for ball in balls]))
    backed = np.flatnonzero(record["support"] == 1)
    if not len(ours) or not len(backed):
        return [], {}
    arrays = (record[key] for key in ("points", "rows", "support", "variance"))
    rows, variance = solve_hole_rows(
        *arrays, dimension=dimension, spacing=spacing, flat=all(ball.flat for ball in balls)
    )
    new = {"chunk": record["chunk"][ours], "row": record["row"][ours], "rows": rows[ours], "variance": variance[ours]}
    if kinds:
        shore, index, weights = shore_weights(record["points"], backed, ours, dimension, spacing)
        new |= {key: blend(record[key][shore], kind, index, weights) for key, kind in kinds.items()}
    scratch.put(name, new)
    holes, counts = np.unique(record["hole"][ours[record["support"][ours] < 0.5]], return_counts=True)
    return np.unique(new["chunk"]).tolist(), dict(zip(holes.tolist(), counts.tolist(), strict=True))


def _write(
    scratch: Scratch, sketch: Sketch, dtype: str, columns: OutputArrays, start: int, slices: list[Slice]
) -> None:
    parts = []
    for chunk, first, last, hole_records in slices:
        part = {name: values[first:last].copy() for name, values in scratch.get(f"lifted/{chunk}").items()}
        for new in map(scratch.get, hole_records):
            here = (new["chunk"] == chunk) & (first <= new["row"]) & (new["row"] < last)
            for name in new.keys() & part.keys():
                part[name] = part[name].astype(np.result_type(part[name], new[name]), copy=False)
                part[name][new["row"][here] - first] = new[name][here]
        parts.append(part)
    columns.write(start, _output(join(parts), sketch, dtype))


def _output(record: Record, sketch: Sketch, dtype: str) -> Record:
    return {
        "points": sketch.decode(record["rows"]).astype(dtype, copy=False),
        "hole": np.where(record["support"] < 0.5, record["hole"], np.int32(-1)),
        "tau": record["tau"],
        "uncertainty": (np.sqrt(record["variance"] + sketch.variance) * sketch.unit).astype(np.float32),
        **attributes_of(record),
    }
