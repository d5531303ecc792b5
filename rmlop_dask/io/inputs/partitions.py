"""A Parquet table that is a folder of parts, as Spark, Dask and Arrow write it."""

import re
from dataclasses import replace
from functools import partial
from urllib.parse import unquote

import numpy as np

from rmlop_dask.io.common.files import File
from rmlop_dask.io.common.reader import Columns, Reader, converted


def parquet_parts(file: File) -> list[File]:
    """The parts of a .parquet folder, with part 2 before part 10. Any other file is its own only part."""
    if file.suffix != ".parquet":
        return [file]
    with file.reading():
        filesystem, folder = file.filesystem()
        if not filesystem.isdir(folder):
            return [file]
        found = [path.removeprefix(folder).lstrip("/") for path in filesystem.find(folder)]
    parts = [name for name in found if name.lower().endswith(".parquet") and not re.search(r"(^|/)[._]", name)]
    if not parts:
        raise file.error("is a folder with no .parquet files in it")
    parts.sort(key=lambda name: [int(word) if word.isdecimal() else word for word in re.split(r"(\d+)", name)])
    return [File(f"{file.path.rstrip('/')}/{name}", file.options) for name in parts]


def with_partition(reader: Reader, folder: File, part: File) -> Reader:
    """Give a part the columns that the names of its folders stand for, such as `class=2`."""
    steps = [step.partition("=") for step in part.path.removeprefix(folder.path).split("/")[:-1]]
    values = {unquote(name): unquote(value) for name, equals, value in steps if equals}
    if not values or reader.empty:
        return reader
    add = partial(_with_values, values)
    return replace(reader, head=add(reader.head), blocks=converted(reader.blocks, add), index=(*reader.index, *values))


def _with_values(values: dict[str, str], columns: Columns) -> Columns:
    rows = len(next(iter(columns.values())))
    typed = {name: int(value) if re.fullmatch(r"0|-?[1-9]\d{,17}", value) else value for name, value in values.items()}
    return columns | {name: np.full(rows, value) for name, value in typed.items() if name not in columns}
