"""`INPUT... OUTPUT`, and the guard against a forgotten OUTPUT, which would make the last input the output."""

import functools
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import click

from rmlop_dask.errors import InputError, RmlopError

from .options import Command

if TYPE_CHECKING:
    from rmlop_dask.io.common.folders import Folder

# What tells the tiles of one cloud apart: a number, a lone letter, or a side.
_SIDES = "north|south|east|west|[ns][ew]|left|right|top|bottom|upper|lower|front|back"
_COUNTER = re.compile(rf"\d+|(?<![a-z])(?:[a-z]|(?:{_SIDES})+)(?![a-z])")
_SIGNS = {"hole", "uncertainty", "distance", "outlier"}  # columns that show a file to be a result


def inputs_and_output(adds_columns: bool = True, tiles: bool = False) -> Callable[[Command], Command]:
    """Give a command the arguments `inputs` and `output`, from `INPUT... OUTPUT` or `INPUT... -o OUTPUT`.

    `adds_columns` says that the command's outputs always have a column of ours, where their format has columns.
    With `tiles` it also takes `INPUT... --out-dir DIR`, and then `output` is None.
    """

    def decorate(command: Command) -> Command:
        @click.argument("paths", metavar="INPUT... OUTPUT", nargs=-1, required=True)
        @click.option("-o", "--output", metavar="OUTPUT", help="Name the output here; every other path is an input.")
        @functools.wraps(command)
        def split(paths: tuple[str, ...], output: str | None, **options: Any) -> Any:
            if options.get("out_dir") is not None:
                if output is not None:
                    raise click.UsageError("--output is one file, and --out-dir a file for each tile: give one.")
            elif output is None:
                if len(paths) < 2:
                    raise click.UsageError("Missing argument 'OUTPUT'.")
                paths, output = paths[:-1], paths[-1]
                _check_last(paths, output, adds_columns, options.get("storage_options"))
            return command(inputs=paths, output=output, **options)

        out_dir = click.option("--out-dir", metavar="DIR", help="In place of OUTPUT, write a file for each INPUT here.")
        return out_dir(split) if tiles else split

    return decorate


def _check_last(inputs: Sequence[str], output: str, adds_columns: bool, secrets: Mapping[str, Any] | None) -> None:
    from rmlop_dask.io.common.folders import Folder
    from rmlop_dask.io.scratch.work import Work

    last = Folder.at(output, secrets)
    if not last.kind():
        suspect = "*" in os.path.basename(str(last))
    else:
        others = [Folder.at(path, secrets) for path in inputs]
        if last in others:  # every command refuses that, and says why
            return
        suspect = not Work(last).manifest and _may_be_input(last, others, adds_columns)
    if suspect:
        raise InputError(
            f"{last} looks like one more input, so the output seems to be missing: add it, or name it with -o OUTPUT"
        )


def _may_be_input(last: "Folder", others: Sequence["Folder"], adds_columns: bool) -> bool:
    """Whether an existing path is more likely a tile than an earlier output."""
    signs = _signs(last)
    if signs and signs - (_signs(others[-1]) or set()):
        return False
    if any(_series(last) == _series(other) for other in others):
        return True
    foreign = adds_columns and last.suffix != ".npy" and not signs
    if len(others) > 1:
        start = os.path.commonprefix(list(map(str, others)))  # noqa: RUF071  # as a glob compares them
        return foreign or (
            str(last).startswith(start.rstrip("0123456789")) and last.suffix in {other.suffix for other in others}
        )
    beside = (os.path.dirname(str(last)), last.suffix) == (os.path.dirname(str(others[0])), others[0].suffix)
    return foreign and beside and signs is not None


def _series(place: "Folder") -> str:
    return _COUNTER.sub("#", str(place).lower())


def _signs(place: "Folder") -> set[str] | None:
    """The columns of a result that a cloud has, or None if it cannot be opened as a cloud."""
    from rmlop_dask.io.inputs.sources import open_source
    from rmlop_dask.io.outputs.store import stored_summary

    try:
        if place.kind() == "directory" and stored_summary(place):
            return set(_SIGNS)
        schema = open_source(place.path, storage_options=place.options).schema
    except RmlopError:
        return None
    return _SIGNS & {*schema.columns, *schema.kinds}
