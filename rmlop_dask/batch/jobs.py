"""From paths, globs and manifest entries to jobs, each with an output that is its own."""

import itertools
import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any

from rmlop_dask.errors import InputError
from rmlop_dask.io.common.files import File
from rmlop_dask.io.common.folders import Folder
from rmlop_dask.io.outputs.places import STAND_INS, identity, is_inside
from rmlop_dask.io.outputs.writers import EXTENSIONS

from .receipts import REPORT, read_receipt


@dataclass(frozen=True)
class Job:
    """An input, its output's name, and its options. One that has an `error` cannot run."""

    input: File
    name: str
    options: Mapping[str, Any]
    error: str | None = None


def list_jobs(
    entries: Iterable[Any], folder: Folder, format: str | None, shared: Mapping[str, Any], kept: Sequence[File]
) -> list[Job]:
    """A job for each file that `entries` name. No output is another's, an input, or one of `kept`."""
    extension = None if format is None else "." + str(format).lower().lstrip(".")
    if extension not in (None, *EXTENSIONS):
        raise InputError(f"format must be one of {', '.join(name[1:] for name in EXTENSIONS)}, not {format!r}")
    jobs, seen = [], set()
    for entry in entries:
        for job in _expand(entry, shared):
            if isinstance(entry, Mapping) or job.input.path not in seen:
                jobs.append(job)
                seen.add(job.input.path)
    jobs = _less_outputs(jobs, folder)
    if not jobs:
        raise InputError("the batch is empty: give inputs, or a manifest that lists some")
    return _guarded(_named(jobs, extension), folder, kept)


def _expand(entry: Any, shared: Mapping[str, Any]) -> list[Job]:
    own = {k: v for k, v in entry.items() if v is not None} if isinstance(entry, Mapping) else {"input": entry}
    path, name = own.pop("input", None), own.pop("output", "")
    if not isinstance(path, str | os.PathLike):
        raise InputError(f'a batch takes paths, globs and mappings whose "input" is one, not {type(path).__name__}')
    if "seed" in own:
        own["rng"] = own.pop("seed")
    resized = {"n_points": None, "spacing": None} if own.keys() & {"n_points", "spacing"} else {}
    options = {**shared, **resized, **own}
    pattern = File.at(path, options.get("storage_options"))
    if not isinstance(name, str) or (name and (re.search(r"[/\\]", name) or File(name).suffix not in EXTENSIONS)):
        raise pattern.error(f"output must be a plain file name that ends in one of {', '.join(EXTENSIONS)}")
    try:
        return [Job(file, name, options) for file in pattern.matches()]
    except InputError as error:
        return [Job(pattern, name, options, str(error))]


def _less_outputs(jobs: list[Job], folder: Folder) -> list[Job]:
    """When the batch is run again, a glob may match what it wrote the first time."""
    inputs = {str(job.input) for job in jobs}

    def is_output(place: Folder) -> bool:
        name = PurePath(place.path).name
        if identity(place.path) != identity((folder / name).path):
            return False
        return name == REPORT or read_receipt(folder, name).get("input") in inputs

    return [job for job in jobs if not is_output(Folder.at(job.input.path))]


def _named(jobs: list[Job], extension: str | None) -> list[Job]:
    """Inputs that would share a name add what tells them apart: folders, the extension, and at last a number."""
    given = Counter(job.name.casefold() for job in jobs if job.name)
    if twice := [name for name, count in given.items() if count > 1]:
        raise InputError(f"two inputs have the output {twice[0]!r}: give each a name of its own")
    groups: dict[tuple[str, str], list[int]] = {}
    paths = [PurePath(str(job.input)) for job in jobs]
    for place, (job, path) in enumerate(zip(jobs, paths, strict=True)):
        if not job.name:
            own = job.input.suffix if job.input.suffix in EXTENSIONS else STAND_INS.get(job.input.suffix, ".zarr")
            groups.setdefault((path.stem.casefold(), extension or own), []).append(place)
    named, taken = list(jobs), set(given)
    for (_, suffix), places in sorted(groups.items(), key=lambda group: len(group[1]) > 1):
        for place, stem in zip(places, _apart([paths[place] for place in places]), strict=True):
            names = (f"{stem}{f'-{number}' if number > 1 else ''}{suffix}" for number in itertools.count(1))
            named[place] = replace(jobs[place], name=next(name for name in names if name.casefold() not in taken))
            taken.add(named[place].name.casefold())
    return named


def _apart(paths: list[PurePath]) -> list[str]:
    levels = zip(*(path.parent.parts for path in paths), strict=False)
    common = len(list(itertools.takewhile(lambda parts: len(set(parts)) == 1, levels)))
    folders = [[part for part in path.parent.parts[common:] if not part.endswith(("/", "\\", ":"))] for path in paths]
    stems = ["-".join([*parts, path.stem]) for parts, path in zip(folders, paths, strict=True)]
    counts = Counter(stem.casefold() for stem, _ in set(zip(stems, paths, strict=True)))
    return [
        stem + path.suffix.replace(".", "-") * (counts[stem.casefold()] > 1)
        for stem, path in zip(stems, paths, strict=True)
    ]


def _guarded(jobs: list[Job], folder: Folder, kept: Sequence[File]) -> list[Job]:
    """A job whose output is or holds any input of the batch fails, even under `force`."""
    owners: dict[object, File] = {}
    for file in [*(job.input for job in jobs), *kept]:
        place = Folder.at(file.path)
        if is_inside(folder, place) and place.path != folder.path:
            raise InputError(f"out_dir {folder} lies inside the input {file}: choose another place")
        parents = map(str, PurePath(place.path).parents) if place.local else ()
        owners |= dict.fromkeys(map(identity, [place.path, *parents]), file)
    if owner := owners.get(identity((folder / REPORT).path)):
        raise InputError(f"the report {folder / REPORT} would replace the input {owner}: choose another out_dir")

    def checked(job: Job) -> Job:
        owner = owners.get(identity((folder / job.name).path))
        if job.error or owner is None:
            return job
        return replace(job, error=f"the output would replace the input {owner}: choose another out_dir or format")

    return list(map(checked, jobs))
