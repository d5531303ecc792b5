"""Running a batch: small files side by side, large ones each on the whole scheduler, and a report of all."""

import json
import logging
import os
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from functools import partial
from importlib.metadata import version
from typing import Any, Literal

from rmlop_dask.api.options import holes_for, split_options
from rmlop_dask.api.solving import Places, make_job, solve
from rmlop_dask.engine.tasks.runner import Progress, Runner
from rmlop_dask.engine.whole_jobs import Halt, InlineRunner, side_by_side, whole_job_bytes, whole_job_limit
from rmlop_dask.engine.workspace import prove_sight
from rmlop_dask.errors import InputError, RmlopError
from rmlop_dask.io.common.files import File
from rmlop_dask.io.common.folders import Folder
from rmlop_dask.io.inputs.sources import open_source
from rmlop_dask.params import read_holes, seed_of
from rmlop_dask.progress import progress_bar
from rmlop_dask.results.result import Place

from .jobs import Job, list_jobs
from .manifest import read_manifest
from .receipts import RECEIPTS, REPORT, fingerprint, read_receipt, stamp, write_receipt

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    """What became of one file of a batch: a line of its report.

    Attributes:
        status: "done"; "skipped", with the figures of the earlier run that did it; "failed"; or, in the report of
            an interrupted batch, "not run".
        seconds: The time to read, repair and write it.
    """

    input: str
    output: str
    status: Literal["done", "skipped", "failed", "not run"]
    error: str | None = None
    seconds: float | None = None
    dimension: int | None = None
    noise: float | None = None
    counts: dict[str, int] = field(default_factory=dict, repr=False)
    holes: list[dict[str, Any]] = field(default_factory=list, repr=False)
    left_open: list[dict[str, Any]] = field(default_factory=list, repr=False)
    changes: dict[str, float] = field(default_factory=dict, repr=False)

    def to_json(self) -> dict[str, Any]:
        """The outcome as JSON values."""
        return asdict(self)


def repair_many(
    inputs: Any = (),
    *,
    out_dir: Place,
    manifest: Place | None = None,
    format: str | None = None,
    verb: str = "repair",
    holes: Any = "auto",
    rng: Any = 0,
    scratch: Place | None = None,
    force: bool = False,
    progress: bool | Callable[[Progress], None] | None = None,
    **options: Any,
) -> list[Outcome]:
    """Repair each file as a cloud of its own, in parallel, and write `report.jsonl` beside the outputs.

    A file that fails raises nothing: its `Outcome` says why. The same call again does only what is not done, or
    whose input or options have changed.

    Args:
        inputs: A path or a glob, or a list of them. An entry may be a mapping with the keys `input`, `output`
            (a name in `out_dir`), `holes`, `seed` and any other option, which hold for that input alone.
        out_dir: The folder or URL for the outputs, each of which takes its input's stem.
        manifest: A JSON or JSON Lines file of further such entries.
        format: The outputs' extension; by default the input's own, or the nearest that can be written.
        verb: "repair", "denoise", "smooth" or "fill": what is done to each file.
        force: Also replace outputs that the batch did not write, or that were changed since.
        **options: As for `repair`, for every file.
    """
    shared = options | {"verb": verb, "rng": seed_of(rng), "holes": _listed(holes)}
    split_options(verb, shared["rng"], options)
    holes_for(verb, shared["holes"])
    secrets = options.get("storage_options")
    entries = [inputs] if isinstance(inputs, str | os.PathLike | Mapping) else list(inputs)
    kept = [] if manifest is None else [File.at(manifest, secrets)]
    folder = Folder.at(out_dir, secrets)
    if folder.kind() == "file":
        raise InputError(f"out_dir {folder} is a file, and must be a folder")
    jobs = list_jobs(entries + [entry for file in kept for entry in read_manifest(file)], folder, format, shared, kept)
    if (folder / REPORT).kind() and not (folder / RECEIPTS).kind() and not force:
        raise InputError(f"{folder / REPORT} exists, and no batch wrote it: replace it with force=True (--force)")
    folder.create()
    folder.write(f"{RECEIPTS}/README", b"Receipts by which `rmlop batch` knows the outputs that it wrote.\n")
    for written in folder, folder / RECEIPTS:
        written.remove_unfinished()
    runner = Runner()
    prove_sight(runner, [folder], [])
    outcomes = [Outcome(str(job.input), str(folder / job.name), "not run") for job in jobs]
    large: list[int] = []
    with progress_bar(progress) as bar:
        done = 0

        def show(_: object = None) -> None:
            if bar:
                bar(Progress("files", done, len(jobs)))

        def finished(place: int, outcome: Outcome | RmlopError | None) -> None:
            nonlocal done
            if outcome is None:
                large.append(place)
                return
            outcomes[place] = outcome if isinstance(outcome, Outcome) else _failed(jobs[place], folder, outcome)
            done += 1
            show()

        try:
            show()
            side_by_side(
                runner, partial(_as_one_task, folder, force, whole_job_limit(runner, len(jobs))), jobs, finished
            )
            for place in sorted(large):
                finished(place, _attempt(jobs[place], folder, force, Runner(show), scratch))
        finally:
            folder.write(REPORT, "".join(f"{json.dumps(outcome.to_json())}\n" for outcome in outcomes).encode())
    return outcomes


def _listed(holes: Any) -> Any:
    """Holes with a file's entries in place of its path, so that a change in it is noticed."""
    if isinstance(holes, str | os.PathLike):
        return "auto" if str(holes).lower() == "auto" else read_holes(holes)
    return list(holes) if hasattr(holes, "__next__") else holes


def _as_one_task(folder: Folder, force: bool, room: float, job: Job, halted: Halt) -> Outcome | None:
    return _attempt(job, folder, force, InlineRunner(halted), None, room)


def _attempt(
    job: Job, folder: Folder, force: bool, runner: Runner, scratch: Place | None, room: float | None = None
) -> Outcome | None:
    """The job's outcome, or None if it needs more than `room` bytes. Whatever goes wrong is its failure alone."""
    try:
        return _run(job, folder, force, runner, scratch, room)
    except Exception as error:
        if not isinstance(error, RmlopError):
            logger.debug("%s failed", job.input, exc_info=True)
        return _failed(job, folder, error)


def _failed(job: Job, folder: Folder, error: Exception) -> Outcome:
    cause = str(error) if isinstance(error, RmlopError) else f"{type(error).__name__}: {job.input.explain(error)}"
    return Outcome(str(job.input), str(folder / job.name), "failed", cause)


def _run(
    job: Job, folder: Folder, force: bool, runner: Runner, scratch: Place | None, room: float | None
) -> Outcome | None:
    if job.error:
        raise InputError(job.error)
    start, options, output = time.perf_counter(), dict(job.options), folder / job.name
    verb, holes = options.pop("verb"), _listed(options.pop("holes"))
    settings, reading = split_options(verb, options.pop("rng"), options)
    secrets = reading.pop("storage_options", None)
    claim = {"input": str(job.input)}
    mark = fingerprint([claim, stamp(job.input), verb, holes, asdict(settings), reading, version("rmlop-dask")])
    receipt, present = read_receipt(folder, job.name), _present(output)
    if present and (receipt.get("job"), receipt.get("stamp")) == (mark, present):
        return Outcome(str(job.input), str(output), "skipped", **receipt["figures"])
    if present and not force:
        _check_ours(output, present, receipt, claim["input"])

    source = open_source(job.input.path, storage_options=secrets, **reading)
    if (
        room is not None
        and whole_job_bytes(max(source.rows, settings.n_points or 0), len(source.schema.columns)) > room
    ):
        return None
    write_receipt(folder, job.name, claim)  # so that an output is known as ours even if this process is killed
    try:
        places = Places(output.path, scratch, secrets, force or receipt.get("input") == claim["input"])
        summary = solve(runner, verb, make_job(verb, source, holes, settings), places, load=False).summary
    except BaseException:
        if _present(output) == present:
            write_receipt(folder, job.name, receipt)
        raise
    figures = {name: summary[name] for name in ("counts", "holes", "left_open", "changes") if name in summary}
    figures |= {name: summary["estimates"][name] for name in ("dimension", "noise")}
    figures = json.loads(json.dumps(figures)) | {"seconds": round(time.perf_counter() - start, 3)}
    write_receipt(folder, job.name, claim | {"job": mark, "stamp": stamp(output), "figures": figures})
    return Outcome(str(job.input), str(output), "done", **figures)


def _present(output: Folder) -> str | None:
    return stamp(output) if output.kind() else None


def _check_ours(output: Folder, present: str, receipt: Mapping[str, Any], source: str) -> None:
    """Refuse to replace anything but what the batch itself made of this input."""
    if not receipt:
        fault = "exists, and no batch wrote it"
    elif receipt.get("input") != source:
        fault = f"was made from another input, {receipt.get('input')}"
    elif receipt.get("stamp", present) != present:
        fault = "has changed since the batch wrote it"
    else:
        return
    raise InputError(f"the output {output} {fault}: move it away, or replace it with force=True (--force)")
