"""Typed scratch records: named tuples of arrays, which may hold other such tuples, mappings of arrays, or None."""

import functools
import typing
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from .scratch import Record, Scratch

Typed = TypeVar("Typed", bound=tuple[Any, ...])


@dataclass(frozen=True)
class RecordKind(Generic[Typed]):
    """The records of one type, in one folder. A key names one of them, and the start of a key a group."""

    folder: str
    type: type[Typed]

    def put(self, scratch: Scratch, record: Typed, *key: int | str) -> None:
        """Keep a record."""
        scratch.put(self._name(key), dict(_named_arrays(record, "")))

    def get(self, scratch: Scratch, *key: int | str) -> Typed:
        """The record that was put under `key`. Its arrays are shared, and must not be changed."""
        record: Typed = _rebuild(self.type, scratch.get(self._name(key)), "")
        return record

    def drop(self, scratch: Scratch, *group: int | str) -> None:
        """Delete the records whose keys go on from `group`."""
        scratch.drop(self._name(group))

    def _name(self, key: Sequence[int | str]) -> str:
        return "/".join([self.folder, *map(str, key)])


def arrays_of(record: tuple[Any, ...]) -> list[np.ndarray]:
    """All arrays in a record."""
    return [values for _, values in _named_arrays(record, "")]


def map_arrays(change: Callable[..., np.ndarray], *records: Typed) -> Typed:
    """The record whose each array is `change` of the records' arrays in that place."""
    changed: Typed = _map(change, records)
    return changed


def join(records: Sequence[Typed]) -> Typed:
    """Records end to end."""
    return records[0] if len(records) == 1 else map_arrays(lambda *parts: np.concatenate(parts), *records)


def take(record: Typed, rows: np.ndarray) -> Typed:
    """Some rows of every array."""
    return map_arrays(lambda values: values.take(rows, axis=0), record)


def _map(change: Callable[..., np.ndarray], values: Sequence[Any]) -> Any:
    first: Any = values[0]
    if isinstance(first, np.ndarray):
        return change(*values)
    if isinstance(first, dict):
        return {key: change(*(value[key] for value in values)) for key in first}
    return first and first._make(_map(change, parts) for parts in zip(*values, strict=True))


def _named_arrays(record: Any, prefix: str) -> Iterator[tuple[str, np.ndarray]]:
    for name, value in (record if isinstance(record, dict) else record._asdict()).items():
        if isinstance(value, np.ndarray):
            yield f"{prefix}{name}", value
        elif value is not None:
            yield from _named_arrays(value, f"{prefix}{name}.")


def _rebuild(kind: Any, arrays: Record, prefix: str) -> Any:
    values: list[Any] = []
    for name, hint in _hints(kind).items():
        inner = f"{prefix}{name}."
        if typing.get_origin(hint) is dict:
            key = typing.get_args(hint)[0]
            values.append({key(n[len(inner) :]): array for n, array in arrays.items() if n.startswith(inner)})
        elif hasattr(hint, "_fields"):
            values.append(_rebuild(hint, arrays, inner))
        else:
            values.append(arrays.get(prefix + name))
    return kind._make(values)


_hints = functools.cache(typing.get_type_hints)
