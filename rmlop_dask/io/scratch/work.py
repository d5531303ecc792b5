"""The working folder beside an output: who owns it, which job it is for, and how far that has come."""

import functools
import hashlib
import json
import os
import re
import uuid
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from rmlop_dask.errors import InputError, StoreError
from rmlop_dask.io.common.folders import UNFINISHED, Folder

from .journal import Journal

_MANIFEST, _LOCK = "run.json", "lock"
_RUN = re.compile("rmlop-[0-9a-f]{32}")

RELEASE = "the release"
"""The entry of a job that holds `code_digest()`."""


@functools.cache
def code_digest() -> str:
    """Changes with any of the package's source, and so with the layout of its scratch records and journals."""
    sources = sorted(Path(__file__).parents[2].rglob("*.py"))
    return hashlib.sha256("".join(path.read_text("utf-8") for path in sources).encode()).hexdigest()[:16]


def run_name() -> str:
    """A name that no other run's folder has."""
    return f"rmlop-{uuid.uuid4().hex}"


class Work:
    """`OUTPUT.partial`, which holds a manifest and one run's folder: its journal, scratch data and result to be.

    On a disk, a lock keeps a second run out. An object store has no locks, so there the newer run takes over, and
    the older one stops at its next commit. Runs of one job write the same bytes, and other jobs other folders.
    """

    def __init__(self, output: Folder) -> None:
        self.folder = Folder(f"{output.path}.partial", output.options)
        self._owner, self._lock = uuid.uuid4().hex, None
        self.manifest = self._read_manifest()

    @property
    def run(self) -> Folder:
        """The folder of the manifest's run."""
        return self.folder / self.manifest["run"]

    @property
    def publishing(self) -> bool:
        """Whether the run's result is whole, and was on its way to the output."""
        return bool(self.manifest.get("publishing"))

    @property
    def is_locked(self) -> bool:
        """Whether we hold the folder's lock."""
        return self._lock is not None

    @property
    def other_release(self) -> bool:
        """Whether other code began the manifest's run, so that this code cannot read its data."""
        return bool(self.manifest["job"].get(RELEASE) != code_digest())

    def scratch(self, place: Folder | None) -> Folder:
        """Where the run's scratch data are, given the place that the user chose for them."""
        return self.run / "scratch" if place is None else place / self.manifest["run"]

    def journal(self) -> Journal:
        """The run's journal, as it is now."""
        return Journal(self.run / "journal", self.fence)

    def claim(self) -> None:
        """Make the folder if need be, and lock it."""
        foreign = [name for name in self.folder.names() if not self._is_ours(name)]
        if foreign or self.folder.kind() == "file":
            raise InputError(f"{self.folder} is needed for scratch data, and holds something else")
        self.folder.create()
        if self.folder.local:
            import locket

            with self.folder.failing("lock"):
                lock = locket.lock_file(f"{self.folder.path}/{_LOCK}", timeout=0)
                try:
                    lock.acquire()
                except locket.LockError:
                    raise StoreError(f"another run is writing in {self.folder}: wait for it, or stop it") from None
            self._lock = lock
            self.folder.remove_unfinished()
        self.manifest = self._read_manifest()

    def release(self) -> None:
        """Unlock the folder, and remove it if it holds no run."""
        if self._lock is not None:
            if self.folder.names() == [_LOCK]:
                with suppress(OSError):
                    os.remove(f"{self.folder.path}/{_LOCK}")
                    os.rmdir(self.folder.path)
            self._lock.release()
            self._lock = None

    def begin(self, job: Mapping[str, str], scratch: Folder | None = None) -> None:
        """Remove any earlier run, and start one whose `job` says what decides its result."""
        self.clear(scratch)
        self.manifest = {"run": run_name(), "job": dict(job), "scratch": scratch and str(scratch)}
        self.take_over()
        (self.run / "journal").create()

    def take_over(self) -> None:
        """Make the manifest's run ours."""
        self.manifest["owner"] = self._owner
        self.folder.write(_MANIFEST, json.dumps(self.manifest).encode())

    def note(self, **facts: Any) -> None:
        """Add to the manifest."""
        self.fence()
        self.manifest |= facts
        self.take_over()

    def is_owned(self) -> bool:
        """Whether the manifest's run is ours."""
        return self._read_manifest().get("owner") == self._owner

    def abandon(self) -> None:
        """Remove what we wrote after another job's run took over."""
        if self._read_manifest().get("run") != self.manifest["run"]:
            self.run.remove()

    def fence(self) -> None:
        """Stop, if the run is no longer ours."""
        if not self.is_owned():
            raise StoreError(f"another run has taken over {self.folder}, so this one stops")

    def clear(self, scratch: Folder | None = None) -> None:
        """Remove all of a run, in an order that leaves nothing misleading if this is cut short. It needs no space."""
        if self.manifest:
            (self.run / "result/zarr.json").remove()
            if not self.publishing:
                (self.run / "journal").remove()
            noted = self.manifest.get("scratch")
            if noted and (noted == str(scratch) or "://" not in noted):
                self.scratch(scratch if noted == str(scratch) else Folder.at(noted)).remove()
            for name in ("scratch", "result", "replaced"):
                (self.run / name).remove()
        for name in self.folder.names():
            if self._is_ours(name) and name not in (_MANIFEST, _LOCK):
                (self.folder / name).remove()
        (self.folder / _MANIFEST).remove()
        self.manifest = {}

    def progress(self) -> dict[str, Any] | None:
        """How far the unfinished run is, if there is one."""
        if not self.manifest.get("job"):
            return None
        state = self.journal().progress() | ({"stage": "publish", "round": 0} if self.publishing else {})
        faults = {"damaged": "damaged" in self.manifest, "other_release": self.other_release}
        return {"status": "unfinished", "folder": str(self.folder), **faults, **state}

    def _is_ours(self, name: str) -> bool:
        if name == _MANIFEST:
            return bool(self._read_manifest())
        return name == _LOCK or name.startswith(UNFINISHED) or bool(_RUN.fullmatch(name))

    def _read_manifest(self) -> dict[str, Any]:
        with suppress(ValueError, KeyError, TypeError):
            manifest: dict[str, Any] = json.loads(self.folder.read(_MANIFEST) or b"")
            if _RUN.fullmatch(manifest["run"]):
                return manifest
        return {}
