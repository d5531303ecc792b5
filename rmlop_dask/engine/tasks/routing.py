"""Bringing rows to numbered targets through the scratch, in as many levels as keep each task's records few."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, NamedTuple

import numpy as np

from rmlop_dask.io.scratch.records import RecordKind, Typed, arrays_of, join, take
from rmlop_dask.io.scratch.scratch import Scratch

from .runner import Runner

_FAN_OUT = 24  # pieces that a task writes: more need fewer levels, and make each request smaller
_BATCH_BYTES = 32 << 20  # rows that a task of a later level splits: more make larger pieces, and take more memory


class Piece(NamedTuple):
    """A record of rows, all bound for the targets from `first` to before `last`."""

    level: int
    number: int
    first: int
    last: int
    size: int  # in bytes


@dataclass(frozen=True)
class Router(Generic[Typed]):
    """Routes records of one kind, whose array `target` says where each row goes. Rows keep their order."""

    kind: RecordKind[Typed]
    targets: int

    def send(self, scratch: Scratch, sender: int, record: Typed) -> list[Piece]:
        """Inside a task, which has the number `sender` to itself: start some rows on their way."""
        return self._split(scratch, 0, sender, record, range(self.targets))

    def deliver(self, runner: Runner, scratch: Scratch, stage: str, sent: list[list[Piece]]) -> dict[int, list[Piece]]:
        """The pieces of each target that has any, in the order of the targets."""
        level = 0
        while True:
            groups: dict[tuple[int, int], list[Piece]] = {}
            for piece in (piece for pieces in sent for piece in pieces):
                groups.setdefault((piece.first, piece.last), []).append(piece)
            if all(last - first == 1 for first, last in groups):
                return {first: groups[first, last] for first, last in sorted(groups)}
            batches = [batch for span in sorted(groups) for batch in _batches(groups[span])]
            sent = runner.map(stage, partial(self._split_again, scratch), list(enumerate(batches)))
            self.kind.drop(scratch, level)
            level += 1

    def receive(self, scratch: Scratch, pieces: Iterable[Piece]) -> Typed:
        """Inside a task: the rows of some pieces."""
        return join([self.kind.get(scratch, piece.level, piece.number) for piece in pieces])

    def _split_again(self, scratch: Scratch, sender: int, pieces: list[Piece]) -> list[Piece]:
        span = range(pieces[0].first, pieces[0].last)
        return self._split(scratch, pieces[0].level + 1, sender, self.receive(scratch, pieces), span)

    def _split(self, scratch: Scratch, level: int, sender: int, record: Any, span: range) -> list[Piece]:
        step = -(-len(span) // _FAN_OUT)
        group = ((record.target - span.start) // step).astype(np.uint8)
        parts = np.split(np.argsort(group, kind="stable"), np.cumsum(np.bincount(group))[:-1])
        pieces: list[Piece] = []
        for first, rows in zip(span[::step], parts, strict=False):
            if len(rows):
                part = record if len(rows) == len(group) else take(record, rows)
                size = sum(values.nbytes for values in arrays_of(part))
                pieces.append(Piece(level, sender * _FAN_OUT + len(pieces), first, min(first + step, span.stop), size))
                self.kind.put(scratch, part, level, pieces[-1].number)
        return pieces


def _batches(pieces: list[Piece]) -> list[list[Piece]]:
    batches: list[list[Piece]] = []
    size = _BATCH_BYTES
    for piece in pieces:
        if size + piece.size > _BATCH_BYTES:
            batches.append([])
            size = 0
        batches[-1].append(piece)
        size += piece.size
    return batches
