"""What each task of a run returned, kept so that a later attempt need not run it again.

Entries are JSON with a checksum. Reading one builds plain values and this package's own records, and runs nothing.
"""

import base64
import dataclasses
import io
import json
import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from rmlop_dask.io.common.folders import UNFINISHED, Folder

from .scratch import DamageError, checksum, is_sealed

_PACKAGE = __name__.partition(".")[0]


class Entry(NamedTuple):
    """An entry's name: it holds `done` of the `total` tasks of the run's stage `number`, from task `first` on."""

    number: int
    first: int
    done: int
    total: int
    stage: str

    def __str__(self) -> str:
        return "-".join(map(str, self))


class Journal:
    """The entries in a folder. `fence` is called after each commit, and raises if the run is no longer ours."""

    def __init__(self, folder: Folder, fence: Callable[[], None] = lambda: None) -> None:
        self.folder, self._fence = folder, fence
        self.entries: dict[int, list[Entry]] = {}
        for name in folder.names():
            *numbers, stage = name.split("-", 4)
            if not name.startswith(UNFINISHED) and len(numbers) == 4 and all(map(str.isdecimal, numbers)):
                entry = Entry._make([*map(int, numbers), stage])
                self.entries.setdefault(entry.number, []).append(entry)

    def recall(self, number: int) -> tuple[dict[int, Any], float]:
        """The values of a stage's finished tasks, by their place, and the seconds that they took."""
        values, seconds = dict[int, Any](), 0.0
        for entry in self.entries.get(number, ()):
            content = self.folder.read(str(entry))
            if content is None or not is_sealed(content):
                raise DamageError(f"the journal entry {self.folder / str(entry)} is damaged")
            stored = json.loads(content[:-4])
            values |= {index: decode(value) for index, value in stored["values"]}
            seconds += stored["seconds"]
        return values, seconds

    def commit(self, number: int, stage: str, total: int, values: Mapping[int, Any], seconds: float) -> None:
        """Keep the values of some tasks, whose records are all written."""
        entry = Entry(number, min(values), len(values), total, stage)
        stored = {"seconds": seconds, "values": [(index, encode(value)) for index, value in values.items()]}
        content = json.dumps(stored, separators=(",", ":")).encode()
        self.folder.write(str(entry), content + checksum(content))
        self.entries.setdefault(number, []).append(entry)
        self._fence()

    def progress(self) -> dict[str, Any]:
        """The last stage that has entries, how many of its tasks are done, and how many rounds of it came before."""
        if not self.entries:
            return {"stage": "survey", "round": 0, "done": 0, "total": None}
        last = self.entries[max(self.entries)]
        stage, total = last[0].stage, last[0].total
        rounds = sum(entries[0].stage == stage for entries in self.entries.values())
        return {"stage": stage, "round": rounds - 1, "done": min(sum(e.done for e in last), total), "total": total}


def encode(value: Any) -> Any:
    """A task's value as JSON values, from which `decode` gives back the same types and bits."""
    kind = type(value)
    if value is None or kind in (bool, int, float, str):
        return value
    if kind is list:
        return [encode(item) for item in value]
    if kind is tuple:
        return {"tuple": encode(list(value))}
    if kind is dict:
        return {"dict": [[encode(key), encode(item)] for key, item in value.items()]}
    if isinstance(value, np.ndarray | np.generic):
        np.save(stream := io.BytesIO(), value, allow_pickle=False)
        return {"array" if isinstance(value, np.ndarray) else "scalar": base64.b64encode(stream.getvalue()).decode()}
    if not _is_record(kind):
        raise TypeError(f"a task returned a {kind.__name__}, which the journal cannot hold")
    fields = list(value) if isinstance(value, tuple) else [getattr(value, f.name) for f in dataclasses.fields(value)]
    return {"record": [kind.__module__, kind.__name__, encode(fields)]}


def decode(stored: Any) -> Any:
    """The inverse of `encode`."""
    if isinstance(stored, list):
        return [decode(item) for item in stored]
    if not isinstance(stored, dict):
        return stored
    ((tag, content),) = stored.items()
    if tag in ("tuple", "dict"):
        return tuple(decode(content)) if tag == "tuple" else dict(decode(content))
    if tag in ("array", "scalar"):
        array = np.load(io.BytesIO(base64.b64decode(content)), allow_pickle=False)
        return array if tag == "array" else array[()]
    module, name, fields = content
    kind: Any = vars(sys.modules[module]).get(name) if module in sys.modules else None
    if not _is_record(kind):
        raise DamageError(f"the journal names {name!r}, which is no record of this package")
    if issubclass(kind, tuple):
        return tuple.__new__(kind, decode(fields))
    record = object.__new__(kind)
    for field, value in zip(dataclasses.fields(kind), decode(fields), strict=True):
        object.__setattr__(record, field.name, value)
    return record


def _is_record(kind: Any) -> bool:
    ours = isinstance(kind, type) and kind.__module__.partition(".")[0] == _PACKAGE
    return ours and (dataclasses.is_dataclass(kind) or issubclass(kind, tuple))
