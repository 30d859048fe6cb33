"""``exp`` and ``log`` on vectors, to rounding level. Numba's own are scalar library calls."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload
from numpy.polynomial import Chebyshev, Polynomial

from fastem.kernels.compiler import OPTIONS
from fastem.kernels.machine import LOOKS_UP_IN_REGISTERS, REGISTER_BYTES
from fastem.kernels.vector import fma, joined, shuffle, spread

LOG_2PI = math.log(2 * math.pi)

_LN2 = math.log(2)
_LOG2_E = 1 / _LN2
_INLINE = {"forceinline": True, **OPTIONS}
_EXP_DEGREES = {64: (10, 6), 32: (5, 2)}  # for each precision: without a table, and with one


def _economised(series: list[float], domain: tuple[float, float], degree: int) -> tuple[float, ...]:
    """The near-minimax polynomial of a power series on ``domain``, lowest power first."""
    short = Polynomial(series).convert(domain=domain, kind=Chebyshev).cutdeg(degree)
    return tuple(map(float, short.convert(kind=Polynomial).coef))


def _integers(builder: Any, vector: Any) -> tuple[Any, Callable[[int], Any]]:
    """Emit the lanes' bit patterns, with a maker of constants of that type."""
    element = ir.IntType(64 if isinstance(vector.type.element, ir.DoubleType) else 32)
    lanes = vector.type.count
    pattern = builder.bitcast(vector, ir.VectorType(element, lanes))
    return pattern, lambda number: spread(builder, element(number), lanes)


def _mantissa_bits(vector: Any) -> int:
    return int(np.finfo(vector.dtype.name).nmant)


@intrinsic
def polynomial(_: Any, x: Any, coefficients: Any) -> Any:
    """The polynomial with these coefficients, lowest power first, by Horner's rule."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def constant(i: int) -> Any:
            number = builder.extract_value(values[1], i)
            return spread(builder, context.cast(builder, number, types.float64, x.dtype), x.lanes)

        def fused(a: Any, b: Any, c: Any) -> Any:
            return builder.fadd(builder.fmul(a, b, flags=["contract"]), c, flags=["contract"])

        result = constant(len(coefficients) - 1)
        for i in reversed(range(len(coefficients) - 1)):
            result = fused(result, values[0], constant(i))
        return result

    return x(x, coefficients), generate


def _steps_per_octave(vector: Any) -> int:
    """The powers of two that `exp` looks up. The more of them, the shorter its polynomial."""
    return int(16 * REGISTER_BYTES // vector.dtype.bitwidth) if LOOKS_UP_IN_REGISTERS else 1


def _look_up(builder: Any, table: list[int], indices: Any) -> Any:
    """Emit ``table[index % len(table)]`` for each lane, with AVX-512's permutation."""
    element, size = indices.type.element, len(table) // 2
    kind = ir.VectorType(element, size)
    name = f"llvm.x86.avx512.vpermi2var.{'q' if element.width == 64 else 'd'}.512"
    permute = cgutils.get_or_insert_function(
        builder.module, ir.FunctionType(kind, [kind] * 3), name
    )
    low, high = ir.Constant(kind, table[:size]), ir.Constant(kind, table[size:])
    runs = (range(first, first + size) for first in range(0, indices.type.count, size))
    found = [builder.call(permute, [low, shuffle(builder, indices, run), high]) for run in runs]
    return joined(builder, found)[0]


@intrinsic
def _times_power_of_two(_: Any, x: Any, rounded: Any) -> Any:
    """x·2^(n / steps per octave), where the integer n sits in the lowest bits of ``rounded``."""
    steps = np.arange(_steps_per_octave(x))
    shift = _mantissa_bits(x) - int(steps[-1]).bit_length()
    powers = np.exp2(steps / len(steps)).astype(x.dtype.name).view(f"i{x.dtype.bitwidth // 8}")

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        n, constant = _integers(builder, values[1])
        exponent, kind = builder.shl(n, constant(shift)), values[0].type
        if len(steps) == 1:
            return builder.bitcast(builder.add(_integers(builder, values[0])[0], exponent), kind)
        # The step's own bits land in the mantissa, so the table takes them out again.
        table = (powers - (steps << shift)).tolist()
        power = builder.add(_look_up(builder, table, n), exponent)
        return builder.fmul(values[0], builder.bitcast(power, kind))

    return x(x, rounded), generate


@intrinsic
def _split_exponent(_: Any, x: Any) -> Any:
    """(m, n) with x = m·2ⁿ and √½ ≤ m < √2."""
    root_half = np.array(math.sqrt(0.5), x.dtype.name).view(f"i{x.dtype.bitwidth // 8}").item()

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pattern, constant = _integers(builder, values[0])
        shift = constant(_mantissa_bits(x))
        exponent = builder.ashr(builder.sub(pattern, constant(root_half)), shift)
        mantissa = builder.sub(pattern, builder.shl(exponent, shift))
        if x.dtype.bitwidth == 64:  # AVX2 converts 32-bit integers only
            exponent = builder.trunc(exponent, ir.VectorType(ir.IntType(32), x.lanes))
        pair = builder.bitcast(mantissa, values[0].type), builder.sitofp(exponent, values[0].type)
        return context.make_tuple(builder, signature.return_type, pair)

    return types.UniTuple(x, 2)(x), generate


def exp(x: Any) -> Any:
    """eˣ, in kernels. Lanes whose result is not a normal float hold garbage: mask them."""


def log(x: Any) -> Any:
    """ln x, in kernels. Lanes that are not positive normal floats give finite garbage."""


@overload(exp, jit_options=_INLINE, strict=False)
def _exp(x: Any) -> Any:
    step = 1 / _steps_per_octave(x)
    rounder = 1.5 * 2.0 ** _mantissa_bits(x) * step  # adding it rounds to whole steps
    series = [_LN2**n / math.factorial(n) for n in range(20)]
    # The constant term is exactly 1, so that the best component's share is too.
    degree = _EXP_DEGREES[x.dtype.bitwidth][LOOKS_UP_IN_REGISTERS]
    power_of_two = (1.0, *_economised(series, (-step / 2, step / 2), degree)[1:])

    def implementation(x: Any) -> Any:
        rounded = fma(x, _LOG2_E, rounder)
        fraction = fma(x, _LOG2_E, rounder - rounded)
        return _times_power_of_two(polynomial(fraction, power_of_two), rounded)

    return implementation


@overload(log, jit_options=_INLINE, strict=False)
def _log(x: Any) -> Any:
    # ln m = 2 atanh s, with s = (m - 1) / (m + 1)
    largest = ((math.sqrt(2) - 1) / (math.sqrt(2) + 1)) ** 2
    series = [2 / (2 * n + 1) for n in range(14)]
    atanh_over_s = _economised(series, (0, largest), 7 if x.dtype.bitwidth == 64 else 3)

    def implementation(x: Any) -> Any:
        mantissa, exponent = _split_exponent(x)
        s = (mantissa - 1.0) / (mantissa + 1.0)
        return fma(exponent, _LN2, s * polynomial(s * s, atanh_over_s))

    return implementation
