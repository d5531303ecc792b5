"""Vector loops over float32 rows whose length is padded to a multiple of `LANES`.

A local fit is a hundred loops of twenty to a few hundred elements. The loops that LLVM vectorises by
itself spend most of such a length in alias checks and scalar remainders, and are slow to compile.
"""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

intrinsic: Callable[..., Any] = extending.intrinsic  # callers leave out the first argument, the typing context

LANES = 8
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INDEX = ir.IntType(32)
_FUSED = ("contract",)
_GROUPS = 6, 3, 1  # rows taken in one pass: each sum alone would wait for its own last step


def _each(context: Any, builder: Any, kinds: Any, rows: Any, count: Any, body: Callable[..., None]) -> None:
    """Emit a loop that hands `body` a pointer to the next vector of each row."""
    _along(builder, _starts(context, builder, kinds, rows), count, body)


def _starts(context: Any, builder: Any, kinds: Any, arrays: Any) -> list[Any]:
    return [context.make_array(kind)(context, builder, array).data for kind, array in zip(kinds, arrays, strict=True)]


def _along(builder: Any, starts: Sequence[Any], count: Any, body: Callable[..., None]) -> None:
    with cgutils.for_range_slice(builder, count.type(0), count, count.type(LANES)) as (index, _):
        body(*(builder.bitcast(builder.gep(start, [index]), _VECTOR.as_pointer()) for start in starts))


def _in_groups(context: Any, builder: Any, kind: Any, block: Any, rows: Any, body: Callable[..., None]) -> None:
    """Emit loops that hand `body` the numbers and the starts of the first `rows` of `block`, several at a time."""
    array, done = context.make_array(kind)(context, builder, block), rows.type(0)
    for width in map(rows.type, _GROUPS):
        stop = builder.sub(rows, builder.urem(builder.sub(rows, done), width))
        with cgutils.for_range_slice(builder, done, stop, width) as (first, _):
            numbers = [builder.add(first, rows.type(k)) for k in range(width.constant)]
            body(
                numbers,
                [builder.gep(array.data, [builder.mul(n, builder.extract_value(array.shape, 1))]) for n in numbers],
            )
        done = stop


def _sum(builder: Any, vector: Any) -> Any:
    for shift in (4, 2, 1):
        vector = builder.fadd(vector, _shuffled(builder, vector, [lane ^ shift for lane in range(LANES)]))
    return builder.extract_element(vector, _INDEX(0))


def _load(builder: Any, pointer: Any) -> Any:
    return builder.load(pointer, align=4)


def _shuffled(builder: Any, vector: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_INDEX, LANES), lanes))


def _spread(builder: Any, scalar: Any) -> Any:
    return _shuffled(
        builder, builder.insert_element(ir.VectorType(scalar.type, LANES)(None), scalar, _INDEX(0)), [0] * LANES
    )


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
        return _sum(builder, builder.load(total))

    return types.float32(left, right, types.intp), emit


@intrinsic
def dots(_: Any, out: Any, weights: Any, row: Any, block: Any, rows: Any, count: Any) -> Any:
    """out[s] = the sum of weights * row * block[s], for the first `rows` of `block`. `out` is float64."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        results, *factors = _starts(context, builder, signature.args[:3], values[:3])

        def group(numbers: list[Any], starts: list[Any]) -> None:
            totals = [cgutils.alloca_once_value(builder, _VECTOR(None)) for _ in starts]

            def body(a: Any, b: Any, *others: Any) -> None:
                weighted = builder.fmul(_load(builder, a), _load(builder, b))
                for other, total in zip(others, totals, strict=True):
                    _multiply_add(builder, weighted, _load(builder, other), total)

            _along(builder, factors + starts, values[5], body)
            for number, total in zip(numbers, totals, strict=True):
                result = builder.fpext(_sum(builder, builder.load(total)), ir.DoubleType())
                builder.store(result, builder.gep(results, [number]))

        _in_groups(context, builder, signature.args[3], values[3], values[4], group)

    return types.void(out, weights, row, block, types.intp, types.intp), emit


@intrinsic
def add_mix(_: Any, target: Any, block: Any, factors: Any, rows: Any, count: Any) -> Any:
    """target += the sum of block[s] * factors[s], for the first `rows` of `block`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        out, _, mix = _starts(context, builder, signature.args[:3], values[:3])

        def group(numbers: list[Any], starts: list[Any]) -> None:
            loaded = (builder.load(builder.gep(mix, [number])) for number in numbers)
            shares = [
                _spread(builder, context.cast(builder, x, signature.args[2].dtype, types.float32)) for x in loaded
            ]

            def body(sums: Any, *others: Any) -> None:
                total = _load(builder, sums)
                for other, share in zip(others, shares, strict=True):
                    total = builder.fadd(total, builder.fmul(_load(builder, other), share, flags=_FUSED), flags=_FUSED)
                builder.store(total, sums, align=4)

            _along(builder, [out, *starts], values[4], body)

        _in_groups(context, builder, signature.args[1], values[1], values[3], group)

    return types.void(target, block, factors, types.intp, types.intp), emit


@intrinsic
def peak(_: Any, row: Any, count: Any) -> Any:
    """The place of a largest element, or 0 if there is none."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        numbers = ir.VectorType(_INDEX, LANES)
        starts = _VECTOR([float("-inf")] * LANES), numbers(None), numbers(list(range(LANES)))
        best, where, here = (cgutils.alloca_once_value(builder, start) for start in starts)

        def challenge(elements: Any, places: Any) -> None:
            higher = builder.fcmp_ordered(">", elements, builder.load(best))
            for held, new in ((best, elements), (where, places)):
                builder.store(builder.select(higher, new, builder.load(held)), held)

        def body(a: Any) -> None:
            challenge(_load(builder, a), builder.load(here))
            builder.store(builder.add(builder.load(here), numbers([LANES] * LANES)), here)

        _each(context, builder, signature.args[:1], values[:1], values[1], body)
        for shift in (4, 2, 1):
            others = [lane ^ shift for lane in range(LANES)]
            challenge(*(_shuffled(builder, builder.load(held), others) for held in (best, where)))
        return builder.extract_element(builder.load(where), _INDEX(0))

    return types.uint32(row, types.intp), emit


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


def _lane_table(context: Any, builder: Any) -> Any:
    """For each mask, the lanes that it has set, first."""
    table = bytes(lane for mask in range(1 << LANES) for lane in sorted(range(LANES), key=lambda k: not mask >> k & 1))
    rows = context.insert_unique_const(builder.module, "set_lanes", cgutils.make_bytearray(table))
    return builder.bitcast(rows, ir.VectorType(ir.IntType(8), LANES).as_pointer())


@intrinsic
def sieve(
    _: Any, low: Any, high: Any, first: Any, stop: Any, point: Any, dimension: Any, limit2: Any, out: Any, count: Any
) -> Any:
    """Append the boxes from `first` to before `stop` that lie within sqrt(limit2) of `point`; return the new count.

    Boxes are the columns of the float64 arrays `low` and `high`, and `out` is the arrays of their numbers and
    squared distances. Up to `LANES` - 1 columns beyond `stop` are read, and as many places beyond the count written.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def opened(kind: Any, value: Any) -> Any:
            return context.make_array(kind)(context, builder, value)

        def place(array: Any, offset: Any, kind: Any) -> Any:
            return builder.bitcast(builder.gep(array.data, [offset]), kind.as_pointer())

        def larger(a: Any, b: Any) -> Any:
            return builder.select(builder.fcmp_ordered(">", a, b), a, b)

        lows, highs, center = (opened(signature.args[i], values[i]) for i in (0, 1, 4))
        index, distances = map(opened, signature.args[7], cgutils.unpack_tuple(builder, values[7]))
        start, end, wide, numbers = values[2], values[3], *(ir.VectorType(k, LANES) for k in (ir.DoubleType(), _INDEX))
        stride, kept = builder.extract_value(lows.shape, 1), cgutils.alloca_once_value(builder, values[8])
        total = cgutils.alloca_once(builder, wide)
        with cgutils.for_range_slice(builder, start, end, start.type(LANES)) as (column, _):
            builder.store(wide(None), total)
            with cgutils.for_range(builder, values[5]) as loop:
                here = _spread(builder, builder.load(builder.gep(center.data, [loop.index])))
                offset = builder.add(builder.mul(loop.index, stride), column)
                gap = builder.fsub(_load(builder, place(lows, offset, wide)), here)
                gap = larger(larger(gap, builder.fsub(here, _load(builder, place(highs, offset, wide)))), wide(None))
                _multiply_add(builder, gap, gap, total)
            squares, base = builder.load(total), _spread(builder, builder.trunc(column, _INDEX))
            left = _spread(builder, builder.trunc(builder.sub(end, column), _INDEX))
            real = builder.icmp_signed("<", numbers(list(range(LANES))), left)
            near = builder.and_(builder.fcmp_ordered("<=", squares, _spread(builder, values[6])), real)
            mask = builder.zext(builder.bitcast(near, ir.IntType(LANES)), start.type)
            lanes = builder.zext(builder.load(builder.gep(_lane_table(context, builder), [mask]), align=1), numbers)
            packed = wide(None)
            for lane in map(_INDEX, range(LANES)):
                value = builder.extract_element(squares, builder.extract_element(lanes, lane))
                packed = builder.insert_element(packed, value, lane)
            so_far = builder.load(kept)
            builder.store(builder.add(lanes, base), place(index, so_far, numbers), align=4)
            builder.store(packed, place(distances, so_far, wide), align=4)
            builder.store(builder.add(so_far, builder.ctpop(mask)), kept)
        return builder.load(kept)

    return types.intp(low, high, types.intp, types.intp, point, types.intp, types.float64, out, types.intp), emit
