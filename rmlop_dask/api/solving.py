"""From an opened input to a result: where a job keeps its scratch data and its output, and which run it takes."""

from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from dataclasses import asdict
from typing import Any, NamedTuple

from rmlop_dask.engine import coordinator, filling, smoothing
from rmlop_dask.engine.coordinator import Job
from rmlop_dask.engine.planning import Workers, make_plan
from rmlop_dask.engine.queries.meshing import Sample, add_mesh
from rmlop_dask.engine.stages.costs import FEWEST_ROWS, Outline
from rmlop_dask.engine.stages.stepping import Step
from rmlop_dask.engine.tasks.runner import Runner
from rmlop_dask.engine.tiling.writing import write_tiles
from rmlop_dask.engine.workspace import lasting_scratch, passing_scratch, tidy
from rmlop_dask.errors import InputError
from rmlop_dask.io.common.folders import Folder
from rmlop_dask.io.common.table import Source
from rmlop_dask.io.outputs.outputs import Output
from rmlop_dask.io.outputs.places import is_inside
from rmlop_dask.io.outputs.store import OutputArrays, ZarrArrays
from rmlop_dask.io.outputs.tile_folder import TileFolder
from rmlop_dask.io.scratch.scratch import ZarrScratch
from rmlop_dask.params import Settings, parse_marks
from rmlop_dask.results.result import Place, Result, open_result

from .meshes import wanted_of
from .options import holes_for

_IN_MEMORY = 1 << 24  # a file of up to this many coordinates is repaired into a file without scratch data on disk


class Places(NamedTuple):
    """Where a job may write. `named` says that its input was given by paths, which `secrets` open too."""

    store: Place | None
    scratch: Place | None
    secrets: Any
    force: bool = False
    named: bool = True
    out_dir: Place | None = None


def make_job(verb: str, source: Source, holes: Any, settings: Settings) -> Job:
    """The job, with its holes checked."""
    marks, finding = parse_marks(holes_for(verb, holes), len(source.schema.columns), settings.fill)
    return Job(source, marks, settings, finding)


def solve(
    runner: Runner, verb: str, job: Job, places: Places, *, load: bool, callback: Callable[[Step], object] | None = None
) -> Result:
    """Run a verb."""
    source, settings = job.source, job.settings
    inputs, place = checked_folders(source, places)
    output = checked_output(source, place, places)
    wanted = wanted_of(verb, settings, len(source.schema.columns), output)
    tiles = output if isinstance(output, TileFolder) else None
    with tidy(place), tidy(tiles.place if tiles else None), ExitStack() as stack:
        stack.enter_context(output or nullcontext())
        if runner.client is not None and source.rows >= FEWEST_ROWS:  # a job that cannot fit is not even read
            make_plan(Outline.least(source, settings), settings, Workers.of(runner))
        large = max(source.rows, settings.n_points or 0) * len(source.schema.columns) > _IN_MEMORY
        if output and (output.is_zarr or tiles or large or place or not runner.shares_memory):
            records = stack.enter_context(lasting_scratch(runner, place, inputs, output, source, _marks(verb, job)))
            columns: OutputArrays = output.columns()
            if output.work.publishing:
                output.complete()
                return open_result(output.path, places.secrets)
        else:
            records = stack.enter_context(passing_scratch(runner, place, inputs))
            columns = ZarrArrays(records.root / "result") if isinstance(records, ZarrScratch) else OutputArrays()
        if verb == "smooth":
            summary, model = smoothing.run(runner, records, job, columns)
        elif verb == "fill":
            summary, model = filling.run(runner, records, job, columns)
        else:
            summary, model = coordinator.run(runner, records, job, columns, callback)
        summary = {"verb": verb} | summary
        if any(wanted):
            faces = add_mesh(runner, records, Sample(dict(columns.arrays), summary, model), wanted, columns)
            summary["counts"] |= {"faces": faces} if wanted.faces else {}

        if output and output.is_zarr and isinstance(columns, ZarrArrays):
            output.publish(columns, summary, model)
            return open_result(output.path, places.secrets) if load else Result({}, summary, model)
        if tiles:
            keeps_rows = not Result({}, summary, model).is_sample
            summary["counts"] |= write_tiles(runner, records, source, columns.arrays, tiles, keeps_rows)
        elif output:
            summary["counts"] |= output.save(columns.arrays, summary, model)
        arrays = {name: values[:] for name, values in columns.arrays.items() if load or not output}
        return Result(arrays, summary, model)


def checked_folders(source: Source, places: Places) -> tuple[list[Folder], Folder | None]:
    """The inputs that workers must see, and the place for scratch data."""
    place = None if places.scratch is None else Folder.at(places.scratch, places.secrets)
    inputs = [Folder.at(path, places.secrets) for path in source.paths]
    if place and (holder := next((path for path in inputs if is_inside(place, path)), None)):
        raise InputError(f"scratch {place} lies inside the input {holder}: choose another place")
    return [path for path in inputs if path.local or places.named], place


def checked_output(source: Source, scratch: Folder | None, places: Places) -> Output | None:
    """The output, if there is one. It must not hold the scratch data."""
    if places.store is not None and places.out_dir is not None:
        raise InputError("store is one output, and out_dir a file for each tile: give one")
    if places.store is not None:
        output = Output(places.store, source.schema, source.paths, places.force, places.secrets)
    elif places.out_dir is not None:
        output = TileFolder(places.out_dir, source, places.force, places.secrets)
    else:
        return None
    if scratch and (is_inside(scratch, output.place) or is_inside(scratch, output.work.folder)):
        raise InputError(f"scratch {scratch} lies inside the output or its working folder: choose another place")
    return output


def _marks(verb: str, job: Job) -> dict[str, Any]:
    """All that decides a result but the input's values, under the names that an error gives them."""
    source = job.source
    return {
        "the verb": verb,
        **asdict(job.settings),
        "the input": [asdict(source.schema), source.rows, len(source.blocks), source.cheap],
        "holes": ["auto"] * job.finding + [hole.to_json() for hole in job.holes],
    }
