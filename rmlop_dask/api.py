"""The verbs: repair, denoise, find_holes and plan."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, fields
from typing import Any, NamedTuple

from .engine import coordinator
from .engine.planning import Plan, Workers, make_plan, peek
from .engine.stages.costs import FEWEST_ROWS, Outline
from .engine.stages.stepping import Step
from .engine.tasks.cluster import parse_memory
from .engine.tasks.runner import Progress, Runner
from .engine.workspace import lasting_scratch, passing_scratch, tidy
from .errors import InputError
from .io.common.folders import Folder
from .io.common.table import Source
from .io.inputs.sources import open_source
from .io.outputs.outputs import Output
from .io.outputs.places import is_inside
from .io.outputs.store import OutputArrays, ZarrArrays
from .io.scratch.scratch import ZarrScratch
from .params import Hole, Settings, parse_holes, seed_of
from .progress import progress_bar
from .results.hole_list import HoleList
from .results.result import Place, Result, open_result

_READING = ("columns", "classes", "attributes", "labels", "measurements", "key", "storage_options")
_IN_MEMORY = 1 << 24  # a file of up to this many coordinates is repaired into a file without scratch data on disk


class Places(NamedTuple):
    """Where a job may write. `named` says that its input was given by paths, which `secrets` open too."""

    store: Place | None
    scratch: Place | None
    secrets: Any
    force: bool = False
    named: bool = True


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
            `attributes`, `labels`, `measurements`, `key`; and `storage_options`, for every URL.
    """
    options |= {"n_points": n_points, "chunk_size": chunk_size, "neighbors": neighbors}
    source, settings = _prepare(points, rng, options)
    places = Places(store, scratch, options.get("storage_options"), force, _is_named(points))
    with progress_bar(progress) as bar:
        return solve(Runner(bar), source, settings, holes, places, load=load, callback=callback)


def solve(
    runner: Runner,
    source: Source,
    settings: Settings,
    holes: Any,
    places: Places,
    *,
    load: bool,
    callback: Callable[[Step], object] | None = None,
) -> Result:
    """`repair`, on an opened input."""
    marked = parse_holes(holes, len(source.schema.columns), settings.fill)
    inputs, place = _folders(source, places)
    with tidy(place), ExitStack() as stack:
        output = None if places.store is None else stack.enter_context(_output(places.store, source, place, places))
        if runner.client is not None and source.rows >= FEWEST_ROWS:  # a job that cannot fit is not even read
            make_plan(Outline.least(source, settings), settings, Workers.of(runner))
        large = max(source.rows, settings.n_points or 0) * len(source.schema.columns) > _IN_MEMORY
        if output and (output.is_zarr or large or place or not runner.shares_memory):
            job = _job(source, settings, marked)
            records = stack.enter_context(lasting_scratch(runner, place, inputs, output, source, job))
            columns: OutputArrays = output.columns()
            if output.work.publishing:
                output.complete()
                return open_result(output.path, places.secrets)
        else:
            records = stack.enter_context(passing_scratch(runner, place, inputs))
            columns = ZarrArrays(records.root / "result") if isinstance(records, ZarrScratch) else OutputArrays()
        summary, model = coordinator.run(runner, records, coordinator.Job(source, marked, settings), columns, callback)

        if output and output.is_zarr and isinstance(columns, ZarrArrays):
            output.publish(columns, summary, model)
            return open_result(output.path, places.secrets) if load else Result({}, summary, model)
        if output:
            output.save(columns.arrays, summary, model)
        arrays = {name: values[:] for name, values in columns.arrays.items() if load or not output}
        return Result(arrays, summary, model)


def denoise(points: Any, n_points: int | None = None, rng: Any = 0, **options: Any) -> Result:
    """Return a clean, even sample of the manifold near `points`, inventing nothing (MLOP).

    The options are those of `repair`, less `holes`.
    """
    if "holes" in options:
        raise InputError("denoise fills no holes: use repair")
    return repair(points, [], n_points, rng, **options)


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

    With `left_open`, the enclosed gaps that it would think too large follow. Other options are those of `repair`.
    """
    source, settings = _prepare(points, rng, options)
    inputs, place = _folders(source, Places(None, scratch, options.get("storage_options"), named=_is_named(points)))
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
    workers: int | None = None,
    memory_limit: str | int | None = None,
    scratch: Place | None = None,
    force: bool = False,
    **options: Any,
) -> Plan:
    """Say what `repair` would need: chunks, halo share, memory a task, scratch space and time.

    It reads a few blocks of the input and writes nothing. It refuses what `repair` would refuse at once, such as a
    chunk that does not fit in a worker's memory.

    Args:
        workers: Plan for this many workers of one thread, in place of the active Client or this machine.
        memory_limit: The memory of each worker, in bytes or as text such as "2GB".
        **options: As for `repair`.
    """
    source, settings = _prepare(points, rng, options | {"n_points": n_points})
    parse_holes(holes, len(source.schema.columns), settings.fill)
    places = Places(store, scratch, options.get("storage_options"), force)
    place = _folders(source, places)[1]
    if store is not None:
        _output(store, source, place, places)
    if workers is not None and not (isinstance(workers, int) and workers > 0):
        raise InputError(f"workers must be a whole number of 1 or more, not {workers!r}")
    crew = Workers.of(runner := Runner())
    if workers:
        crew = Workers(workers, 1, crew.memory and crew.memory // (workers if runner.client is None else 1))
    if memory_limit is not None:
        crew = crew._replace(memory=parse_memory(memory_limit))
    return make_plan(peek(runner, source, settings), settings, crew)


def split_options(rng: Any, options: dict[str, Any]) -> tuple[Settings, dict[str, Any]]:
    """The checked settings, and the options that say how to read the input."""
    names = {field.name for field in fields(Settings)} - {"seed"}
    if unknown := options.keys() - names - set(_READING):
        raise InputError(f"{min(unknown)!r} is not an option; the options are {', '.join(sorted([*names, *_READING]))}")
    settings = Settings(seed=seed_of(rng), **{name: options[name] for name in options.keys() & names})
    return settings, {name: options[name] for name in _READING if name in options}


def _prepare(points: Any, rng: Any, options: dict[str, Any]) -> tuple[Source, Settings]:
    settings, reading = split_options(rng, options)
    return open_source(points, **reading), settings


def _is_named(points: Any) -> bool:
    """A zarr array that was opened by the caller reaches its URL with options of its own."""
    return isinstance(points, str | os.PathLike | list | tuple)


def _folders(source: Source, places: Places) -> tuple[list[Folder], Folder | None]:
    """The inputs that workers must see, and the place for scratch data."""
    place = None if places.scratch is None else Folder.at(places.scratch, places.secrets)
    inputs = [Folder.at(path, places.secrets) for path in source.paths]
    if place and (holder := next((path for path in inputs if is_inside(place, path)), None)):
        raise InputError(f"scratch {place} lies inside the input {holder}: choose another place")
    return [path for path in inputs if path.local or places.named], place


def _output(store: Place, source: Source, scratch: Folder | None, places: Places) -> Output:
    output = Output(store, source.schema, source.paths, places.force, places.secrets)
    if scratch and (is_inside(scratch, output.place) or is_inside(scratch, output.work.folder)):
        raise InputError(f"scratch {scratch} lies inside the output or its working folder: choose another place")
    return output


def _job(source: Source, settings: Settings, holes: list[Hole] | None) -> dict[str, Any]:
    """All that decides a result but the input's values, under the names that an error gives them."""
    return {
        **asdict(settings),
        "the input": [asdict(source.schema), source.rows, len(source.blocks), source.cheap],
        "holes": "auto" if holes is None else [hole.to_json() for hole in holes],
    }
