"""64-byte vectors for Numba kernels. LLVM maps them onto whatever registers the processor has.

The inner loops are a few vectors long and leave early, which the auto-vectoriser handles badly. Vectors support
`+ - *`, `abs`, `<= > >=`, and `& |` on the masks that those give. Floats also have `/` and `math.sqrt`, and shorts
`>>`. Scalars broadcast, and shorts wrap around.
"""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

DOUBLES = 8
FLOATS = 16
SHORTS = 32
SQUARE = 8

_INT32 = ir.IntType(32)


class VectorType(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"vector({dtype}, {lanes})")


_DOUBLE_VECTOR = VectorType(types.float64, DOUBLES)
_FLOAT_VECTOR = VectorType(types.float32, FLOATS)
_SHORT_VECTOR = VectorType(types.int16, SHORTS)


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), vector.lanes))


def _broadcast(context: Any, builder: Any, value: Any, given: Any, wanted: VectorType) -> Any:
    if isinstance(given, VectorType):
        return value
    empty = ir.Constant(context.get_value_type(wanted), ir.Undefined)
    first = builder.insert_element(empty, context.cast(builder, value, given, wanted.dtype), _INT32(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(_INT32, wanted.lanes), None))


def _call_llvm(builder: Any, name: str, result: Any, vector: Any) -> Any:
    suffix = f"v{vector.type.count}{vector.type.element.intrinsic_name}"
    signature = ir.FunctionType(result, [vector.type])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.{suffix}"), [vector])


def _define_binary(function: Any, emit: Callable[..., Any], gives_mask: bool = False) -> None:
    def result_type(left: Any, right: Any) -> Any:
        vector = left if isinstance(left, VectorType) else right
        if not isinstance(vector, VectorType):
            return None
        return VectorType(types.boolean, vector.lanes) if gives_mask else vector

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = next(given for given in signature.args if isinstance(given, VectorType))
        operands = zip(values, signature.args, strict=True)
        return emit(builder, *(_broadcast(context, builder, value, given, vector) for value, given in operands))

    type_callable(function)(lambda context: result_type)
    for operands in (VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType):
        lower_builtin(function, *operands)(lower)


def _define_unary(function: Any, emit: Callable[..., Any]) -> None:
    type_callable(function)(lambda context: lambda given: given if isinstance(given, VectorType) else None)
    lower_builtin(function, VectorType)(lambda context, builder, signature, values: emit(builder, *values))


def maximum(left: Any, right: Any) -> Any:
    """The larger of each lane; `right` where either is NaN."""
    raise NotImplementedError("only compiled kernels can call this")


def minimum(left: Any, right: Any) -> Any:
    """The smaller of each lane; `right` where either is NaN."""
    raise NotImplementedError("only compiled kernels can call this")


def least_size(value: Any, least: Any) -> Any:
    """minimum(abs(value), least) for a `least` that is not negative. It leaves the multipliers' ports free."""
    raise NotImplementedError("only compiled kernels can call this")


def _emit_least_size(builder: Any, value: Any, least: Any) -> Any:
    # Without their signs, floats are ordered as their bits are, with NaN last.
    integers = ir.VectorType(ir.IntType(512 // value.type.count), value.type.count)
    size, other = (builder.bitcast(part, integers) for part in (_call_llvm(builder, "fabs", value.type, value), least))
    return builder.bitcast(builder.select(builder.icmp_unsigned("<", size, other), size, other), value.type)


def high_product(left: Any, right: Any) -> Any:
    """left * right >> 16 for shorts."""
    raise NotImplementedError("only compiled kernels can call this")


def _emit_high_product(builder: Any, left: Any, right: Any) -> Any:
    wide = ir.VectorType(_INT32, SHORTS)
    product = builder.mul(builder.sext(left, wide), builder.sext(right, wide))
    return builder.trunc(builder.ashr(product, ir.Constant(wide, [16] * SHORTS)), left.type)


def _is_short(vector: Any) -> bool:
    return isinstance(vector.type.element, ir.IntType)


def _emit_arithmetic(name: str, builder: Any, left: Any, right: Any) -> Any:
    if _is_short(left):
        return getattr(builder, name)(left, right)
    # Fusing a product into a sum is the only liberty taken with floating point.
    return getattr(builder, f"f{name}")(left, right, flags=("contract",))


def _emit_comparison(symbol: str, builder: Any, left: Any, right: Any) -> Any:
    return (builder.icmp_signed if _is_short(left) else builder.fcmp_ordered)(symbol, left, right)


def _emit_choice(symbol: str, builder: Any, left: Any, right: Any) -> Any:
    return builder.select(_emit_comparison(symbol, builder, left, right), left, right)


def _emit_size(builder: Any, vector: Any) -> Any:
    if _is_short(vector):
        return _emit_choice(">", builder, vector, builder.sub(ir.Constant(vector.type, None), vector))
    return _call_llvm(builder, "fabs", vector.type, vector)


for _functions, _name in (
    ((operator.add, operator.iadd), "add"),
    ((operator.sub, operator.isub), "sub"),
    ((operator.mul,), "mul"),
    ((operator.truediv,), "div"),
):
    for _function in _functions:
        _define_binary(_function, partial(_emit_arithmetic, _name))
for _function, _symbol in (operator.le, "<="), (operator.gt, ">"), (operator.ge, ">="):
    _define_binary(_function, partial(_emit_comparison, _symbol), gives_mask=True)
_define_binary(operator.and_, lambda b, x, y: b.and_(x, y))
_define_binary(operator.or_, lambda b, x, y: b.or_(x, y))
_define_binary(operator.rshift, lambda b, x, y: b.ashr(x, y))
_define_binary(maximum, partial(_emit_choice, ">"))
_define_binary(minimum, partial(_emit_choice, "<"))
_define_binary(least_size, _emit_least_size)
_define_binary(high_product, _emit_high_product)
_define_unary(abs, _emit_size)
_define_unary(math.sqrt, lambda b, x: _call_llvm(b, "sqrt", x.type, x))


def _fold(builder: Any, vector: Any, combine: Callable[..., Any]) -> Any:
    while (count := vector.type.count) > 1:
        halves = (range(count // 2), range(count // 2, count))
        lanes = (ir.Constant(ir.VectorType(_INT32, count // 2), list(half)) for half in halves)
        vector = combine(*(builder.shuffle_vector(vector, vector, half) for half in lanes))
    return builder.extract_element(vector, _INT32(0))


@intrinsic
def total(typing: Any, vector: Any) -> Any:
    return vector.dtype(vector), lambda context, b, signature, values: _fold(b, values[0], b.fadd)


@intrinsic
def largest(typing: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _fold(builder, values[0], partial(_emit_choice, ">", builder))

    return vector.dtype(vector), emit


@intrinsic
def lane(typing: Any, vector: Any, index: Any) -> Any:
    return vector.dtype(vector, index), lambda context, builder, signature, values: builder.extract_element(*values)


@intrinsic
def where(typing: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    vector = {DOUBLES: _DOUBLE_VECTOR, FLOATS: _FLOAT_VECTOR, SHORTS: _SHORT_VECTOR}[mask.lanes]

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        branches = (_broadcast(context, builder, values[i], signature.args[i], vector) for i in (1, 2))
        return builder.select(values[0], *branches)

    return vector(mask, chosen, otherwise), emit


@intrinsic
def bits(typing: Any, mask: Any) -> Any:
    """A mask as an integer, lane 0 lowest."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.zext(builder.bitcast(values[0], ir.IntType(mask.lanes)), ir.IntType(64))

    return types.int64(mask), emit


@intrinsic
def lowest_bit(typing: Any, word: Any) -> Any:
    return types.int64(types.int64), lambda context, b, signature, values: b.cttz(values[0], cgutils.true_bit)


@intrinsic
def count_bits(typing: Any, word: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, signature, values: builder.ctpop(values[0])


@intrinsic
def covering_mask(typing: Any, word: Any) -> Any:
    """All bits up to the highest of a positive word."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.lshr(values[0].type(-1), builder.ctlz(values[0], cgutils.true_bit))

    return types.int64(types.int64), emit


@intrinsic
def lane_numbers(typing: Any) -> Any:
    """0, 1, 2, ... in float32."""
    numbers = ir.Constant(ir.VectorType(ir.FloatType(), FLOATS), [float(number) for number in range(FLOATS)])
    return _FLOAT_VECTOR(), lambda context, builder, signature, values: numbers


@intrinsic
def splat(typing: Any, value: Any) -> Any:
    vector = _SHORT_VECTOR if value == types.int16 else _vector_of(value)
    return vector(value), lambda context, b, signature, values: _broadcast(context, b, values[0], value, vector)


def _vector_of(dtype: Any) -> VectorType:
    return _DOUBLE_VECTOR if dtype == types.float64 else _FLOAT_VECTOR


def _address(context: Any, builder: Any, matrix: Any, values: Any) -> tuple[Any, Any]:
    if matrix.ndim != 2 or matrix.layout != "C":
        raise TypeError(f"vectors live in C-contiguous matrices, not in {matrix}")
    array = context.make_array(matrix)(context, builder, values[0])
    stored = ir.VectorType(context.get_data_type(matrix.dtype), _vector_of(matrix.dtype).lanes)
    start = cgutils.get_item_pointer(context, builder, matrix, array, values[1:3])
    return builder.bitcast(start, stored.as_pointer()), stored


@intrinsic
def load(typing: Any, matrix: Any, row: Any, column: Any) -> Any:
    """The vector that starts at matrix[row, column]. int16 becomes float32."""
    vector = _vector_of(matrix.dtype)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address, stored = _address(context, builder, matrix, values)
        loaded = builder.load(address, align=matrix.dtype.bitwidth // 8, typ=stored)
        return builder.sitofp(loaded, context.get_value_type(vector)) if matrix.dtype == types.int16 else loaded

    return vector(matrix, types.intp, types.intp), emit


@intrinsic
def load_shorts(typing: Any, matrix: Any, row: Any, column: Any) -> Any:
    """As `load`, but int16 stays so."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        shorts = context.get_value_type(_SHORT_VECTOR)
        address = builder.bitcast(_address(context, builder, matrix, values)[0], shorts.as_pointer())
        return builder.load(address, align=2, typ=shorts)

    return _SHORT_VECTOR(matrix, types.intp, types.intp), emit


@intrinsic
def gather(typing: Any, matrix: Any, first: Any, step: Any, lists: Any, row: Any, column: Any) -> Any:
    """matrix.flat[first + step * lists[row, column:]], from int16 and by int32, as float32."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        source = builder.gep(context.make_array(matrix)(context, builder, values[0]).data, [values[1]])
        places = builder.bitcast(_address(context, builder, lists, values[3:])[0], _INT32.as_pointer())
        vector = ir.Constant(ir.VectorType(ir.IntType(16), FLOATS), ir.Undefined)
        for i in map(_INT32, range(FLOATS)):
            place = builder.mul(builder.zext(builder.load(builder.gep(places, [i])), ir.IntType(64)), values[2])
            vector = builder.insert_element(vector, builder.load(builder.gep(source, [place])), i)
        return builder.sitofp(vector, context.get_value_type(_FLOAT_VECTOR))

    return _FLOAT_VECTOR(matrix, types.intp, types.intp, lists, types.intp, types.intp), emit


@intrinsic
def prefetch(typing: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Ask for the cache line of matrix[row, column], which need not exist."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = builder.bitcast(_address(context, builder, matrix, values)[0], cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, _INT32(0), _INT32(3), _INT32(1)])  # to read, into every cache, as data

    return types.void(matrix, types.intp, types.intp), emit


@intrinsic
def store(typing: Any, matrix: Any, row: Any, column: Any, vector: Any) -> Any:
    """Write a vector from matrix[row, column] on. Into int16, it is rounded to the nearest."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address, stored = _address(context, builder, matrix, values)
        value = values[3]
        if matrix.dtype == types.int16:
            value = builder.fptosi(_call_llvm(builder, "rint", value.type, value), stored)
        builder.store(value, address, align=matrix.dtype.bitwidth // 8)

    return types.void(matrix, types.intp, types.intp, vector), emit


@intrinsic
def transpose(typing: Any, source: Any, rows: Any, column: Any, target: Any, top: Any, left: Any) -> Any:
    """Copy a SQUARE from source[rows, column:] to target[top:, left:], turned round. Floats may change width.

    `rows` is the first of consecutive rows, or an array that starts with the rows.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def address(matrix: Any, array: Any, row: Any, start: Any) -> tuple[Any, Any]:
            pointer, stored = _address(context, builder, matrix, (array, row, start))
            vector = ir.VectorType(stored.element, SQUARE)
            return builder.bitcast(pointer, vector.as_pointer()), vector

        def row_of_source(step: Any) -> Any:
            if isinstance(rows, types.Array):
                return builder.load(builder.gep(context.make_array(rows)(context, builder, values[1]).data, [step]))
            return builder.add(context.cast(builder, values[1], rows, types.intp), step)

        steps, vectors = [context.get_constant(types.intp, i) for i in range(SQUARE)], []
        wanted = ir.VectorType(context.get_data_type(target.dtype), SQUARE)
        convert = builder.fpext if target.dtype == types.float64 else builder.fptrunc
        for step in steps:
            pointer, stored = address(source, values[0], row_of_source(step), values[2])
            loaded = builder.load(pointer, align=source.dtype.bitwidth // 8, typ=stored)
            vectors.append(loaded if stored == wanted else convert(loaded, wanted))
        half = SQUARE // 2
        zips = [[start + i // 2 + i % 2 * SQUARE for i in range(SQUARE)] for start in (0, half)]
        masks = [ir.Constant(ir.VectorType(_INT32, SQUARE), lanes) for lanes in zips]
        for _ in range(half.bit_length()):
            vectors = [builder.shuffle_vector(vectors[i], vectors[i + half], m) for i in range(half) for m in masks]
        for step, vector in zip(steps, vectors, strict=True):
            pointer, _ = address(target, values[3], builder.add(values[4], step), values[5])
            builder.store(vector, pointer, align=target.dtype.bitwidth // 8)

    return types.void(source, rows, types.intp, target, types.intp, types.intp), emit


@intrinsic
def multiply_panels(
    typing: Any, panels: Any, down: Any, across: Any, count: Any, sums: Any, top: Any, left: Any, adds: Any
) -> Any:
    """Write or add panels[down:][:count].T @ panels[across:][:count] to the square of vectors at sums[top, left]."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        source, down, across, count, target, top, left, adds = values
        vector, zero = context.get_value_type(_FLOAT_VECTOR), context.get_constant(types.intp, 0)
        # As many rows at a time as the registers hold.
        height = FLOATS if "+avx512f" in context.codegen().magic_tuple()[2].split(",") else FLOATS // 4
        with cgutils.for_range_slice(builder, zero, zero.type(FLOATS), zero.type(height)) as (first, _):
            lanes = [builder.add(first, zero.type(i)) for i in range(height)]
            places = [_address(context, builder, sums, (target, builder.add(top, i), left))[0] for i in lanes]
            totals = [cgutils.alloca_once(builder, vector) for _ in lanes]
            for running in totals:
                builder.store(ir.Constant(vector, None), running)
            with cgutils.for_range(builder, count) as sample:
                start = _address(context, builder, panels, (source, builder.add(across, sample.index), zero))[0]
                column = builder.load(start, align=4, typ=vector)
                for running, i in zip(totals, lanes, strict=True):
                    entry = _address(context, builder, panels, (source, builder.add(down, sample.index), i))[0]
                    factor = builder.load(builder.bitcast(entry, vector.element.as_pointer()))
                    factors = _broadcast(context, builder, factor, types.float32, _FLOAT_VECTOR)
                    product = _emit_arithmetic("mul", builder, factors, column)
                    builder.store(_emit_arithmetic("add", builder, builder.load(running), product), running)
            with builder.if_then(adds):
                for running, place in zip(totals, places, strict=True):
                    builder.store(
                        builder.fadd(builder.load(running), builder.load(place, align=4, typ=vector)), running
                    )
            for running, place in zip(totals, places, strict=True):
                builder.store(builder.load(running), place, align=4)

    return types.void(panels, *[types.intp] * 3, sums, types.intp, types.intp, types.boolean), emit


@intrinsic
def lanes_of(typing: Any, matrix: Any) -> Any:
    """Of the vectors that `load` gives."""
    lanes = _vector_of(matrix.dtype).lanes
    return types.int64(matrix), lambda context, builder, signature, values: context.get_constant(types.int64, lanes)


@intrinsic
def splat_for(typing: Any, matrix: Any, value: Any) -> Any:
    """A vector such as `load` gives."""
    vector = _vector_of(matrix.dtype)
    return vector(matrix, value), lambda context, b, signature, values: _broadcast(context, b, values[1], value, vector)


@intrinsic
def tagged(typing: Any, vector: Any, first: Any, mask: Any) -> Any:
    """Slightly larger floats, whose bits within `mask` tell their places from `first` on. Earlier ones win ties."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = VectorType(types.int64 if vector.lanes == DOUBLES else types.int32, vector.lanes)
        integers = context.get_value_type(kind)
        starts, masks = (_broadcast(context, builder, values[i], signature.args[i], kind) for i in (1, 2))
        tags = builder.sub(masks, builder.add(starts, ir.Constant(integers, list(range(-1, vector.lanes - 1)))))
        return builder.bitcast(
            builder.add(builder.or_(builder.bitcast(values[0], integers), masks), tags), values[0].type
        )

    return vector(vector, first, mask), emit


@intrinsic
def tagged_place(typing: Any, value: Any, mask: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pattern = builder.zext(builder.bitcast(values[0], ir.IntType(value.bitwidth)), values[1].type)
        return builder.and_(builder.not_(pattern), values[1])

    return types.int64(value, types.int64), emit
