"""A run, stage by stage. The coordinator holds things that grow with chunks and holes, never with points."""

import logging
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import numpy as np

from rmlop_dask.errors import InputError
from rmlop_dask.io.common.table import Source
from rmlop_dask.io.outputs.store import OutputArrays
from rmlop_dask.io.scratch.scratch import Scratch
from rmlop_dask.method.geometry.neighbors import Search
from rmlop_dask.method.geometry.sketch import Sketch
from rmlop_dask.method.holes.balls import HoleBall
from rmlop_dask.method.placing.sampling import packing
from rmlop_dask.method.steps.renewal import OutputLengths, repulsion_reach
from rmlop_dask.method.surface.changes import describe_changes
from rmlop_dask.method.surface.scales import Given, Scales
from rmlop_dask.params import Hole, Settings

from .listing import as_balls, finding, list_holes, place_polygons
from .planning import Workers, make_plan
from .stages.costs import Outline, cache_bytes, held_bytes
from .stages.finishing import Destination, finish
from .stages.fitting import Fitting, SurfaceStats, fit_surfaces
from .stages.patching import keep_measured
from .stages.scaling import find_scales
from .stages.shuffle import Chunk, shuffle
from .stages.starting import Request, Start, start
from .stages.stepping import Descent, Step, descend, write_start_points
from .stages.survey import Census, Design, Survey, center_on_rows, survey
from .tasks.runner import Runner, one_blas_thread

logger = logging.getLogger(__name__)

# A marked hole is refused as far from the data beyond so many times its radius and a patch's. More lets typos pass.
_FARTHEST_MARK = 2
_REMAINDER_SLACK = 1.5  # a mark may lie so many times as far off the sketch's span as a typical row does, at no cost
_FINEST, _WIDEST = 1e-9, 10  # a given length is at least this share of the sketch's unit, and at most so many extents
_FARTHEST_REPULSION = 5  # in spacings: a longer reach throws points off the data
_SOME_MANIFOLD = 0.02  # a cloud with a smaller share of its rows on a manifold has none: chance finds so much
_APPROXIMATE_DIMENSION, _APPROXIMATE_CHUNK = 14, 50_000  # from here on NN-descent repays its start


class Job(NamedTuple):
    """What a run is asked to do."""

    source: Source
    holes: list[Hole]  # those that are marked
    settings: Settings
    finding: bool = False  # whether further holes are to be found


class Learned(NamedTuple):
    """What the stages before Q know of the input."""

    survey: Survey
    holes: list[Hole]
    balls: list[HoleBall]
    chunks: list[Chunk]
    scales: Scales
    n_points: int
    search: Search
    surfaces: list[SurfaceStats]
    changes: dict[str, float]

    @property
    def design(self) -> Design:
        """How the rows are encoded and cut up."""
        return self.survey.design


def run(
    runner: Runner, scratch: Scratch, job: Job, columns: OutputArrays, callback: Callable[[Step], object] | None = None
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Repair the job's source into `columns`. Return the summary and the model's arrays."""
    source, holes, settings, _ = job
    with one_blas_thread():
        learned = learn(runner, scratch, source, holes, settings)
        sketch, scales = learned.design.sketch, learned.scales
        begun = _start(runner, scratch, job, learned)
        n_points = begun.count if settings.spacing else learned.n_points
        points = write_start_points(runner, scratch, begun, n_points)

        thinned = (begun.moving / max(int(points.counts.sum()), 1)) or 1
        spacing = _in_sketch(settings.spacing, sketch) or float(begun.disks.spacing * thinned ** (1 / scales.dimension))
        reach = repulsion_reach(scales.dimension) * packing(scales.dimension) * spacing
        lengths = OutputLengths(spacing, _in_sketch(settings.repulsion_radius, sketch) or reach)
        if lengths.reach > _FARTHEST_REPULSION * spacing:
            raise InputError(
                f"repulsion_radius is {settings.repulsion_radius:.4g}, and at most {_FARTHEST_REPULSION} times "
                f"the output's spacing, which is {spacing * sketch.unit:.4g}"
            )
        stepping = settings if scales.manifold else replace(settings, max_steps=0)
        points, status = descend(runner, scratch, points, Descent(lengths, learned.search, stepping, callback))
        filled = finish(runner, scratch, points, begun.fills, lengths, Destination(sketch, source.schema, columns))
        listed, left = list_holes(learned.holes, begun.found, begun.fills, filled, sketch)
    summary: dict[str, Any] = summarize(runner, job, learned, lengths) | {
        "status": status if begun.even else "not even" if scales.manifold else "no manifold",
        "holes": [hole.to_json() for hole in listed],
        "left_open": [hole.to_json() for hole in left],
        "history": [step._asdict() for step in points.history],
    }
    summary["counts"] |= {"output": n_points, "filled": sum(filled.values())}
    return summary, sketch_model(sketch) | {"chunk_counts": points.totals, "chunk_boxes": points.boxes}


def find(runner: Runner, scratch: Scratch, source: Source, settings: Settings) -> tuple[list[Hole], list[Hole]]:
    """The holes that `run` would fill unasked, and the gaps that it would leave open or fail to close."""
    with one_blas_thread():
        learned = learn(runner, scratch, source, [], settings)
        if not learned.scales.manifold:
            return [], []
        begun, sketch = _start(runner, scratch, Job(source, [], settings, True), learned), learned.design.sketch
        counts = {fill.balls[0].number: sum(fill.counts.values()) for fill in begun.fills if fill.balls}
        holes, left = list_holes([], begun.found, begun.fills, counts, sketch)
    found = [replace(hole, status="found", n_points=0, share=None) for hole in holes if hole.n_points]
    return found, left + [hole for hole in holes if not hole.n_points]


def learn(
    runner: Runner,
    scratch: Scratch,
    source: Source,
    holes: list[Hole],
    settings: Settings,
    *,
    per_row: bool = False,
    keep_input: bool = False,
) -> Learned:
    """Bring P into chunks, and fit each chunk's surface.

    `per_row` keeps what became of each row, and its origin. That, or `keep_input`, lets the input be read again.
    `keep_input` also keeps each chunk's rows as they were measured.
    """
    surveyed = survey(runner, scratch, source, settings, per_row or keep_input)
    design = surveyed.design
    memory = _fit_memory(runner, design.outline, settings)

    def hold(dimension: int, fitted: bool) -> None:
        scratch.cache_bytes = cache_bytes(memory, scratch.most_cached)
        if runner.shares_memory:
            outline, itemsize = design.outline._replace(dimension=dimension), np.dtype(source.schema.dtype).itemsize
            held = held_bytes(outline, settings, len(design.partition.cuts), itemsize, fitted)
            scratch.cache_bytes = min(scratch.cache_bytes, held)

    hold(design.outline.dimension, False)
    holes, sketch = center_on_rows(runner, scratch, surveyed, holes), design.sketch
    given = np.reshape([hole.center for hole in holes], (-1, len(sketch.center)))
    centers, balls = sketch.project(given), as_balls(holes, settings, sketch)
    chunks = shuffle(runner, scratch, surveyed, settings.seed, centers, per_row)
    noise, radius = _in_sketch(settings.noise, sketch), _in_sketch(settings.attraction_radius, sketch)
    _check_lengths(settings, chunks, sketch.unit)
    given_scales = Given(settings.dimension, noise, radius, settings.keep_outliers)
    scales = find_scales(runner, scratch, chunks, sketch.size, given_scales)
    beyond = np.maximum(sketch.remainder(given) - _REMAINDER_SLACK * design.remainder, 0)
    for ball, gap in zip(balls, np.hypot(np.min([chunk.gaps for chunk in chunks], axis=0), beyond), strict=True):
        if ball.outline is None and gap > _FARTHEST_MARK * (ball.radius + scales.radius):
            raise InputError(
                f"hole {ball.number} is far from all data: its radius is {ball.radius * sketch.unit:.4g}, "
                f"and the nearest point is {gap * sketch.unit:.4g} from its center"
            )
    balls = place_polygons(runner, scratch, chunks, balls)
    if keep_input:
        keep_measured(runner, scratch, len(chunks))
    n_points = settings.n_points or sum(chunk.rows for chunk in chunks)
    if spacing := _in_sketch(settings.spacing, sketch):  # a first guess, for the width of the halos
        n_points = max(round(n_points / scales.stride * min(scales.row_spacing / spacing, 1) ** scales.dimension), 1)
    search = choose_search(settings.neighbors, scales.dimension, n_points / len(chunks))
    hold(scales.dimension, False)
    surfaces = fit_surfaces(runner, scratch, chunks, design, Fitting(scales, n_points, search, per_row))
    hold(scales.dimension, True)
    changes = describe_changes([surface.changes for surface in surfaces], sketch.unit)
    scales = scales._replace(manifold=changes["no_manifold"] + changes["outliers"] < 1 - _SOME_MANIFOLD)
    return Learned(surveyed, holes, balls, chunks, scales, n_points, search, surfaces, changes)


def summarize(runner: Runner, job: Job, learned: Learned, lengths: OutputLengths | None = None) -> dict[str, Any]:
    """The summary of a run that filled no holes and took no steps. `lengths` are those of its even sample, if any."""
    estimates = _estimates(learned, lengths)
    logger.info("estimates: %s", estimates)
    return {
        "status": "done" if learned.scales.manifold else "no manifold",
        "settings": asdict(job.settings) | {"holes": "auto" if job.finding else "given"},
        "counts": _counts(learned),
        "estimates": estimates,
        "changes": learned.changes,
        "holes": [],
        "left_open": [],
        "history": [],
        "schema": asdict(job.source.schema),
        "seconds": runner.seconds,
    }


def sketch_model(sketch: Sketch) -> dict[str, np.ndarray]:
    """The arrays that a result keeps of the sketch."""
    return {"center": sketch.center, "basis": sketch.basis[: sketch.size], "unit": np.array([sketch.unit])}


def choose_search(asked: str, dimension: int, chunk_size: float) -> Search:
    """A k-d tree slows with the intrinsic dimension, and NN-descent does not, but costs far more to start."""
    if asked == "auto":
        return "approximate" if dimension >= _APPROXIMATE_DIMENSION and chunk_size >= _APPROXIMATE_CHUNK else "exact"
    return "approximate" if asked == "approximate" else "exact"


def _start(runner: Runner, scratch: Scratch, job: Job, learned: Learned) -> Start:
    settings = job.settings
    request = Request(
        learned.n_points,
        _in_sketch(settings.spacing, learned.design.sketch),
        learned.balls,
        finding(settings, learned.design.sketch) if job.finding else None,
        settings.seed,
    )
    return start(runner, scratch, learned.surfaces, learned.scales, request)


def _check_lengths(settings: Settings, chunks: list[Chunk], unit: float) -> None:
    """Refuse a length that no cloud of this extent can have."""
    extent = unit * float(np.linalg.norm(np.ptp(np.concatenate([chunk.box for chunk in chunks]), axis=0)))
    for name in ("noise", "attraction_radius", "repulsion_radius", "spacing"):
        length, least = getattr(settings, name), 0 if name == "noise" else _FINEST * unit
        if length is not None and not least <= length <= _WIDEST * extent:
            raise InputError(
                f"{name} is {length:.4g}, and the cloud is {extent:.4g} across: is it in the input's units?"
            )


def _fit_memory(runner: Runner, outline: Outline, settings: Settings) -> int | None:
    """Refuse a job whose chunks do not fit, and run fewer at once where they barely do. Return a worker's memory."""
    workers = Workers.of(runner)
    plan = make_plan(outline, settings, workers)
    logger.info("%r", plan)
    runner.slots = plan.tasks_at_once if plan.tasks_at_once < workers.threads_each else None
    return workers.memory


def _in_sketch(length: float | None, sketch: Sketch) -> float | None:
    return None if length is None else length / sketch.unit


def _counts(learned: Learned) -> dict[str, int]:
    census = Census(*map(sum, zip(*learned.survey.censuses, strict=True)))
    used = sum(chunk.rows for chunk in learned.chunks)
    thinned = learned.design.last_key < 2**64 - 2
    unused = census.rows - census.blank - census.partial - used
    return {
        "input": census.rows,
        "other_classes": census.unselected - census.placeholders,
        "not_measurements": census.placeholders,
        "blank": census.blank,
        "partly_missing": census.partial,
        "repeated": 0 if thinned else unused,
        "thinned": unused * thinned + used - sum(surface.rows + surface.outliers for surface in learned.surfaces),
        "outliers": sum(surface.outliers for surface in learned.surfaces),
    }


def _estimates(learned: Learned, lengths: OutputLengths | None) -> dict[str, Any]:
    sketch, scales, surfaces = learned.design.sketch, learned.scales, learned.surfaces
    measured = {"noise": scales.noise, "attraction_radius": scales.radius}
    if lengths is not None:
        measured |= {"spacing": lengths.spacing, "repulsion_radius": lengths.reach}
    return {
        "dimension": scales.dimension,
        "manifold": scales.manifold,
        **{name: float(length * sketch.unit) for name, length in measured.items()},
        "sketch_size": sketch.size,
        "rank": len(sketch.center) if sketch.whole else len(sketch.basis) - sketch.spare,
        "neighbors": learned.search,
        "chunks": len(learned.chunks),
        "halo_share": sum(surface.halo for surface in surfaces)
        / sum(surface.rows + surface.outliers for surface in surfaces),
    }
