"""Vector loops over float32 rows whose length is padded to a multiple of `LANES`.

A local fit is a hundred loops of twenty to a few hundred elements. The loops that LLVM vectorises by
itself spend most of such a length in alias checks and scalar remainders, and are slow to compile.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 8
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INDEX = ir.IntType(32)
_FUSED = ("contract",)


def _each(context: Any, builder: Any, kinds: Any, rows: Any, count: Any, body: Callable[..., None]) -> None:
    """Emit a loop that hands `body` a pointer to the next vector of each row."""
    starts = [context.make_array(kind)(context, builder, row).data for kind, row in zip(kinds, rows, strict=True)]
    with cgutils.for_range_slice(builder, count.type(0), count, count.type(LANES)) as (index, _):
        body(*(builder.bitcast(builder.gep(start, [index]), _VECTOR.as_pointer()) for start in starts))


def _load(builder: Any, pointer: Any) -> Any:
    return builder.load(pointer, align=4)


def _shuffled(builder: Any, vector: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_INDEX, LANES), lanes))


def _spread(builder: Any, scalar: Any) -> Any:
    return _shuffled(builder, builder.insert_element(_VECTOR(None), scalar, _INDEX(0)), [0] * LANES)


def _multiply_add(builder: Any, left: Any, right: Any, target: Any) -> None:
    product = builder.fmul(left, right, flags=_FUSED)
    builder.store(builder.fadd(_load(builder, target), product, flags=_FUSED), target, align=4)


@intrinsic
def dot(_: Any, left: Any, right: Any, count: Any) -> Any:
    """The sum of left * right."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        total = cgutils.alloca_once_value(builder, _VECTOR(None))

        def body(a: Any, b: Any) -> None:
            _multiply_add(builder, _load(builder, a), _load(builder, b), total)

        _each(context, builder, signature.args[:2], values[:2], values[2], body)
        sums = builder.load(total)
        for shift in (4, 2, 1):
            sums = builder.fadd(sums, _shuffled(builder, sums, [lane ^ shift for lane in range(LANES)]))
        return builder.extract_element(sums, _INDEX(0))

    return types.float32(left, right, types.intp), emit


@intrinsic
def add_scaled(_: Any, target: Any, row: Any, factor: Any, count: Any) -> Any:
    """target += row * factor."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        factors = _spread(builder, values[2])

        def body(out: Any, a: Any) -> None:
            _multiply_add(builder, _load(builder, a), factors, out)

        _each(context, builder, signature.args[:2], values[:2], values[3], body)

    return types.void(target, row, types.float32, types.intp), emit


@intrinsic
def add_product(_: Any, target: Any, left: Any, right: Any, count: Any) -> Any:
    """target += left * right."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def body(out: Any, a: Any, b: Any) -> None:
            _multiply_add(builder, _load(builder, a), _load(builder, b), out)

        _each(context, builder, signature.args[:3], values[:3], values[3], body)

    return types.void(target, left, right, types.intp), emit


@intrinsic
def multiply(_: Any, target: Any, left: Any, right: Any, count: Any) -> Any:
    """target = left * right."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def body(out: Any, a: Any, b: Any) -> None:
            builder.store(builder.fmul(_load(builder, a), _load(builder, b)), out, align=4)

        _each(context, builder, signature.args[:3], values[:3], values[3], body)

    return types.void(target, left, right, types.intp), emit


@intrinsic
def scale(_: Any, target: Any, row: Any, factor: Any, count: Any) -> Any:
    """target = row * factor."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        factors = _spread(builder, values[2])

        def body(out: Any, a: Any) -> None:
            builder.store(builder.fmul(_load(builder, a), factors), out, align=4)

        _each(context, builder, signature.args[:2], values[:2], values[3], body)

    return types.void(target, row, types.float32, types.intp), emit
