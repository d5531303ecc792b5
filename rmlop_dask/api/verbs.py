"""The verbs: repair, denoise, smooth, fill_holes, find_holes and plan."""

import os
from collections.abc import Callable
from typing import Any

from rmlop_dask.engine import coordinator, filling, smoothing
from rmlop_dask.engine.planning import Plan, Workers, make_plan, peek
from rmlop_dask.engine.stages.stepping import Step
from rmlop_dask.engine.tasks.cluster import parse_memory
from rmlop_dask.engine.tasks.runner import Progress, Runner
from rmlop_dask.engine.workspace import passing_scratch, tidy
from rmlop_dask.errors import InputError
from rmlop_dask.io.common.table import Source
from rmlop_dask.io.inputs.sources import open_source
from rmlop_dask.params import Settings
from rmlop_dask.progress import progress_bar
from rmlop_dask.results.hole_list import HoleList
from rmlop_dask.results.result import Place, Result

from .meshes import wanted_of
from .options import split_options
from .solving import Places, checked_folders, checked_output, make_job, solve


def repair(
    points: Any,
    holes: Any = "auto",
    n_points: int | None = None,
    rng: Any = 0,
    store: Place | None = None,
    chunk_size: int | None = None,
    neighbors: str = "auto",
    *,
    scratch: Place | None = None,
    force: bool = False,
    load: bool = True,
    progress: bool | Callable[[Progress], None] | None = None,
    callback: Callable[[Step], object] | None = None,
    **options: Any,
) -> Result:
    """Return a clean, even sample of the manifold near `points`, with its holes filled (R-MLOP).

    The work runs on the active `distributed.Client` or configured Dask scheduler, or else on Dask's threads.

    Args:
        points: Rows of coordinates: an array-like, a Dask or zarr array, a table, or a path.
        holes: "auto" to find them; or a list of `(center, radius)`, of `{"center" or "row", "radius", "fill"}`
            or of `Hole`; or the path of such a list in JSON. A ball is a rough mark: data in it still count.
            "auto" in the list finds further holes. GeoJSON polygons mark terrain, seen from above.
        n_points: Rows of the result; by default as many as the input has distinct valid rows. In its place,
            the option `spacing` gives the distance between neighbouring output points.
        rng: A seed, or anything that `numpy.random.default_rng` takes.
        store: Where the result goes, as a path or an fsspec URL: a zarr folder, or a file in the format of its
            extension. If a run to the same place was cut short, the same call resumes it.
        chunk_size: Output points in a chunk, on average.
        neighbors: "exact", "approximate" (pynndescent), or "auto".
        scratch: A folder for scratch data that all workers see; by default they lie beside `store`.
        force: Replace an existing result at `store`, or an unfinished run of another job.
        load: With `store`, whether the returned result holds the arrays too, or only the summary.
        progress: Whether to show a bar (by default, on a terminal or in a notebook), or a function to tell.
        callback: Called with each `Step`. If it returns true the steps end, and the run goes on to its result.
        **options: Any other field of `Settings`, and how to read the input: `columns`, `classes`,
            `attributes`, `labels`, `measurements`, `key`; `storage_options`, for every URL; and `out_dir`, in
            place of `store`: a folder that gets a file for each file of the input. `mesh` and `normals` store
            `Result.faces()` and `Result.normals()` with the output.
    """
    options |= {"n_points": n_points, "chunk_size": chunk_size, "neighbors": neighbors}
    options |= {"store": store, "scratch": scratch, "force": force, "load": load}
    return _run("repair", points, holes, rng, progress=progress, callback=callback, **options)


def denoise(points: Any, n_points: int | None = None, rng: Any = 0, **options: Any) -> Result:
    """Return a clean, even sample of the manifold near `points`, inventing nothing (MLOP).

    The options are those of `repair`, less `holes`.
    """
    if "holes" in options:
        raise InputError("denoise fills no holes: use repair")
    return _run("denoise", points, [], rng, n_points=n_points, **options)


def smooth(
    points: Any,
    rng: Any = 0,
    store: Place | None = None,
    *,
    scratch: Place | None = None,
    force: bool = False,
    load: bool = True,
    progress: bool | Callable[[Progress], None] | None = None,
    **options: Any,
) -> Result:
    """Return all rows of `points`, in their order and with their attributes, moved onto the manifold near them.

    Outliers are flagged in the result's `outlier`. They stay as they are, bit for bit, and so do rows with no manifold
    round them, with a missing coordinate, or of other `classes`. Repeated rows move together.

    The arguments are those of `repair`, less those about holes, the new sample and its steps.
    """
    if "holes" in options:
        raise InputError("smooth fills no holes: use repair")
    if options.get("callback") is not None:
        raise InputError("smooth takes no steps, so it has no callback: use progress")
    options |= {"store": store, "scratch": scratch, "force": force, "load": load}
    return _run("smooth", points, [], rng, progress=progress, **options)


def fill_holes(
    points: Any,
    holes: Any = "auto",
    rng: Any = 0,
    store: Place | None = None,
    *,
    scratch: Place | None = None,
    force: bool = False,
    load: bool = True,
    progress: bool | Callable[[Progress], None] | None = None,
    **options: Any,
) -> Result:
    """Return all rows of `points`, bit for bit and with their attributes, followed by new points in its holes.

    The result's `hole` marks the new points. They are as dense as the rows round each hole, or `spacing` apart.

    The arguments are those of `repair`, less `n_points` and those about its steps.
    """
    if options.get("callback") is not None:
        raise InputError("fill_holes takes its steps hole by hole, so it has no callback: use progress")
    options |= {"store": store, "scratch": scratch, "force": force, "load": load}
    return _run("fill", points, holes, rng, progress=progress, **options)


def find_holes(
    points: Any,
    rng: Any = 0,
    *,
    left_open: bool = False,
    scratch: Place | None = None,
    progress: bool | Callable[[Progress], None] | None = None,
    **options: Any,
) -> HoleList:
    """List the holes that `repair` would fill unasked, largest first. The list, or part of it, serves as `holes`.

    With `left_open`, the enclosed gaps that it would leave follow, each with its `reason`. Other options are
    those of `repair`.
    """
    source, settings = _prepare("repair", points, rng, options)
    inputs, place = checked_folders(
        source, Places(None, scratch, options.get("storage_options"), named=_is_named(points))
    )
    with (
        tidy(place),
        progress_bar(progress) as bar,
        passing_scratch(runner := Runner(bar), place, inputs) as records,
    ):
        found, left = coordinator.find(runner, records, source, settings)
    return HoleList(found + left if left_open else found)


def plan(
    points: Any,
    holes: Any = "auto",
    n_points: int | None = None,
    rng: Any = 0,
    store: Place | None = None,
    *,
    verb: str = "repair",
    workers: int | None = None,
    memory_limit: str | int | None = None,
    out_dir: Place | None = None,
    scratch: Place | None = None,
    force: bool = False,
    **options: Any,
) -> Plan:
    """Say what `repair` would need: chunks, halo share, memory a task, scratch space and time.

    It reads a few blocks of the input and writes nothing. It refuses what `repair` would refuse at once, such as a
    chunk that does not fit in a worker's memory.

    Args:
        verb: "repair", "denoise", "smooth" or "fill": the one to plan for.
        workers: Plan for this many workers of one thread, in place of the active Client or this machine.
        memory_limit: The memory of each worker, in bytes or as text such as "2GB".
        **options: As for `repair`.
    """
    source, settings = _prepare(verb, points, rng, options | {"n_points": n_points})
    make_job(verb, source, holes, settings)
    places = Places(store, scratch, options.get("storage_options"), force, out_dir=out_dir)
    output = checked_output(source, checked_folders(source, places)[1], places)
    wanted_of(verb, settings, len(source.schema.columns), output)
    if workers is not None and not (isinstance(workers, int) and workers > 0):
        raise InputError(f"workers must be a whole number of 1 or more, not {workers!r}")
    crew = Workers.of(runner := Runner())
    if workers:
        crew = Workers(workers, 1, crew.memory and crew.memory // (workers if runner.client is None else 1))
    if memory_limit is not None:
        crew = crew._replace(memory=parse_memory(memory_limit))
    planner = {"smooth": smoothing.plan, "fill": filling.plan}.get(verb, make_plan)
    return planner(peek(runner, source, settings), settings, crew)


def _run(
    verb: str,
    points: Any,
    holes: Any,
    rng: Any,
    /,
    *,
    store: Place | None = None,
    out_dir: Place | None = None,
    scratch: Place | None = None,
    force: bool = False,
    load: bool = True,
    progress: bool | Callable[[Progress], None] | None = None,
    callback: Callable[[Step], object] | None = None,
    **options: Any,
) -> Result:
    source, settings = _prepare(verb, points, rng, options)
    places = Places(store, scratch, options.get("storage_options"), force, _is_named(points), out_dir)
    with progress_bar(progress) as bar:
        return solve(Runner(bar), verb, make_job(verb, source, holes, settings), places, load=load, callback=callback)


def _prepare(verb: str, points: Any, rng: Any, options: dict[str, Any]) -> tuple[Source, Settings]:
    settings, reading = split_options(verb, rng, options)
    return open_source(points, **reading), settings


def _is_named(points: Any) -> bool:
    """A zarr array that was opened by the caller reaches its URL with options of its own."""
    return isinstance(points, str | os.PathLike | list | tuple)
