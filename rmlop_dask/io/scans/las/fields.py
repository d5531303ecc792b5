"""Between the numbers that a LAS record stores and the values that they mean, without loss either way."""

from typing import Any, NamedTuple

import numpy as np

from rmlop_dask.errors import InputError
from rmlop_dask.io.common.reader import Columns

_NO_DATA_BITS: dict[int, Any] = {4: np.uint32(0x7FC0_0DA7), 8: np.uint64(0x7FF8_01B4_E000_0000)}
"""The NaN that a declared no-data value becomes. A NaN that the file itself holds has other bits, and stays one."""

_SAFE_STEPS = 2.0**50
"""float64 gives back a stored integer if the value is fewer steps of its scale from zero than this."""


class Field(NamedTuple):
    """A coordinate or a dimension of extra bytes: the column `name` is the record's `stored`, scaled."""

    name: str
    stored: str
    dtype: np.dtype
    scale: Any = None
    offset: Any = None
    no_data: Any = None

    @property
    def spare(self) -> str | None:
        """A column for the stored numbers themselves, where float64 cannot give them back."""
        if self.scale is None:
            return None
        narrow = self.dtype.kind != "f" and self.dtype.itemsize <= 4
        return None if narrow and np.all(np.abs(self.offset / self.scale) < _SAFE_STEPS) else f"{self.name}_stored"

    @property
    def value_type(self) -> np.dtype:
        return self.dtype if self.scale is None else np.dtype(np.float64)

    def decode(self, stored: np.ndarray) -> np.ndarray:
        values = stored if self.scale is None else stored * np.asarray(self.scale, np.float64) + self.offset
        if self.no_data is None or values.dtype.kind != "f":
            return values
        return np.where(stored == self.no_data, _NO_DATA_BITS[values.itemsize].view(values.dtype), values)

    def encode(self, block: Columns, name: str) -> np.ndarray:
        """The numbers to store for the column `name`."""
        values = block[name]
        if values.dtype.kind != "f":
            if self.scale is None:
                return values
            values = values.astype(np.float64)
        stored = values if self.scale is None else (values.astype(np.float64, copy=False) - self.offset) / self.scale
        whole, bits = self.dtype.kind != "f", _NO_DATA_BITS[values.itemsize]
        known: list[tuple[np.ndarray, Any]] = []
        if self.no_data is not None:
            known.append((np.isnan(values) if whole else values.view(bits.dtype) == bits, self.no_data))
        if self.spare is not None and self.spare in block:
            again = self.decode(block[self.spare])
            known.append(((again == values) | (np.isnan(again) & np.isnan(values)), block[self.spare]))
        for rows, _ in known:
            stored = np.where(rows, 0, stored)
        if whole:
            stored, limits = np.rint(stored), np.iinfo(self.dtype)
            if stored.size and not (limits.min <= stored.min() and stored.max() < limits.max + 1):
                raise InputError(
                    f"{name} is beyond what LAS holds at scale {self.scale} and offset {self.offset}: write Parquet"
                )
        stored = stored.astype(self.dtype)
        for rows, numbers in known:
            stored = np.where(rows, numbers, stored)
        return stored


def fields_of(header: Any) -> dict[str, Field]:
    """The coordinates, and then the extra bytes."""
    fields = [
        Field(axis, axis.upper(), np.dtype(np.int32), scale, offset)
        for axis, scale, offset in zip("xyz", header.scales, header.offsets, strict=True)
    ]
    for dimension in header.point_format.extra_dimensions:
        field = Field(dimension.name, dimension.name, dimension.dtype.base, no_data=dimension.no_data)
        if dimension.is_scaled and np.all(dimension.scales):
            scaled = field._replace(scale=dimension.scales, offset=dimension.offsets)
            idle = np.all(dimension.scales == 1) and not np.any(dimension.offsets)
            field = field if idle and scaled.spare else scaled
        fields.append(field)
    return {field.name: field for field in fields}
