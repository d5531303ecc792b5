"""Several files as one cloud."""

import logging
from dataclasses import replace
from functools import partial

import numpy as np

from rmlop_dask.io.common.columns import listed
from rmlop_dask.io.common.files import File
from rmlop_dask.io.common.reader import Columns, Reader, converted

logger = logging.getLogger(__name__)


def _renamed(renames: dict[str, str], columns: Columns) -> Columns:
    return {name: columns[own] for name, own in renames.items()}


def join_tiles(tiles: list[tuple[File, Reader]], coordinates: list[tuple[str, ...]]) -> Reader:
    """Put tiles end to end, with the columns that all of them have. `coordinates` are each tile's own."""
    first_file, first = tiles[0]
    spellings = [
        {name.lower(): name for name in reader.head} | {name: name for name in reader.head} for _, reader in tiles
    ]
    shapes = [
        [(name.lower(), reader.head[name].shape[1:]) for name in chosen]
        for (_, reader), chosen in zip(tiles, coordinates, strict=True)
    ]
    for (file, _), shape in zip(tiles, shapes, strict=True):
        if sorted(shape) != sorted(shapes[0]):
            raise file.error(f"its coordinates differ in name or number from those of {first_file}")
    metadata = dict(first.metadata)
    if surveys := [(file, reader.metadata["las"]) for file, reader in tiles if "las" in reader.metadata]:
        from rmlop_dask.io.scans.las.header import join

        joined = join(surveys)
        metadata = metadata | {"las": joined} if "las" in metadata else metadata

    head: Columns = {}
    renames: list[dict[str, str]] = [{} for _ in tiles]
    for name, values in first.head.items():
        owns = [spelling.get(name, spelling.get(name.lower())) for spelling in spellings]
        parts = [reader.head[own] for (_, reader), own in zip(tiles, owns, strict=True) if own is not None]
        families = {(part.dtype.kind if part.dtype.kind in "UMm" else "", part.shape[1:]) for part in parts}
        if len(parts) == len(tiles) and len(families) == 1:
            head[name] = values.astype(np.result_type(*(part.dtype for part in parts)))
            for rename, own in zip(renames, owns, strict=True):
                rename[name] = str(own)
    lost = {
        name
        for (_, reader), rename in zip(tiles, renames, strict=True)
        for name in reader.head.keys() - rename.values()
    }
    if lost:
        logger.warning(
            "Leaving out attributes that the tiles do not all hold alike, except from their own rows in an out_dir: %s",
            listed(sorted(lost)),
        )

    readers = [reader for _, reader in tiles]
    blocks = [
        block
        for reader, rename in zip(readers, renames, strict=True)
        for block in converted(reader.blocks, partial(_renamed, rename))
    ]
    return replace(
        first,
        head=head,
        blocks=blocks,
        metadata=metadata,
        kinds={name: kind for reader in readers[::-1] for name, kind in reader.kinds.items()},
        cheap=all(reader.cheap for reader in readers),
        rows=sum(reader.rows for reader in readers),
    )
