"""Where a run may write, and the working folder that becomes its result."""

import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ..errors import InputError, StoreError

_MARK = ".rmlop-work"


def check_output(output: Path, inputs: Sequence[str], force: bool, is_result: Callable[[Path], bool]) -> None:
    """Refuse an output that would harm the input or anything that is not ours."""
    real = output.resolve()
    for path in (Path(name).resolve() for name in inputs):
        if real.is_relative_to(path) or path.is_relative_to(real) or (real.exists() and real.samefile(path)):
            raise InputError(f"the output {output} is, holds or lies inside the input {path}: choose another place")
    if not real.parent.is_dir():
        raise InputError(f"the output's folder {output.parent} does not exist")
    if real.is_dir() and not is_result(real):
        raise InputError(f"the output {output} is a folder that is not a result, and is never replaced")
    if real.exists() and not force:
        raise InputError(f"the output {output} exists: replace it with force=True (--force)")


@contextmanager
def working_folder(folder: Path) -> Iterator[Path]:
    """A folder of our own, which is removed afterwards. One that an interrupted run left is cleared first."""
    if folder.exists():
        if not (folder / _MARK).exists():
            raise InputError(f"{folder} is needed for scratch data, and holds something else")
        shutil.rmtree(folder)
    try:
        folder.mkdir(parents=True)
        (folder / _MARK).touch()
    except OSError as error:
        raise StoreError(f"cannot write scratch data in {folder}: {error.strerror}") from None
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def publish(staged: Path, output: Path) -> None:
    """Rename a finished result into place, moving any old one beside `staged`."""
    if output.exists():
        os.replace(output, staged.with_name("replaced"))
    os.replace(staged, output)
