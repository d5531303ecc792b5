"""A job's memory, and what follows from it: the chunks, and the scratch data that stay in memory.

On two threads a process is to stay within four times its input and 400 MB. The constants are measured peaks of
resident memory, so they include what the allocator keeps.
"""

import math
from typing import NamedTuple

import numpy as np

from rmlop_dask.io.common.table import BLOCK_VALUES, Source
from rmlop_dask.io.scratch.scratch import CACHE_BYTES
from rmlop_dask.method.geometry.neighbors import neighbors
from rmlop_dask.method.geometry.partition import CELL, halo_size, sample_volumes
from rmlop_dask.method.geometry.sketch import Sketch
from rmlop_dask.method.surface.scales import ball_volume
from rmlop_dask.params import Settings

FEWEST_ROWS = 20
MAX_UPSAMPLING = 1000
IDLE_BYTES = 330_000_000
"""What a worker process takes with its libraries and kernels loaded."""

_SPARE_BYTES = 155_000_000  # what the libraries and the kernels leave of 400 MB, without a cluster
_ROWS_PER_OUTPUT = 400  # more rows than this for each output point are thinned, since halos would hold them all
_COPIED_BYTES = 115_000_000  # on a worker, the packed copies of records and the memory that is freed but kept
_UNEVEN = 1.25  # a large chunk beside the mean
_MOST_HALO = 5  # beyond this, smaller chunks would save little memory, and cost much time
_SURE_HALO = 3  # noise inflates the first guess at the dimension, which must not get a job refused
_FEWEST_THINNED = 100_000  # thinning keeps at least so many rows: they cost little, and average out the noise
# The sketch is fitted to so many values, within these counts of rows: more steady its directions, and slow the start.
_SKETCH_VALUES, _SKETCH_ROWS = 2**25, (1000, 20_000)
_CHUNK_ROWS = 2**18  # narrow rows in a chunk: larger chunks have less halo, and need more memory
_LONE_LOAD = 0.05  # a job under this share of a full chunk is one chunk, since a second thread would not pay
_MOST_LOAD = 4  # the full chunks that `chunk_size` may put in one
# Two tasks may take this share of the room: the less while halos are under `_CHEAP_HALO`, so that scratch data fit too.
_CHEAP_HALO, _ROOM_SHARES = 0.16, (0.6, 0.9)
_HALO_FILL, _RAGGED = 0.7, 0.85  # measured: how full a halo's cells are, and its shell's width beside a cube's
_CACHE_PARTS = 12  # a worker caches records in one part of its memory in so many: the rest is for tasks
_CURLED = 1.25  # with room to curl, a chunk has so much more border
_HELD_SHARE, _LEAST_HELD = (
    0.8,
    8e6,
)  # of the room that tasks leave, and in bytes: less spills sooner, more risks the aim
_CELL_ROWS, _WIDEST_CELL = 4, 3  # a sampled row's cell is judged by so many neighbours, up to so many times the usual


class Outline(NamedTuple):
    """What decides a job's costs: the rows that it uses, and the columns of an input row, a coded one and a sketch."""

    rows: int
    columns: int
    width: int
    sketch: int
    dimension: int
    spaced: int = 0  # about how many points a given spacing makes

    def outputs(self, settings: Settings) -> int:
        """The output points."""
        return settings.n_points or self.spaced or self.rows

    @classmethod
    def of(cls, sample: np.ndarray, sketch: Sketch, rows: float, settings: Settings) -> "Outline":
        """The outline of so many distinct valid `rows`, from a random `sample` of them."""
        places, spaced = sketch.project(sample), 0
        dimension = settings.dimension or sample_volumes(places)[1]
        if settings.spacing:
            # What looks solid in a sparse sample of a scan is surfaces close up.
            sheets = min(dimension, 2) if sketch.size == 3 and not settings.dimension else dimension
            count = min(_CELL_ROWS, len(places) - 1)
            reach = neighbors(places, places, count + 1)[1].max(1) * sketch.unit / settings.spacing
            cells = np.minimum(reach, _WIDEST_CELL * np.median(reach)) ** sheets * ball_volume(sheets) / count
            spaced = round(float(np.clip(cells.sum(), 1, MAX_UPSAMPLING * rows)))
        return cls(rows_used(rows, settings), sample.shape[1], sketch.width, sketch.size, dimension, spaced)

    @classmethod
    def least(cls, source: Source, settings: Settings) -> "Outline":
        """The cheapest that an input can turn out to be, before any row is read."""
        columns = len(source.schema.columns)
        return cls(rows_used(source.rows, settings), columns, min(columns, 3), min(columns, 3), 1)


def rows_used(rows: float, settings: Settings) -> int:
    """How many of the distinct valid rows are used."""
    return math.ceil(min(rows, max(_ROWS_PER_OUTPUT * (settings.n_points or rows), _FEWEST_THINNED)))


def sketch_rows(columns: int) -> int:
    """How many rows the sketch is fitted to."""
    return int(np.clip(_SKETCH_VALUES // columns, *_SKETCH_ROWS))


def chunk_count(outline: Outline, settings: Settings) -> int:
    """How many chunks hold the rows and their outputs. The result depends on it, so it must not on the machine."""
    rows, outputs = outline.rows, outline.outputs(settings)
    load = max(rows, 2 * outputs) * max(1, (outline.width + 8) / 32) / _CHUNK_ROWS
    if settings.chunk_size:
        return max(min(math.ceil(outputs / settings.chunk_size), rows // FEWEST_ROWS), math.ceil(load / _MOST_LOAD), 1)
    if load < _LONE_LOAD:
        return 1
    # Even counts keep two or more threads busy to the end of a stage. A modest job has more, until two tasks fit; and
    # while halos are cheap, until scratch data fit too.
    chunks, room = 2 * math.ceil(load / 2), _allowance(outline, outputs, 4)
    while (halo := halo_share(outline, outputs, chunks + 2)) < _MOST_HALO:
        if 2 * max(_chunk_bytes(outline, outputs, chunks)) < _ROOM_SHARES[halo >= _CHEAP_HALO] * room:
            break
        chunks += 2
    return chunks


def halo_share(outline: Outline, outputs: int, chunks: int) -> float:
    """The rows that a chunk reads of others, as a share of its own: a shell round a ragged cube."""
    rows, dimension = max(outline.rows, 1), outline.dimension
    reach = _HALO_FILL * CELL * halo_size(dimension, rows / outputs)
    side = 1 + _RAGGED * (reach * chunks / rows) ** (1 / dimension)
    return float(min(side ** min(dimension, math.log2(chunks)) - 1, chunks - 1, 48))


def task_bytes(outline: Outline, settings: Settings) -> int:
    """The most that a chunk, a block of the input or the sketch's sample takes in a task."""
    rows, columns, outputs = outline.rows, outline.columns, outline.outputs(settings)
    reading = 32 * min(BLOCK_VALUES, rows * columns) + 16 * min(sketch_rows(columns), rows) * columns
    task = max(*_chunk_bytes(outline, outputs, chunk_count(outline, settings), _SURE_HALO), reading)
    return int(task + min(task, _COPIED_BYTES))


def cache_bytes(memory: int | None, most: int = CACHE_BYTES) -> int:
    """How much of a worker's memory keeps the records that it used last."""
    return most if memory is None else min(most, memory // _CACHE_PARTS)


def held_bytes(outline: Outline, settings: Settings, chunks: int, itemsize: int, fitted: bool) -> int:
    """The scratch data that the calling process may hold beside two tasks, before or after surfaces are `fitted`."""
    outputs = outline.outputs(settings)
    curled = _CURLED if outline.sketch > outline.dimension + 1 else 1
    fitting, placing = _chunk_bytes(outline, outputs, chunks)
    tasks = 2 * curled * (placing if fitted else fitting)
    return int(max(_HELD_SHARE * (_allowance(outline, outputs, itemsize) - tasks), _LEAST_HELD))


def _allowance(outline: Outline, outputs: int, itemsize: int) -> float:
    """What the input and the result leave for tasks and scratch data. An output point counts as four input rows."""
    row = outline.columns * itemsize
    return _SPARE_BYTES + 3 * max(outline.rows, 4 * outputs) * row - outputs * (row + 12)


def _chunk_bytes(outline: Outline, outputs: int, chunks: int, most_halo: float = math.inf) -> tuple[float, float]:
    """What it takes to fit a chunk's surface, and to place its points on that."""
    rows, _, width, sketch, dimension, _ = outline
    share = min(_UNEVEN * (1 + min(halo_share(outline, outputs, chunks), most_halo)) / chunks, 1)
    frame = 4 * dimension * sketch
    fitting = rows * (150 + 40 * width + frame)
    placing = rows * (40 + 8 * width + frame) + outputs * (200 + 30 * 2 ** min(dimension, 6) + 24 * width + 4 * frame)
    return share * fitting, share * placing
