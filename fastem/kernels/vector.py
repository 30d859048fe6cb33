"""An explicit vector type for Numba, with ordinary arithmetic. LLVM lowers it for any CPU.

A scalar that meets a vector is broadcast. ``a * b + c`` becomes one fused multiply-add.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

_FUSABLE = ("contract",)


class Vector(types.Type):
    """``lanes`` floats, or as many booleans: the outcome of a comparison."""

    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"fastem.Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def shuffle(builder: Any, first: Any, lanes: Any, second: Any = None) -> Any:
    """Emit the choice of ``lanes`` from two vectors laid end to end."""
    lanes = list(lanes)
    indices = ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), lanes)
    return builder.shuffle_vector(first, first if second is None else second, indices)


def joined(builder: Any, vectors: list[Any], count: int = 1) -> list[Any]:
    """Emit neighbouring vectors end to end, until ``count`` are left."""
    while len(vectors) > count:
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [shuffle(builder, a, range(2 * a.type.count), b) for a, b in pairs]
    return vectors


def spread(builder: Any, scalar: Any, lanes: int) -> Any:
    """Emit a broadcast."""
    empty = ir.Constant(ir.VectorType(scalar.type, lanes), ir.Undefined)
    return shuffle(builder, builder.insert_element(empty, scalar, ir.IntType(32)(0)), [0] * lanes)


def coerce(context: Any, builder: Any, value: Any, given: Any, wanted: Vector) -> Any:
    """Emit ``value`` as a vector of the ``wanted`` type."""
    if not isinstance(given, Vector):
        return spread(builder, context.cast(builder, value, given, wanted.dtype), wanted.lanes)
    if given.dtype == wanted.dtype:
        return value
    resize = builder.fpext if wanted.dtype == types.float64 else builder.fptrunc
    return resize(value, context.get_value_type(wanted))


def _call_llvm(builder: Any, name: str, *values: Any) -> Any:
    kind = values[0].type
    function = cgutils.get_or_insert_function(
        builder.module,
        ir.FunctionType(kind, [kind] * len(values)),
        f"llvm.{name}.v{kind.count}{kind.element.intrinsic_name}",
    )
    return builder.call(function, values)


def _first_vector(kinds: Any) -> Any:
    return next((kind for kind in kinds if isinstance(kind, Vector)), None)


def _lanewise(emit: Callable[..., Any]) -> Callable[..., Any]:
    """A code generator that hands ``emit`` its arguments as vectors of one type."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        wanted = _first_vector(signature.args)
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(coerce(context, builder, *pair, wanted) for pair in pairs))

    return generate


def _define_operator(operation: Any, emit: Callable[..., Any], compares: bool = False) -> None:
    def result(left: Any, right: Any) -> Any:
        vector = _first_vector((left, right))
        return Vector(types.boolean, vector.lanes) if vector and compares else vector

    type_callable(operation)(lambda context: result)
    for pair in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        lower_builtin(operation, *pair)(_lanewise(emit))


for _operations, _emit in {
    (operator.add, operator.iadd): lambda builder, a, b: builder.fadd(a, b, flags=_FUSABLE),
    (operator.sub, operator.isub): lambda builder, a, b: builder.fsub(a, b, flags=_FUSABLE),
    (operator.mul, operator.imul): lambda builder, a, b: builder.fmul(a, b, flags=_FUSABLE),
    (operator.truediv, operator.itruediv): lambda builder, a, b: builder.fdiv(a, b),
    (operator.and_,): lambda builder, a, b: builder.and_(a, b),
    (operator.or_,): lambda builder, a, b: builder.or_(a, b),
}.items():
    for _operation in _operations:
        _define_operator(_operation, _emit)

for _operation, _emit in {
    operator.lt: lambda builder, a, b: builder.fcmp_ordered("<", a, b),
    operator.le: lambda builder, a, b: builder.fcmp_ordered("<=", a, b),
    operator.gt: lambda builder, a, b: builder.fcmp_ordered(">", a, b),
    operator.ge: lambda builder, a, b: builder.fcmp_ordered(">=", a, b),
    operator.eq: lambda builder, a, b: builder.fcmp_ordered("==", a, b),
    operator.ne: lambda builder, a, b: builder.fcmp_unordered("!=", a, b),
}.items():
    _define_operator(_operation, _emit, compares=True)


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """``a * b + c``, fused even where the product has a second use."""
    generate = _lanewise(lambda builder, *values: _call_llvm(builder, "fmuladd", *values))
    return _first_vector((a, b, c))(a, b, c), generate


@intrinsic
def sqrt(_: Any, x: Any) -> Any:
    return x(x), _lanewise(lambda builder, value: _call_llvm(builder, "sqrt", value))


@intrinsic
def magnitude(_: Any, x: Any) -> Any:
    return x(x), _lanewise(lambda builder, value: _call_llvm(builder, "fabs", value))


@intrinsic
def where(_: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    """``chosen`` in the lanes where ``mask`` holds. One of the two must be a vector."""
    wanted = _first_vector((chosen, otherwise))

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values[1:], signature.args[1:], strict=True)
        return builder.select(values[0], *(coerce(context, builder, *p, wanted) for p in pairs))

    return wanted(mask, chosen, otherwise), generate


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    """The larger of each pair of lanes, and ``b`` where either is NaN."""
    generate = _lanewise(
        lambda builder, x, y: builder.select(builder.fcmp_ordered(">", x, y), x, y)
    )
    return _first_vector((a, b))(a, b), generate


@intrinsic
def widen(_: Any, x: Any) -> Any:
    """``x`` in float64."""
    wide = Vector(types.float64, x.lanes)
    return wide(x), lambda context, builder, _, values: coerce(context, builder, values[0], x, wide)


@intrinsic
def bits(_: Any, mask: Any) -> Any:
    """A mask as an integer whose bit ``i`` is lane ``i``."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.zext(builder.bitcast(values[0], ir.IntType(mask.lanes)), ir.IntType(64))

    return types.uint64(mask), generate


@intrinsic
def count_ones(_: Any, word: Any) -> Any:
    return types.int64(word), lambda context, builder, _, values: builder.ctpop(values[0])


@intrinsic
def lowest_one(_: Any, word: Any) -> Any:
    """The place of the lowest bit that is set."""
    return types.int64(word), lambda context, builder, _, values: builder.cttz(
        values[0], cgutils.true_bit
    )


def emit_totals(builder: Any, vectors: list[Any]) -> Any:
    """Emit the vector whose lane ``i`` is the sum of all lanes of ``vectors[i]``.

    Neighbouring lanes are added two vectors at a time, which takes a third of the instructions
    of summing each vector apart.
    """
    count, lanes = len(vectors), vectors[0].type.count
    vectors = vectors + [ir.Constant(vectors[0].type, None)] * (
        -count % (1 << (count - 1).bit_length())
    )

    def fold(first: Any, second: Any = None) -> Any:
        size = first.type.count * (1 if second is None else 2)
        even, odd = (shuffle(builder, first, range(i, size, 2), second) for i in (0, 1))
        return builder.fadd(even, odd)

    for _ in range(lanes.bit_length() - 1):
        pairs = zip(vectors[::2], vectors[1::2], strict=False)
        vectors = [fold(*pair) for pair in pairs] or [fold(vectors[0])]
    return shuffle(builder, joined(builder, vectors)[0], range(count))


def emit_halving(builder: Any, vector: Any, lanes: int) -> Any:
    """Emit the sum of a vector's halves, again and again, down to ``lanes``."""
    while (size := vector.type.count) > lanes:
        halves = range(size // 2), range(size // 2, size)
        vector = builder.fadd(*(shuffle(builder, vector, half) for half in halves))
    return vector


@intrinsic
def total(_: Any, x: Any) -> Any:
    """The sum of the lanes."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.extract_element(emit_halving(builder, values[0], 1), ir.IntType(32)(0))

    return x.dtype(x), generate


@intrinsic(prefer_literal=True)
def registers(_: Any, count: Any, value: Any) -> Any:
    """A local array of ``count`` copies of ``value``.

    Index it in loops of constant length: LLVM unrolls them and keeps each item in registers. Items
    that are never used cost nothing.
    """
    if not isinstance(count, types.IntegerLiteral):
        return None
    item = types.unliteral(value)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        array = cgutils.alloca_once(builder, context.get_value_type(item), count.literal_value)
        for i in range(count.literal_value):
            builder.store(values[1], cgutils.gep(builder, array, i))
        return array

    return types.CPointer(item)(count, item), generate
