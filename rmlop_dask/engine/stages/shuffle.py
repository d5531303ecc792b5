"""The second pass: encode the rows and bring each to its chunk, through as many levels as the chunks need."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from rmlop_dask.engine.tasks.runner import Runner
from rmlop_dask.errors import InputError
from rmlop_dask.io.scratch.scratch import Record, Scratch
from rmlop_dask.method.geometry.identity import distinct, row_keys
from rmlop_dask.method.geometry.partition import CELL, cells_of, route
from rmlop_dask.method.geometry.tree import build, query, search_buffer

from .survey import Block, Census, Design, attributes_of, digest, read_block

_FAN_OUT = 24
_BATCH_BYTES = 32 << 20


class RoutedRows(NamedTuple):
    """A record of rows, all bound for the chunks from `first` to before `last`."""

    name: str
    first: int
    last: int
    size: int  # in bytes


class Chunk(NamedTuple):
    """What the coordinator knows of a chunk of the input."""

    rows: int
    cells: int
    box: np.ndarray
    gaps: np.ndarray  # the distance from each marked hole's centre to its nearest row


def shuffle(
    runner: Runner,
    scratch: Scratch,
    blocks: Sequence[Block | None],
    censuses: Sequence[Census],
    design: Design,
    seed: int,
    centers: np.ndarray,
) -> list[Chunk]:
    """Write `rows/c` and `cells/c` for each chunk c that has rows; chunks are numbered by their place."""
    items = [(number, block, censuses[number].digest) for number, block in enumerate(blocks)]
    written = runner.map("shuffle", partial(_scatter, scratch, design, seed), items)
    scratch.drop("input")
    level = 0
    while True:
        groups: dict[tuple[int, int], list[RoutedRows]] = {}
        for piece in (piece for pieces in written for piece in pieces):
            groups.setdefault((piece.first, piece.last), []).append(piece)
        ordered = [groups[span] for span in sorted(groups)]
        if all(last - first == 1 for first, last in groups):
            break
        batches = [batch for pieces in ordered for batch in _batches(pieces)]
        written = runner.map("shuffle", partial(_split_again, scratch, level + 1), list(enumerate(batches)))
        scratch.drop(f"pieces/{level}")
        level += 1
    chunks = runner.map("gather", partial(_gather, scratch, design.sketch.size, centers), list(enumerate(ordered)))
    scratch.drop("pieces")
    return chunks


def join(records: Sequence[Record]) -> Record:
    """Records with the same arrays, end to end."""
    if len(records) == 1:
        return records[0]
    return {name: np.concatenate([record[name] for record in records]) for name in records[0]}


def take(record: Record, rows: np.ndarray) -> Record:
    """Some rows of every array."""
    return {name: values.take(rows, axis=0) for name, values in record.items()}


def _batches(pieces: list[RoutedRows]) -> list[list[RoutedRows]]:
    batches: list[list[RoutedRows]] = []
    size = _BATCH_BYTES
    for piece in pieces:
        if size + piece.size > _BATCH_BYTES:
            batches.append([])
            size = 0
        batches[-1].append(piece)
        size += piece.size
    return batches


def _scatter(
    scratch: Scratch, design: Design, seed: int, number: int, block: Block | None, surveyed: int
) -> list[RoutedRows]:
    record = read_block(scratch, number, block)
    if digest(record) != surveyed:
        raise InputError("the input changed while it was being read: run again when nothing writes to it")
    keys = row_keys(record["points"], seed)[0]
    record, used = record | {"keys": keys}, keys <= np.uint64(design.last_key)
    if not used.all():
        record = take(record, np.flatnonzero(used))
    rows = design.sketch.encode(record["points"])
    record = {"rows": rows, "keys": record["keys"], "chunk": route(design.partition, rows), **attributes_of(record)}
    return _split(scratch, "pieces/0", number, record, 0, len(design.partition.cuts))


def _split_again(scratch: Scratch, level: int, number: int, pieces: list[RoutedRows]) -> list[RoutedRows]:
    record = join([scratch.get(piece.name) for piece in pieces])
    return _split(scratch, f"pieces/{level}", number, record, pieces[0].first, pieces[0].last)


def _split(scratch: Scratch, folder: str, number: int, record: Record, first: int, last: int) -> list[RoutedRows]:
    """Write the rows in up to `_FAN_OUT` pieces, keeping their order within each."""
    step = -(-(last - first) // _FAN_OUT)
    group = ((record["chunk"] - first) // step).astype(np.uint8)
    parts = np.split(np.argsort(group, kind="stable"), np.cumsum(np.bincount(group))[:-1])
    pieces: list[RoutedRows] = []
    for start, rows in zip(range(first, last, step), parts, strict=False):
        if len(rows):
            part = take(record, rows)
            size = sum(values.nbytes for values in part.values())
            pieces.append(
                RoutedRows(f"{folder}/{number * _FAN_OUT + len(pieces)}", start, min(start + step, last), size)
            )
            scratch.put(pieces[-1].name, part)
    return pieces


def _gather(scratch: Scratch, sketch: int, centers: np.ndarray, number: int, pieces: list[RoutedRows]) -> Chunk:
    record = join([scratch.get(piece.name) for piece in pieces])
    unique = distinct(record["keys"])
    tree, order = build(record["rows"][:, :sketch].take(unique, axis=0), leaf=CELL, small=CELL)
    scratch.put(f"rows/{number}", take({"rows": record["rows"], **attributes_of(record)}, unique[order]))
    cells = cells_of(tree)
    scratch.put(f"cells/{number}", cells._asdict())
    box = np.array([tree.low[:, 0], tree.high[:, 0]])
    return Chunk(len(unique), len(cells.sizes), box, query(tree, centers, 1, np.inf, search_buffer(1))[1][:, 0])
