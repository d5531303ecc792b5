"""Where a run may write, and how a finished result takes its place."""

import os
import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress

from rmlop_dask.errors import InputError
from rmlop_dask.io.common.folders import Folder

from .store import METADATA, stored_summary

STAND_INS = {
    **dict.fromkeys([".pcd", ".obj", ".off", ".stl", ".e57", ".ptx"], ".ply"),
    **dict.fromkeys([".tsv", ".txt", ".xyz", ".pts", ".asc", ".pwn"], ".csv"),
}
"""What an output that is named after its input gets, in place of an extension that is only read."""


def check_apart(place: Folder, role: str, inputs: Sequence[str]) -> None:
    """Refuse a place that is, holds or lies inside an input, under whatever name."""
    for source in map(Folder.at, inputs):
        if is_inside(place, source) or is_inside(source, place):
            raise InputError(f"{role} {place} is, holds or lies inside the input {source}: choose another place")


def is_inside(inner: Folder, outer: Folder) -> bool:
    """Whether `inner` is `outer`, or lies in it. Hard links and a disk that ignores case give a file other names."""
    if not (inner.local and outer.local):
        return inner.local == outer.local and address(inner).startswith(address(outer))
    path, exists = inner.path, os.path.exists(outer.path)
    while not (path == outer.path or (exists and os.path.exists(path) and os.path.samefile(path, outer.path))):
        if path == (path := os.path.dirname(path)):
            return False
    return True


def address(place: Folder) -> str:
    """A URL without what may differ between two spellings of it, and with a closing slash."""
    return str(place).partition("://")[2].strip("/") + "/"


def identity(path: str) -> object:
    """The same for every name of a file."""
    if not os.path.exists(path):
        return place.path if (place := Folder.at(path)).local else address(place)
    status = os.stat(path)
    return status.st_dev, status.st_ino


def check_output(
    place: Folder | os.PathLike[str], inputs: Sequence[str], force: bool, is_result: Callable[[Folder], bool]
) -> None:
    """Refuse an output that would harm the input or anything that is not ours, or that exists and is not forced."""
    output = Folder.at(place)
    check_apart(output, "the output", inputs)
    if output.local and not os.path.isdir(parent := os.path.dirname(output.path)):
        raise InputError(f"the output's folder {parent} does not exist")
    kind = output.kind()
    if kind == "directory":
        if not is_result(output):
            raise InputError(f"the output {output} is a folder that is not a result, and is never replaced")
        ours = {METADATA, "model", ".DS_Store", *(stored_summary(output) or {}).get("arrays", ())}
        if force and (added := [name for name in output.names() if name not in ours]):
            raise InputError(f"the output {output} holds {added[0]!r}, which is no part of a result: move that out")
    if kind and not force:
        raise InputError(f"the output {output} exists: replace it with force=True (--force)")


def keep_permissions(old: str, new: str | os.PathLike[str]) -> None:
    """Give a file or folder the group and mode of the one that it replaces, if there is one and the disk allows."""
    with suppress(OSError, LookupError, AttributeError):  # Windows has no groups
        shutil.chown(new, group=os.stat(old).st_gid)
    with suppress(OSError):
        shutil.copymode(old, new)


def publish(staged: Folder, output: Folder, replaced: Folder) -> None:
    """Put the whole result `staged` at `output`. However far this gets, calling it again completes it.

    On a disk the old result moves to `replaced`, and the new one is renamed. An object store cannot rename: the
    new result is copied, its metadata last, and stays whole at `staged` meanwhile.
    """
    metadata = staged.read(METADATA)
    if metadata is None:
        return
    with output.failing("write"):
        if output.local:
            if os.path.lexists(output.path):
                keep_permissions(output.path, staged.path)
                replaced.remove()
                os.replace(output.path, replaced.path)
            os.replace(staged.path, output.path)
            return
        (output / METADATA).remove()
        output.remove()
        (filesystem, source), target = staged.filesystem(), output.filesystem()[1]
        names = [name for name in staged.files() if name != METADATA]
        filesystem.copy([f"{source}/{name}" for name in names], [f"{target}/{name}" for name in names])
        output.write(METADATA, metadata)
