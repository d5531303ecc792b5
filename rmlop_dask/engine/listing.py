"""Holes between the user's coordinates and the sketch: marks on the way in, and outcomes on the way out."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from rmlop_dask.errors import InputError
from rmlop_dask.io.scratch.scratch import Scratch
from rmlop_dask.method.geometry.sketch import Sketch
from rmlop_dask.method.holes.balls import HoleBall
from rmlop_dask.method.holes.detect import Gap
from rmlop_dask.method.holes.polygons import covers, outline_of
from rmlop_dask.params import Hole, Settings

from .stages.finding import Auto, Found
from .stages.holes import HolePoints
from .stages.shuffle import ROWS, Chunk
from .tasks.runner import Runner

_BESIDE_POLYGON = 0.25  # the rows within this share of a polygon's radius from it give its height


def finding(settings: Settings, sketch: Sketch) -> Auto:
    """How the settings ask for holes to be found."""
    largest = settings.max_hole_radius
    return Auto(largest and largest / sketch.unit, settings.fill, _outline(settings.keep_open, sketch))


def as_balls(holes: Sequence[Hole], settings: Settings, sketch: Sketch) -> list[HoleBall]:
    """The marks in the sketch. A polygon's ball has no height yet."""
    centers = sketch.project(np.reshape([hole.center for hole in holes], (-1, len(sketch.center))))
    barred = _outline(settings.keep_open, sketch)
    return [
        HoleBall(
            i,
            centers[i],
            h.radius / sketch.unit,
            h.fill,
            None,
            None,
            _outline(h.polygon and [h.polygon], sketch),
            barred,
        )
        for i, h in enumerate(holes)
    ]


def place_polygons(runner: Runner, scratch: Scratch, chunks: Sequence[Chunk], balls: list[HoleBall]) -> list[HoleBall]:
    """The balls, with those of polygons brought to the height of the rows round them."""
    marks, boxes = [ball for ball in balls if ball.outline is not None], np.array([chunk.box for chunk in chunks])
    if not marks:
        return balls
    items = []
    for ball in marks:
        aside = np.maximum(np.maximum(boxes[:, 0] - ball.center, ball.center - boxes[:, 1]), 0)[:, :2]
        items.append((ball, np.flatnonzero(np.hypot(*aside.T) <= (1 + _BESIDE_POLYGON) * ball.radius).tolist()))
    if not any(near for _, near in items):
        raise InputError("no polygon lies over the data: they must be in the cloud's own coordinates")
    placed = {ball.number: ball for ball in runner.map("holes", partial(_place, scratch), items)}
    return [placed.get(ball.number, ball) for ball in balls]


def list_holes(
    marks: Sequence[Hole], found: Found, fills: Sequence[HolePoints], counts: Mapping[int, int], sketch: Sketch
) -> tuple[list[Hole], list[Hole]]:
    """The holes, marked and then found, with what became of each; and the gaps left open."""
    holes = [*marks, *(_as_hole(gap, sketch, ball.shape) for gap, ball in zip(found.gaps, found.balls, strict=True))]
    for fill in fills:
        for ball, status, closed in zip(fill.balls, fill.statuses, fill.closed, strict=True):
            hole, count = holes[ball.number], counts.get(ball.number, 0)
            if ball.outline is not None:
                hole = replace(hole, center=sketch.decode(ball.center[None])[0])
            if status == "filled" and count:
                area = count / max(closed, 0.01) * (fill.spacing * sketch.unit) ** fill.dimension
                hole = replace(hole, area=float(area), share=round(closed, 3))
                status = "filled" if closed == 1 else "partly filled"
            elif status == "filled":
                status = "nothing missing"
            holes[ball.number] = replace(hole, status=status, n_points=count)
    cell = (found.spacing * sketch.unit) ** found.dimension
    left = [
        replace(_as_hole(gap, sketch, "auto"), status="left open", reason=gap.reason, area=float(gap.missing * cell))
        for gap in found.left
    ]
    return holes, left


def _as_hole(gap: Gap, sketch: Sketch, shape: Any) -> Hole:
    center = sketch.decode(np.append(gap.center, gap.rest)[None])[0]
    return Hole(center, float(gap.radius * sketch.unit), shape, None, gap.confidence, "found")


def _outline(geometries: Any, sketch: Sketch) -> Any:
    if not geometries:
        return None
    if len(sketch.basis) or sketch.size != 3:
        raise InputError("polygons are seen from above, so they need points with the three coordinates x, y and z")
    return outline_of(geometries, sketch.center, sketch.unit)


def _place(scratch: Scratch, ball: HoleBall, chunks: list[int]) -> HoleBall:
    wider = ball.outline.buffer(_BESIDE_POLYGON * ball.radius)
    parts = (ROWS.get(scratch, chunk).rows for chunk in chunks)
    heights = np.concatenate([np.zeros(0), *(rows[covers(wider, rows), 2] for rows in parts)])
    if not len(heights):
        return ball
    low, high = np.percentile(heights, [1, 99])
    center = np.append(ball.center[:2], (low + high) / 2)
    return ball._replace(center=center, radius=float(np.hypot(ball.radius, (high - low) / 2)))
