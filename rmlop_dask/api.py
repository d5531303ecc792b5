"""The three verbs: repair, denoise and find_holes."""

import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from .engine import coordinator
from .engine.runner import Progress, Runner
from .engine.stepping import Step
from .errors import InputError
from .io.outputs import Output
from .io.places import working_folder
from .io.scratch import Scratch, ZarrScratch
from .io.sources import open_source
from .io.store import Columns, ZarrColumns, open_arrays
from .io.table import Source
from .params import Hole, Settings, parse_holes, seed_of
from .progress import progress_bar
from .result import Place, Result, open_result

_READING = ("columns", "classes", "attributes", "labels", "measurements", "key", "storage_options")
_IN_MEMORY = 1 << 24  # a file of up to this many coordinates is repaired into a file without scratch data on disk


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
        n_points: Rows of the result; by default as many as the input has distinct valid rows.
        rng: A seed, or anything that `numpy.random.default_rng` takes.
        store: Where the result goes: a zarr folder, or a file in the format of its extension.
        chunk_size: Output points in a chunk, on average.
        neighbors: "exact", "approximate" (pynndescent), or "auto".
        scratch: A folder for scratch data that all workers see; by default they lie beside `store`.
        force: Replace an existing result at `store`.
        load: When `store` is a file, whether the returned result holds the arrays too, or only the summary.
        progress: Whether to show a bar (by default, on a terminal or in a notebook), or a function to tell.
        callback: Called with each `Step`. If it returns true the steps end, and the run goes on to its result.
        **options: Any other field of `Settings`, and how to read the input: `columns`, `classes`,
            `attributes`, `labels`, `measurements`, `key` and `storage_options`.
    """
    source, settings = _prepare(
        points, rng, options | {"n_points": n_points, "chunk_size": chunk_size, "neighbors": neighbors}
    )
    marked = parse_holes(holes, len(source.schema.columns), settings.fill)
    with ExitStack() as stack:
        output = None if store is None else stack.enter_context(Output(store, source.schema, source.paths, force))
        runner = Runner(stack.enter_context(progress_bar(progress)))
        large = max(source.rows, settings.n_points or 0) * len(source.schema.columns) > _IN_MEMORY
        staged = output if output and (output.is_zarr or large or not runner.shares_memory) else None
        records = stack.enter_context(_scratch(runner, scratch, staged))
        columns = Columns()
        if isinstance(records, ZarrScratch):
            columns = staged.columns if staged else ZarrColumns(records.root / "result")
        summary, model = coordinator.run(runner, records, source, marked, settings, columns, callback)

        if output and output.is_zarr:
            output.publish(summary, model)
            return open_result(output.path)
        arrays = open_arrays(columns.root, list(columns.arrays)) if isinstance(columns, ZarrColumns) else columns.arrays
        if output:
            output.save(arrays, summary, model)
        return Result(
            {name: np.asarray(values) for name, values in arrays.items() if load or not output}, summary, model
        )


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
) -> list[Hole]:
    """List the holes that `repair` would fill unasked, largest first. The list, or part of it, serves as `holes`.

    With `left_open`, the enclosed gaps that it would think too large follow. Other options are those of `repair`.
    """
    source, settings = _prepare(points, rng, options)
    with progress_bar(progress) as bar, _scratch(runner := Runner(bar), scratch, None) as records:
        found, left = coordinator.find(runner, records, source, settings)
    return found + left if left_open else found


def _prepare(points: Any, rng: Any, options: dict[str, Any]) -> tuple[Source, Settings]:
    names = {field.name for field in fields(Settings)} - {"seed"}
    if unknown := options.keys() - names - set(_READING):
        raise InputError(f"{min(unknown)!r} is not an option; the options are {', '.join(sorted([*names, *_READING]))}")
    settings = Settings(seed=seed_of(rng), **{name: options[name] for name in options.keys() & names})
    return open_source(points, **{name: options[name] for name in _READING if name in options}), settings


@contextmanager
def _scratch(runner: Runner, place: Place | None, output: Output | None) -> Iterator[Scratch]:
    """Scratch data in `place`, or beside the output, or else in memory or a temporary folder."""
    if place is None and output is not None:
        yield ZarrScratch(output.work / "scratch")
    elif place is None and runner.shares_memory:
        yield Scratch()
    elif place is None and not runner.is_local:
        raise InputError("workers on other machines need a place that they all see: give store or scratch")
    else:
        parent = Path(tempfile.gettempdir() if place is None else place).expanduser().absolute()
        with working_folder(parent / f"rmlop-{uuid.uuid4().hex}") as folder:
            yield ZarrScratch(folder)
