"""From a format's columns to coordinates and attributes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rmlop_dask.errors import InputError
from rmlop_dask.io.common import names
from rmlop_dask.io.common.columns import as_list, choose_coordinates, listed, look_up
from rmlop_dask.io.common.reader import MATRIX, Columns, Reader, spread
from rmlop_dask.io.common.table import Kind, Schema, Table
from rmlop_dask.io.scans.las.classes import NOISE, groups_of


class Choices(NamedTuple):
    """The options of `open_source` that say what the columns are and which rows count."""

    columns: object
    classes: object
    labels: object
    measurements: object
    keep_flagged: bool


@dataclass(frozen=True)
class Selection:
    """Turns any block of one input into a `Table`. Each attribute is some columns side by side, and a type.

    `heeds_flags` leaves out the rows that a LAS file withholds and, unless there are `classes`, those of noise.
    Without `classes` it also keeps the file's own classes apart.
    """

    coordinates: tuple[str, ...]
    dtype: str
    attributes: dict[str, tuple[tuple[str, ...], np.dtype]]
    classes: tuple[str, list[int]] | None
    unpack: tuple[str, ...]
    heeds_flags: bool

    def read(self, read: Callable[[], Columns], extra: Columns, whole: bool) -> Table:
        return self.apply(read(), extra, whole)

    def apply(self, columns: Columns, extra: Columns, whole: bool) -> Table:
        """The selected rows or, if `whole`, all the rows with the selected ones marked."""
        columns = _unpacked(columns, self.unpack) | extra
        selected = self._selected(columns)
        attributes = {name: _gather(columns, *recipe) for name, recipe in self.attributes.items()}
        points = _gather(columns, self.coordinates, np.dtype(self.dtype))
        groups = groups_of(columns["classification"]) if self.heeds_flags and self.classes is None else None
        table = Table(points, attributes, None if selected is None or selected.all() else selected, groups)
        return table if whole else table.selection()

    def _selected(self, columns: Columns) -> np.ndarray | None:
        wanted = None if self.classes is None else np.isin(columns[self.classes[0]], self.classes[1])
        if not self.heeds_flags:
            return wanted
        if wanted is None:
            wanted = ~np.isin(columns["classification"], NOISE)
        return wanted & (columns["withheld"] == 0)


def _gather(columns: Columns, sources: tuple[str, ...], dtype: np.dtype) -> np.ndarray:
    arrays = [columns[name] for name in sources]
    if len(arrays) == 1:
        return np.ascontiguousarray(arrays[0], dtype=str if dtype.kind == "U" else dtype)
    return np.ascontiguousarray(np.column_stack(arrays), dtype=dtype)


def _unpacked(columns: Columns, into: tuple[str, ...]) -> Columns:
    """Give each column of a plain array a name, so that some can be chosen."""
    if not into:
        return columns
    rest = {name: values for name, values in columns.items() if name != MATRIX}
    return dict(zip(into, columns[MATRIX].T, strict=True)) | rest


def select(reader: Reader, extra: Mapping[str, Any], choices: Choices) -> tuple[Selection, Schema]:
    """Decide what each column is. `extra` holds the attributes that the caller brought."""
    columns, classes, labels, measurements, keep_flagged = choices
    unpack: tuple[str, ...] = ()
    if columns is not None and reader.coordinates == (MATRIX,) and as_list(columns) != ["all"]:
        unpack = tuple(f"column_{index}" for index in range(reader.head[MATRIX].shape[1]))
        reader = Reader(_unpacked(reader.head, unpack), [], None, reader.kinds, reader.metadata, named=False)
    elif reader.coordinates == (MATRIX,):
        columns = None
    coordinates = choose_coordinates(reader, columns)
    if clash := [name for name in extra if name in coordinates]:
        raise InputError(f"attributes names {listed(clash)}, which the coordinates are called: use another name")

    head = {name: values for name, values in reader.head.items() if name not in coordinates}
    heeds_flags = not keep_flagged and "las" in reader.metadata and {"classification", "withheld"} <= head.keys()
    head |= {
        name: spread(values) if isinstance(values, np.ndarray) else np.empty((0, *values.shape[1:]), values.dtype)
        for name, values in extra.items()
    }
    wanted_classes = None if classes is None else _classes(head, classes)
    sources: dict[str, tuple[str, ...]] = {name: (name,) for name in head}
    metadata = dict(reader.metadata)
    # Normals that LAS stores as plain integers are not of unit length, and must go back as they came.
    free = [name for name in head if "las" not in reader.metadata or reader.kinds.get(name) != "label"]
    normals = names.find_normals(free) if len(head) > 2 and names.NORMAL not in head else None
    if normals and all(head[name].dtype.kind in "fi" and head[name].ndim == 1 for name in normals):
        sources = {name: source for name, source in sources.items() if name not in normals} | {names.NORMAL: normals}
        head[names.NORMAL] = np.empty((0, 3), np.result_type(np.float32, *(head[name].dtype for name in normals)))
        metadata["normal_columns"] = list(normals)

    kinds = {name: reader.kinds.get(name) or names.kind_of(name, head[name]) for name in sources}
    kinds |= _overrides({name: head[name] for name in sources}, labels, measurements)
    single = all(reader.head[name].dtype.kind == "f" and reader.head[name].itemsize == 4 for name in coordinates)
    schema = Schema(_column_names(reader, coordinates), "float32" if single else "float64", kinds, metadata)
    attributes = {name: (source, _attribute_type(name, head[name])) for name, source in sources.items()}
    return Selection(coordinates, schema.dtype, attributes, wanted_classes, unpack, heeds_flags), schema


def _attribute_type(name: str, values: np.ndarray) -> np.dtype:
    if values.dtype.kind not in "fiubMmU" or values.ndim > 2:
        raise InputError(
            f"attribute {name!r} must hold one or several real numbers, dates or words a row, "
            f"and holds {values.dtype} in {values.ndim} dimensions"
        )
    return values.dtype.newbyteorder("=")


def _column_names(reader: Reader, coordinates: tuple[str, ...]) -> tuple[str, ...]:
    arrays = [reader.head[name] for name in coordinates]
    if reader.named and all(array.ndim == 1 for array in arrays):
        return coordinates
    return names.coordinate_names(sum(1 if array.ndim == 1 else array.shape[1] for array in arrays))


def _classes(head: Columns, classes: object) -> tuple[str, list[int]]:
    column = names.find(head, ["classification"]) or names.find(head, ["class"])
    if column is None or head[column[0]].dtype.kind not in "fiu":
        raise InputError("classes selects by a numeric column named classification or class, and the input has none")
    wanted = as_list(classes)
    if not wanted or not all(str(value).isdecimal() for value in wanted):
        raise InputError(f"classes must be one or more whole numbers, such as 2 for ground, not {classes!r}")
    return column[0], [int(value) for value in wanted]


def _overrides(head: Columns, labels: object, measurements: object) -> dict[str, Kind]:
    kinds: dict[str, Kind] = {}
    for wanted in as_list(() if labels is None else labels):
        kinds[look_up(wanted, list(head), "labels")] = "label"
    for wanted in as_list(() if measurements is None else measurements):
        name = look_up(wanted, list(head), "measurements")
        if kinds.get(name) == "label":
            raise InputError(f"attribute {name!r} is named in both labels and measurements")
        if head[name].dtype.kind == "U":
            raise InputError(f"measurements names {name!r}, which holds text and cannot be interpolated")
        kinds[name] = "measurement"
    return kinds
