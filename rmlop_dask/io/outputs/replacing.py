"""A file that appears whole or not at all, and of which a killed run leaves nothing that the next will not remove."""

import io
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from rmlop_dask.errors import StoreError
from rmlop_dask.io.common.folders import UNFINISHED, Folder
from rmlop_dask.io.scratch.work import Work

from .places import keep_permissions

_COPY_BYTES = 8 << 20  # read at a time for an upload: more saves calls, and costs memory


@contextmanager
def replacing(file: Folder, work: Work | None = None) -> Iterator[BinaryIO]:
    """A stream whose content becomes `file` if all goes well. `work` is the file's working folder, if a run has it."""
    try:
        with _renamed(file, work or Work(file)) if file.local else _uploaded(file) as stream:
            yield stream
    except StoreError:
        raise
    except OSError as error:
        raise StoreError(f"{file}: cannot be written: {file.explain(error)}") from None


@contextmanager
def _renamed(file: Folder, work: Work) -> Iterator[BinaryIO]:
    staged = Path(work.folder.path, f"{UNFINISHED}output")
    with ExitStack() as stack:
        if not work.is_locked:
            stack.callback(work.release)
            work.claim()
        stack.callback(staged.unlink, missing_ok=True)
        with _watched(staged) as stream:
            keep_permissions(file.path, staged)
            yield stream
        os.replace(staged, file.path)


@contextmanager
def _uploaded(file: Folder) -> Iterator[BinaryIO]:
    """LAS goes back to its header, so the file is first written on a disk: with no name, so that it ends with us."""
    with tempfile.TemporaryFile() as spool, _watched(os.dup(spool.fileno())) as stream:
        yield stream
        stream.seek(0)
        with file.failing("write"):
            filesystem, path = file.filesystem()
            _abort_uploads(filesystem, path)
            target = filesystem.open(path, "wb", autocommit=False)
            try:
                with target:
                    shutil.copyfileobj(stream, target, _COPY_BYTES)
                target.commit()
            except BaseException:
                with suppress(Exception):
                    target.discard()
                raise


def _abort_uploads(filesystem: Any, path: str) -> None:
    """S3 keeps, and charges for, the parts of an upload that was killed, and shows them in no listing."""
    if hasattr(filesystem, "call_s3"):
        bucket, key, _ = filesystem.split_path(path)
        with suppress(OSError):  # the right to write does not bring the right to list uploads
            for upload in filesystem.call_s3("list_multipart_uploads", Bucket=bucket, Prefix=key).get("Uploads", ()):
                if upload["Key"] == key:
                    filesystem.call_s3("abort_multipart_upload", Bucket=bucket, Key=key, UploadId=upload["UploadId"])


class _WatchedFile(io.FileIO):
    """Remembers why a write failed."""

    failure: OSError | None = None

    def write(self, content: Any) -> int:
        try:
            return super().write(content)
        except OSError as error:
            self.failure = error
            raise


@contextmanager
def _watched(file: Path | int) -> Iterator[BinaryIO]:
    """Open a file. If a write fails, that is the error, whatever a library makes of it: LAZ's drops the cause."""
    raw = _WatchedFile(file, "w+")
    try:
        with io.BufferedRandom(raw) as stream:
            yield stream
    finally:
        if raw.failure:
            raise raw.failure from None
