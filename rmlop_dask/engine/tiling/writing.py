"""From a finished result to a file for each tile: cut each of its blocks by tile, then write each tile's parts."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from rmlop_dask.engine.queries.probing import table_of
from rmlop_dask.engine.queries.rows import block_edges
from rmlop_dask.engine.stages.finishing import block_rows
from rmlop_dask.engine.stages.restoring import OutputRows
from rmlop_dask.engine.tasks.runner import Runner
from rmlop_dask.io.common.folders import Folder
from rmlop_dask.io.common.table import Schema, Source, Table, Tile
from rmlop_dask.io.outputs.added import added_columns, make_room
from rmlop_dask.io.outputs.outputs import as_table, plain, write_counting
from rmlop_dask.io.outputs.tile_folder import TileFolder
from rmlop_dask.io.scratch.records import RecordKind, take
from rmlop_dask.io.scratch.scratch import Scratch

from .footprints import Footprint, footprint_of, owners, united

_PARTS = RecordKind("tile_parts", OutputRows)  # the rows of one block of the result that go to one tile


class _Cutting(NamedTuple):
    arrays: Mapping[str, Any]
    edges: np.ndarray  # the first of each tile's own rows in the result, and then the first new point
    footprints: dict[int, Footprint]  # by tile; empty if there are no new points


class _Part(NamedTuple):
    tile: int
    number: int
    rows: int
    is_new: bool


class _Writing(NamedTuple):
    schema: Schema  # of the whole input
    roomy: Schema  # the same, with the names that it has beside the result's columns
    added: list[str]


def write_tiles(
    runner: Runner, scratch: Scratch, source: Source, arrays: Mapping[str, Any], output: TileFolder, keeps_rows: bool
) -> dict[str, int]:
    """Write the result `arrays`, and return the summary's counts of that.

    A result that `keeps_rows` begins with the input's own, which go back to their tiles. All others are new points.
    """
    tiles, total = source.tiles, len(arrays["points"])
    edges = np.zeros(len(tiles) + 1, int)
    if keeps_rows:
        edges = block_edges(runner, source)[[*(tile.first for tile in tiles), -1]]
    cutting = _Cutting(arrays, edges, _footprints(runner, source) if total > edges[-1] else {})
    starts = sorted({*range(0, total, block_rows(source.schema, total)), int(edges[-1]), total})
    spans = [(number, *span) for number, span in enumerate(itertools.pairwise(starts))]
    parts: list[list[_Part]] = [[] for _ in tiles]
    for part in itertools.chain(*runner.map("write", partial(_cut, scratch, cutting), spans)):
        parts[part.tile].append(part)

    output.begin()
    added = added_columns(arrays)
    task = partial(_write, scratch, _Writing(source.schema, make_room(source.schema, added), added))
    items = list(zip(tiles, output.files, parts, strict=True))
    counts = Counter(tiles=len(tiles))
    for marks in runner.map("write", task, items):
        counts.update(marks)
    Runner().map("write", task, [items[number] for number in output.missing()])  # removed since an earlier attempt
    return dict(counts)


def _footprints(runner: Runner, source: Source) -> dict[int, Footprint]:
    blocks = runner.map("write", footprint_of, [(block,) for block in source.whole_blocks])
    own = ([block for block in blocks[tile.first : tile.last] if block] for tile in source.tiles)
    return {number: united(parts) for number, parts in enumerate(own) if parts}


def _cut(scratch: Scratch, how: _Cutting, span: int, start: int, stop: int) -> list[_Part]:
    """Write `_PARTS` for some rows of the result, which are all the input's or all new."""
    record = OutputRows({name: plain(values[start:stop]) for name, values in how.arrays.items()})
    if is_new := bool(start >= how.edges[-1]):
        owner = np.array(list(how.footprints))[owners(record.arrays["points"], list(how.footprints.values()))]
    else:
        owner = np.searchsorted(how.edges, np.arange(start, stop), "right") - 1
    order, parts = np.argsort(owner, kind="stable"), []
    for rows in np.split(order, np.flatnonzero(np.diff(owner[order])) + 1):
        tile = int(owner[rows[0]])
        parts.append(_Part(tile, span * len(how.edges) + tile, len(rows), is_new))
        _PARTS.put(scratch, record if len(rows) == len(owner) else take(record, rows), parts[-1].number)
    return parts


def _write(scratch: Scratch, how: _Writing, tile: Tile, file: Folder, parts: list[_Part]) -> dict[str, int]:
    blocks: Iterator[dict[str, np.ndarray]] = (_PARTS.get(scratch, part.number).arrays for part in parts)
    schema = how.roomy
    if tile.reopen is not None and parts and not parts[0].is_new:
        own = tile.reopen()
        schema, blocks = _own_schema(own.schema, how), _with_own_fields(own, how.schema, parts, blocks)
    else:
        shared = {name: value for name, value in schema.metadata.items() if name != "las"}
        schema = replace(schema, metadata=shared | tile.metadata)
    tables = (as_table(block, schema, how.added, file) for block in blocks)
    return write_counting(file, schema, sum(part.rows for part in parts), tables)


def _own_schema(own: Schema, how: _Writing) -> Schema:
    """A tile's own columns, and then any that the caller brought. The coordinates are in the result's order."""
    spelling = {name.lower(): name for name in own.columns}
    columns = tuple(spelling.get(name.lower(), name) for name in how.schema.columns)
    kinds = own.kinds | {name: how.schema.kinds[name] for name in _brought(own, how.schema)}
    return make_room(replace(own, columns=columns, kinds=kinds), how.added)


def _brought(own: Schema, whole: Schema) -> list[str]:
    return [name for name in whole.kinds if name.lower() not in map(str.lower, own.kinds)]


def _with_own_fields(
    own: Source, whole: Schema, parts: Sequence[_Part], blocks: Iterator[dict[str, np.ndarray]]
) -> Iterator[dict[str, np.ndarray]]:
    """The blocks with the attributes as the tile has them. A new point has no value for one that other tiles lack."""
    tables: Iterator[Table] = map(table_of, own.whole_blocks)
    unread = next(tables).attributes
    for part, block in zip(parts, blocks, strict=True):
        shared = {name: block[f"attribute_{i}"] for i, name in enumerate(whole.kinds)}
        if part.is_new:
            folded = {name.lower(): values for name, values in shared.items()} | shared
            given = (folded.get(name, folded.get(name.lower())) for name in unread)
            fields = [
                _like(like, values, part.rows, own.schema) for like, values in zip(unread.values(), given, strict=True)
            ]
        else:
            while unread and len(next(iter(unread.values()))) < part.rows:
                unread = {name: np.concatenate([unread[name], more]) for name, more in next(tables).attributes.items()}
            fields = [values[: part.rows] for values in unread.values()]
            unread = {name: values[part.rows :] for name, values in unread.items()}
        fields += [shared[name] for name in _brought(own.schema, whole)]
        yield block | {f"attribute_{i}": values for i, values in enumerate(fields)}


def _like(like: np.ndarray, values: np.ndarray | None, rows: int, schema: Schema) -> np.ndarray:
    if values is not None:
        return values if like.dtype.kind == "U" else values.astype(like.dtype)
    blank = np.zeros((rows, *like.shape[1:]), like.dtype)
    return blank + np.nan if like.dtype.kind == "f" and "las" not in schema.metadata else blank
