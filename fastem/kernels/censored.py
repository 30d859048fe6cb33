"""Values that are known only to lie in an interval.

"bounds" holds the lower and the upper end of each row, which are equal for an exact value and
infinite where open. A density stage also leaves each component's conditional moments of the
standardised value z in ``first`` and ``second``, since they share most of its work.
"""

import functools
import math
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from scipy.special import erfcx

from fastem.kernels.compiler import helper
from fastem.kernels.elementary import exp, log, polynomial
from fastem.kernels.grid import filled, lanes
from fastem.kernels.stage import Buffer, Stage, Sums, Table, Tile
from fastem.kernels.vector import bits, magnitude, maximum, total, where

LARGEST_END = 1e140

_FAR = 1e150  # stands for an infinite z: its square is finite, and its density is 0
_TINY = 2.3e-308
_ROOT_2PI = math.sqrt(2 * math.pi)
_LOG_ROOT_2PI = math.log(_ROOT_2PI)

# Below these widths a difference of two tails cancels, and a series takes over. Both are good to
# about 1e-12 where they meet.
_NARROW_NORMAL = 2e-3
_NARROW_EXPONENTIAL = 5e-3
_EXPM1_OVER_X = tuple((-1.0) ** n / math.factorial(n + 1) for n in range(6))

_PIVOT = 4.0


def _scaled_mills_ratio(u: np.ndarray) -> np.ndarray:
    """(z + pivot) · Q(z) / φ(z) is smooth in u = (z - pivot) / (z + pivot), out to z = ∞."""
    z = _PIVOT * (1 + u) / (1 - u)
    return np.asarray((z + _PIVOT) * erfcx(z / math.sqrt(2)) * _ROOT_2PI / 2)


_MILLS = Chebyshev.interpolate(_scaled_mills_ratio, 21).convert(kind=Polynomial).coef
_MILLS_EVEN, _MILLS_ODD = (tuple(map(float, _MILLS[parity::2])) for parity in (0, 1))


@helper
def _mills_ratio(z: Any) -> Any:
    """Q(z) / φ(z) for z ≥ 0, where Q is the normal's upper tail. It never underflows."""
    scale = 1.0 / (z + _PIVOT)
    u = (z - _PIVOT) * scale
    square = u * u  # two short chains overlap, where one long one would wait on itself
    return scale * (polynomial(square, _MILLS_EVEN) + u * polynomial(square, _MILLS_ODD))


@helper
def _decay(x: Any) -> Any:
    """e⁻ˣ for x ≥ 0."""
    return where(x < 600.0, exp(0.0 - x), 0.0)


@helper
def _minimum(a: Any, b: Any) -> Any:
    return where(a < b, a, b)


@helper
def _opened(end: Any, infinity: float) -> Any:
    return where(end == end, end, infinity)


@helper
def _logarithm(end: Any) -> Any:
    return where(end > 0.0, where(end < np.inf, log(maximum(end, _TINY)), np.inf), -np.inf)


@functools.cache
def bounds_stage(positive: bool, logarithmic: bool, per_row: bool) -> Stage:
    """Cuts the ends in ``raw`` to their truncation window, and takes logarithms if asked to.

    The window is rows 2 and 3 of ``raw`` if ``per_row``, and else ``limits``. ``row_offsets`` is
    the log Jacobian of an exact value, and NaN for a row that is not valid. ``x`` has a point that
    stands for the row, then its two ends, each NaN where unknown.
    """

    @Stage
    def read_bounds(
        tile: Tile,
        raw: Buffer,
        limits: Table,
        bounds: Buffer,
        window: Buffer,
        row_offsets: Buffer,
        x: Buffer,
    ) -> None:
        least = 0.0 if positive else -np.inf
        for t in range(0, tile.width, lanes(raw)):
            lower, upper = _opened(raw[0, t], -np.inf), _opened(raw[1, t], np.inf)
            start = maximum(raw[2, t] if per_row else filled(raw, limits[0]), least)
            stop = _opened(raw[3, t] if per_row else filled(raw, limits[1]), np.inf)
            low, high = maximum(lower, start), _minimum(upper, stop)
            exact = (lower == upper) & (low == high)
            valid = (start < stop) & ((low < high) | exact)
            valid = valid & ((magnitude(upper) <= LARGEST_END) | (upper == np.inf))
            usable = (magnitude(lower) <= LARGEST_END) & (lower >= least)
            valid = valid & (usable | (lower == -np.inf))
            offset = filled(raw, 0.0)
            if logarithmic:
                valid = valid & (high > 0.0)
                low, high = _logarithm(low), _logarithm(high)
                offset = where(exact, 0.0 - low, 0.0)
                if per_row:
                    start, stop = _logarithm(start), _logarithm(stop)
            bounds[0, t], bounds[1, t] = low, high
            window[0, t], window[1, t] = start, stop
            row_offsets[t] = where(valid, offset, np.nan)

            point = where(high < np.inf, where(low > -np.inf, 0.5 * (low + high), high), low)
            has_low, has_high = lower > least, upper < np.inf
            x[0, t] = where((has_low | has_high) & (point > -np.inf), point, np.nan)
            x[1, t] = where(has_low, lower, np.nan)
            x[2, t] = where(has_high, upper, np.nan)

    return read_bounds


@Stage
def normal_intervals(
    tile: Tile,
    bounds: Buffer,
    row_offsets: Buffer,
    parameters: Table,
    scores: Buffer,
    first: Buffer,
    second: Buffer,
) -> None:
    """scores[c] = log w + log P(a < z < b), or the log-density where a = b, plus the row's offset.

    ``parameters[c]`` is (log w, μ, 1/σ, -log σ). The interval is mirrored so that b ≥ |a|. With the
    Mills ratio M and e = φ(b) / φ(a), P is φ(a)·(M(a) - e·M(b)) in the tail, where a ≥ 0, and
    otherwise 1 - φ(a)·(M(-a) + e·M(b)). In the tail φ(a) is never formed, so nothing underflows.
    """
    for t in range(0, tile.width, lanes(bounds)):
        low, high = bounds[0, t], bounds[1, t]
        exact = low == high
        any_censored = bits(low < high) != 0
        any_closed = bits((low < high) & (high - low < np.inf)) != 0
        for c in range(scores.rows):
            mean, precision = parameters[c, 1], parameters[c, 2]
            below, above = (low - mean) * precision, (mean - high) * precision
            signed = _minimum(maximum(below, -_FAR), filled(bounds, _FAR))
            score = (parameters[c, 3] - _LOG_ROOT_2PI) - 0.5 * signed * signed
            moment, square = signed, signed * signed
            if any_censored:
                a = _minimum(maximum(maximum(below, above), -_FAR), filled(bounds, _FAR))
                in_tail, half_square = a >= 0.0, 0.5 * a * a
                near = _mills_ratio(magnitude(a))
                near = where(in_tail, near, 0.0 - near)
                lead, trail = filled(bounds, 1.0), a
                width = middle = filled(bounds, _FAR)
                if any_closed:
                    width = _minimum((high - low) * precision, width)
                    middle = maximum(a + 0.5 * width, 0.0)
                    b = middle + 0.5 * width
                    e = _decay(width * middle)
                    near -= e * _mills_ratio(b)
                    lead, trail = 1.0 - e, a - e * b
                height = where(in_tail, 1.0, _decay(half_square) * (1 / _ROOT_2PI))
                mass = where(in_tail, near, 1.0 + height * near)
                ratio = height / mass
                shift, spread = lead * ratio, 1.0 + trail * ratio
                exponent = where(in_tail, half_square + _LOG_ROOT_2PI, 0.0)
                if any_closed:
                    narrow = width * maximum(middle, 1.0) < _NARROW_NORMAL
                    variance, height = width * width * (1 / 12), middle * middle
                    mass = where(narrow, width * (1.0 + 0.5 * variance * (height - 1.0)), mass)
                    exponent = where(narrow, 0.5 * height + _LOG_ROOT_2PI, exponent)
                    shift = where(narrow, middle - middle * variance, shift)
                    spread = where(narrow, shift * shift + variance, spread)
                score = where(exact, score, log(mass) - exponent)
                moment = where(exact, moment, where(below >= above, shift, 0.0 - shift))
                square = where(exact, square, spread)
            scores[c, t] = score + row_offsets[t] + parameters[c, 0]
            first[c, t], second[c, t] = moment, square


@Stage
def exponential_intervals(
    tile: Tile,
    bounds: Buffer,
    row_offsets: Buffer,
    parameters: Table,
    scores: Buffer,
    first: Buffer,
) -> None:
    """scores[c] = log w - a + log(1 - e⁻ʰ) for a < z < a + h, where z = λx.

    ``parameters[c]`` is (log w, λ, log λ). The mean of z there is a + 1 - h / (eʰ - 1).
    """
    for t in range(0, tile.width, lanes(bounds)):
        low, high = bounds[0, t], bounds[1, t]
        exact = low == high
        any_closed = bits((low < high) & (high < np.inf)) != 0
        for c in range(scores.rows):
            a = _minimum(low * parameters[c, 1], filled(bounds, _FAR))
            log_mass, excess = filled(bounds, 0.0), filled(bounds, 1.0)
            if any_closed:
                h = _minimum((high - low) * parameters[c, 1], filled(bounds, _FAR))
                e, narrow = _decay(h), h < _NARROW_EXPONENTIAL
                mass = where(narrow, h * polynomial(h, _EXPM1_OVER_X), 1.0 - e)
                series = h * (0.5 - h * (1 / 12 - h * h * (1 / 720)))
                log_mass, excess = log(mass), where(narrow, series, 1.0 - h * e / mass)
            score = where(exact, parameters[c, 2], log_mass) - a
            scores[c, t] = score + row_offsets[t] + parameters[c, 0]
            first[c, t] = a + where(exact, 0.0, excess)


@Stage
def weighted_totals(tile: Tile, scores: Buffer, values: Buffer, totals: Sums) -> None:
    """totals[c] += Σ_t scores[c, t] · values[c, t]"""
    for c in range(scores.rows):
        running = filled(scores, 0.0)
        for t in range(0, tile.width, lanes(scores)):
            running += scores[c, t] * values[c, t]
        totals[c] += total(running)


@Stage
def count_population(tile: Tile, weights: Buffer, normaliser: Buffer, population: Sums) -> None:
    """population += Σ_t weights / P, with log P in ``normaliser``: the rows before truncation.

    The cap keeps the statistics finite. It can only speed EM up, and moves no fixed point.
    """
    running = filled(weights, 0.0)
    for t in range(0, tile.width, lanes(weights)):
        running += weights[t] * exp(0.0 - maximum(normaliser[t], -200.0))
    population[0] += total(running)
