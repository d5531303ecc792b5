"""The compressed chunks of a LAZ file.

A block is a run of whole chunks, found through the file's chunk table. Seeking by row is wrong in lazrs where the
chunks differ in size, as they do in every COPC file.
"""

import io
import multiprocessing
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, NamedTuple

from rmlop_dask.io.common import table
from rmlop_dask.io.common.files import File, require

_CHUNKED = (2, 3)  # LASzip's codes for its compressors since version 2.0
_TABLE_POINTER = struct.Struct("<q")
_TABLE_HEAD = struct.Struct("<II")  # a version, which is 0, and the number of chunks


class Run(NamedTuple):
    """Chunks that follow one another from `offset`. Each has its rows and its bytes."""

    offset: int
    chunks: list[tuple[int, int]]

    @property
    def rows(self) -> int:
        return sum(rows for rows, _ in self.chunks)


def is_parallel() -> bool:
    """Whether lazrs may use its threads. They do not survive a fork, and a child that waits for them hangs."""
    return multiprocessing.parent_process() is None


def find_runs(file: File, stream: BinaryIO, header: Any) -> list[Run]:
    """Cut the file into blocks, and refuse one whose chunks do not hold the rows that its header declares."""
    runs: list[Run] = []
    offset, room = header.offset_to_point_data + _TABLE_POINTER.size, 0
    for rows, size in _chunks(file, stream, header):
        if rows > room:
            runs.append(Run(offset, []))
            room = table.BLOCK_VALUES // 3
        if rows:
            runs[-1].chunks.append((rows, size))
        offset += size
        room = max(room - rows, 0) if rows else 0  # The bytes of an empty chunk belong to no run.
    return runs


def decompress(file: File, stream: BinaryIO, header: Any, run: Run) -> bytearray:
    """The records of a run, which is handed to lazrs as a file of its own."""
    lazrs, settings = require("lazrs", "LAZ"), _settings(file, header)
    size = sum(size for _, size in run.chunks)
    stream.seek(run.offset)
    alone = io.BytesIO()
    alone.write(_TABLE_POINTER.pack(_TABLE_POINTER.size + size))
    if alone.write(stream.read(size)) < size:
        raise file.error("is truncated")
    records = bytearray(run.rows * header.point_format.size)
    with _decoding(file):
        lazrs.write_chunk_table(alone, run.chunks, lazrs.LazVlr(settings))
        alone.seek(0)
        decompressor = lazrs.ParLasZipDecompressor if is_parallel() else lazrs.LasZipDecompressor
        decompressor(alone, settings).decompress_many(records)
    return records


def _settings(file: File, header: Any) -> bytes:
    records = header.vlrs.get("LasZipVlr")
    if not records:
        raise file.error("is damaged: its points are compressed, and its header does not say how")
    settings = records[0].record_data
    if int.from_bytes(settings[:2], "little") not in _CHUNKED:
        raise file.error(
            "is a LAZ file from before LASzip 2.0, which lazrs cannot read: save it again with laszip or PDAL"
        )
    return settings


def _chunks(file: File, stream: BinaryIO, header: Any) -> list[tuple[int, int]]:
    lazrs, settings, rows = require("lazrs", "LAZ"), _settings(file, header), header.point_count
    _check_table(file, stream, header.offset_to_point_data)
    stream.seek(header.offset_to_point_data)
    with _decoding(file):
        described = lazrs.LazVlr(settings)
        chunks = lazrs.read_chunk_table(stream, described)
    if described.item_size() != header.point_format.size:
        raise file.error("is damaged: its header gives two sizes for a point")
    if not described.uses_variable_size_chunks():  # Only the header tells how full the last chunk is.
        chunks = [(count, size) for count, size in chunks if size >= described.item_size()]
        last = rows - (len(chunks) - 1) * described.chunk_size()
        if chunks and 0 < last <= described.chunk_size():
            chunks[-1] = last, chunks[-1][1]
    if (held := sum(count for count, _ in chunks)) != rows:
        raise file.error(f"is damaged: its header declares {rows:,} points, and its chunks are for {held:,}")
    return chunks


def _check_table(file: File, stream: BinaryIO, start: int) -> None:
    """lazrs trusts the table's length, and ends the process if it cannot allocate that much."""
    file.check_size(stream, start + _TABLE_POINTER.size)
    stream.seek(start)
    (position,) = _TABLE_POINTER.unpack(stream.read(_TABLE_POINTER.size))
    if position <= start:  # A writer that cannot seek puts the pointer last.
        stream.seek(-_TABLE_POINTER.size, io.SEEK_END)
        (position,) = _TABLE_POINTER.unpack(stream.read(_TABLE_POINTER.size))
    if start < position <= stream.seek(0, io.SEEK_END) - _TABLE_HEAD.size:
        stream.seek(position)
        version, count = _TABLE_HEAD.unpack(stream.read(_TABLE_HEAD.size))
        if version == 0 and count <= position - start:
            return
    raise file.error("is truncated or damaged: the table of its compressed chunks is missing")


@contextmanager
def _decoding(file: File) -> Iterator[None]:
    """A panic in lazrs is no `Exception`, and has no class that can be imported."""
    try:
        yield
    except BaseException as error:
        if type(error).__name__ not in ("PanicException", "LazrsError"):
            raise
        raise file.error(f"is damaged, or a kind of LAZ that lazrs cannot read: {file.explain(error)}") from None
