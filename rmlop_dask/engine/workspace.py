"""Where a run keeps its data, whether it resumes an earlier one, and what it leaves when it ends."""

import hashlib
import json
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from rmlop_dask.errors import InputError, StoreError
from rmlop_dask.io.common.folders import Folder
from rmlop_dask.io.common.table import Source
from rmlop_dask.io.outputs.outputs import Output
from rmlop_dask.io.scratch.journal import Journal
from rmlop_dask.io.scratch.scratch import DamageError, Scratch, ZarrScratch
from rmlop_dask.io.scratch.spilling import SpillingScratch
from rmlop_dask.io.scratch.work import RELEASE, code_digest

from .stages.survey import is_unchanged
from .tasks.runner import Runner
from .tasks.schedulers import wait_for_worker


@contextmanager
def tidy(place: Folder | None) -> Iterator[None]:
    """Afterwards, remove the folders that had to be made for `place`, if they are empty again."""
    path = Path(place.path) if place and place.local else None
    missing = [folder for folder in (path, *path.parents) if not folder.exists()] if path else []
    try:
        yield
    finally:
        with suppress(OSError):
            for folder in missing:
                folder.rmdir()


@contextmanager
def passing_scratch(runner: Runner, place: Folder | None, inputs: Sequence[Folder]) -> Iterator[Scratch]:
    """Scratch data that end with the run: in `place`, or else in memory as far as they fit, and a temporary folder."""
    if place is None and runner.shares_memory:
        with closing(SpillingScratch()) as spilling:
            yield spilling
        return
    wait_for_worker(runner.client)
    if place is None and not runner.is_local:
        raise InputError("workers on other machines need a place that they all see: give store or scratch")
    root = Folder.temporary(place)
    try:
        with closing(ZarrScratch(root)) as scratch:
            prove_sight(runner, [root], inputs)
            runner.attach(scratch)
            yield scratch
    finally:
        root.remove()


@contextmanager
def lasting_scratch(
    runner: Runner,
    place: Folder | None,
    inputs: Sequence[Folder],
    output: Output,
    source: Source,
    job: Mapping[str, Any],
) -> Iterator[Scratch]:
    """Scratch data and a journal that outlive a failure, and are taken up again if `job` and the input are the same."""
    work = output.work
    described = {**job, "scratch": place and str(place)}
    marks = {name: hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16] for name, value in described.items()}
    marks[RELEASE] = code_digest()
    work.claim()
    resumed = _can_resume(runner, place, inputs, output, source, marks)
    if resumed:
        work.take_over()
    else:
        output.complete()
        work.begin(marks, place)
    journal, scratch = work.journal(), None
    try:
        scratch = ZarrScratch(work.scratch(place))
        if runner.shares_memory:  # this process may hold as much as it would with no output
            scratch.most_cached = SpillingScratch.most_cached
        if not resumed:
            output.check()
            prove_sight(runner, [work.run, scratch.root], inputs)
        scratch.drop("arguments")
        runner.attach(scratch, journal)
        yield scratch
    except BaseException as error:
        _leave(error, output, place, journal, resumed)
        raise
    finally:
        if scratch is not None:
            scratch.close()
    work.fence()
    work.clear(place)


def prove_sight(runner: Runner, folders: Sequence[Folder], inputs: Sequence[Folder]) -> None:
    """Have every worker prove that it sees the input, and reads and writes the same folders as this process."""
    if runner.client is None:
        return
    wait_for_worker(runner.client)
    proofs = [folder / f"proof-{uuid.uuid4().hex}" for folder in folders]
    try:
        for proof in proofs:
            proof.create()
            proof.write("asked", b"?")
        faults = runner.client.run(_first_fault, _release(), proofs, inputs, on_error="ignore")
    finally:
        for proof in proofs:
            proof.remove()
    for worker, fault in faults.items():
        if fault:
            raise StoreError(f"worker {worker} {fault}")


def _release() -> str:
    return f"{version('rmlop-dask')} (code {code_digest()})"


def _first_fault(release: str, proofs: Sequence[Folder], inputs: Sequence[Folder]) -> str | None:
    if (own := _release()) != release:
        return f"has rmlop-dask {own}, and this process {release}: install the same release everywhere"
    remedy = "use a place that all workers share"
    try:
        for proof in proofs:
            if not proof.read("asked"):
                return f"cannot see the store {str(proof).rpartition('/')[0]}: {remedy}"
            proof.write("answered", b"!")
        return next((f"cannot see the input {place}: {remedy}" for place in inputs if not place.kind()), None)
    except StoreError as error:
        return str(error)


def _can_resume(
    runner: Runner,
    place: Folder | None,
    inputs: Sequence[Folder],
    output: Output,
    source: Source,
    marks: Mapping[str, str],
) -> bool:
    """Whether the working folder holds this very job. One that holds another is refused, unless forced."""
    work = output.work
    earlier = work.manifest.get("job")
    if not earlier or (output.force and work.manifest.get("damaged")) or not (journal := work.journal()).entries:
        return False
    if work.other_release and not output.force:
        raise InputError(
            f"{work.folder} holds an unfinished run that another release of rmlop-dask began, and only that one "
            "resumes it: start afresh with force=True (--force)"
        )
    changed = [name for name, mark in marks.items() if earlier.get(name) != mark]
    if not changed:
        scratch = ZarrScratch(work.scratch(place))
        prove_sight(runner, [work.run, scratch.root], inputs)
        runner.attach(scratch)
        try:
            censuses = journal.recall(0)[0]
            if not censuses:
                raise DamageError(f"the journal in {work.run} has lost its first entry")
        except DamageError as error:
            if output.force or work.publishing:
                return False
            raise _damaged(error) from None
        changed = [] if is_unchanged(runner, scratch, source, censuses) else ["the input"]
    if changed and not output.force:
        raise InputError(
            f"{work.folder} holds an unfinished run, and {', '.join(changed)} changed since: "
            "run it as before to resume, or discard it with force=True (--force)"
        )
    return not changed


def _leave(error: BaseException, output: Output, place: Folder | None, journal: Journal, resumed: bool) -> None:
    """After a failure, keep what a resume can use. Input that is refused leaves nothing."""
    work = output.work
    with suppress(StoreError):
        if not work.is_owned():
            work.abandon()
            return
        if not journal.entries or (isinstance(error, InputError) and not resumed and not _is_written(journal)):
            work.clear(place)
            return
        if isinstance(error, DamageError):
            work.note(damaged=True)
    if isinstance(error, DamageError):
        raise _damaged(error) from None
    if isinstance(error, StoreError):
        raise StoreError(f"{error}; progress is kept, and the same job resumes it") from None


def _is_written(journal: Journal) -> bool:
    """Whether the result was made, so that what is refused is its place and not the input."""
    return journal.progress()["stage"] == "write"


def _damaged(error: DamageError) -> DamageError:
    return DamageError(f"{error}: restore it and run again, or start afresh with force=True (--force)")
