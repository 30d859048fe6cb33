"""Poisson and binomial columns, in float64.

Their scores are linear in the counts and the exposures, so `products.affine` does most of the work.
A cell's exposure is its number of trials, 1 for a Poisson count, and 0 if it is missing. The buffer
"terms" holds the d counts and, if the stage is ``exposed``, the d exposures below them.
"""

import functools
from typing import Any

import numpy as np
from scipy.special import gammaln, xlogy

from fastem.kernels.compiler import helper
from fastem.kernels.elementary import LOG_2PI, log
from fastem.kernels.grid import filled, lanes
from fastem.kernels.lookup import LARGEST_COUNT, is_count, look_up
from fastem.kernels.stage import Buffer, Floats, Stage, Sums, Table, Tile
from fastem.kernels.vector import bits, maximum, total, where

# From here on, x log λ and log x! cancel to worse than 1e-10, and a row is scored by its deviance.
LARGE = 2**14

_STIRLING = 256  # from here on, two terms of Stirling's series are exact


@functools.cache
def factorial_tables() -> np.ndarray:
    """For x below LARGE: log x!, and what is left of it beside x log x - x."""
    x = np.arange(float(LARGE))
    return np.array([gammaln(x + 1), gammaln(x + 1) - xlogy(x, x) + x])


@Stage
def same_trials(tile: Tile, n_trials: Table, n: Buffer) -> None:
    for t in range(0, tile.width, lanes(n)):
        n[t] = n_trials[0]


@Stage
def expose(tile: Tile, x: Buffer, n: Buffer, blank: Table, terms: Buffer) -> None:
    """terms = the counts, then the exposures. Both are ``blank`` for a NaN cell."""
    for j in range(x.rows):
        for t in range(0, tile.width, lanes(x)):
            seen = x[j, t] == x[j, t]
            terms[j, t] = where(seen, x[j, t], blank[0])
            terms[x.rows + j, t] = where(seen, n[t], blank[0])


@functools.cache
def constants_stage(bounded: bool, exposed: bool) -> Stage:
    """constants = Σ_j log C(n, x) if ``bounded``, else -Σ_j log x!. sizes = the largest n or x.

    A cell outside the support makes its row's constant NaN.
    """

    @Stage
    def row_constants(
        tile: Tile, terms: Buffer, n: Buffer, factorials: Floats, constants: Buffer, sizes: Buffer
    ) -> None:
        d = terms.rows // 2 if exposed else terms.rows
        for t in range(0, tile.width, lanes(terms)):
            constant = size = filled(terms, 0.0)
            for j in range(d):
                x, exposure = terms[j, t], terms[d + j, t] if exposed else n[t]
                size = maximum(exposure if bounded else x, size)
                valid = is_count(x, LARGEST_COUNT)
                if bounded:
                    valid = valid & (x <= exposure) & is_count(exposure, LARGEST_COUNT)
                term = filled(terms, 0.0)
                if bits(size > 1.0):  # binary data have no constants
                    term -= look_up(factorials, 0, x)
                    if bounded:
                        term += look_up(factorials, 0, exposure)
                        term -= look_up(factorials, 0, exposure - x)
                constant += where(valid, term, np.nan)
            constants[t], sizes[t] = constant, size

    return row_constants


@Stage
def total_constants(
    tile: Tile, constants: Buffer, sizes: Buffer, weights: Buffer, census: Sums
) -> None:
    """census = Σ weights · constants, and a count that is zero unless some row is large."""
    weighted = large = filled(constants, 0.0)
    for t in range(0, tile.width, lanes(constants)):
        weighted += weights[t] * constants[t]
        large = where(sizes[t] >= LARGE, 1.0, large)
    census[0] += total(weighted)
    census[1] += total(large)


@Stage
def add_constants(tile: Tile, constants: Buffer, scores: Buffer) -> None:
    for c in range(scores.rows):
        for t in range(0, tile.width, lanes(scores)):
            scores[c, t] += constants[t]


@helper
def _remainder(factorials: Any, x: Any) -> Any:
    """log x! - (x log x - x)"""
    inverse = 1.0 / x
    series = 0.5 * (log(x) + LOG_2PI) + inverse * (1 / 12 - inverse * inverse * (1 / 360))
    return where(x < _STIRLING, look_up(factorials, 1, x), series)


@helper
def _deviance(x: Any, exposure: Any, share: Any, mean: float) -> Any:
    """x log w - exposure · mean · (w - 1) at its peak w = share / mean, so w's rounding is lost."""
    w = maximum(share * (1.0 / mean), 1e-300)
    return x * log(w) - exposure * mean * (w - 1.0)


@functools.cache
def large_rows_stage(bounded: bool, exposed: bool) -> Stage:
    """Scores large rows again, as the saturated log-density less each component's deviance.

    ``means`` holds the k rows of rates or probabilities, then those of one less the probabilities.
    """

    @Stage
    def score_large_rows(
        tile: Tile,
        terms: Buffer,
        n: Buffer,
        sizes: Buffer,
        factorials: Floats,
        means: Table,
        log_weights: Table,
        scores: Buffer,
    ) -> None:
        k, d = scores.rows, means.columns
        for t in range(0, tile.width, lanes(terms)):
            large = sizes[t] >= LARGE
            if not bits(large):
                continue
            for c in range(k):  # a score that is NaN or -inf stays so
                scores[c, t] = where(large & (scores[c, t] > -np.inf), log_weights[c], scores[c, t])
            for j in range(d):
                x, exposure = terms[j, t], terms[d + j, t] if exposed else n[t]
                rest, scale = exposure - x, 1.0 / maximum(exposure, 1.0)
                saturated = 0.0 - _remainder(factorials, x)
                if bounded:
                    saturated += _remainder(factorials, exposure) - _remainder(factorials, rest)
                for c in range(k):
                    term = saturated - _deviance(x, exposure, x * scale, means[c, j])
                    if bounded:
                        term -= _deviance(rest, exposure, rest * scale, means[k + c, j])
                    scores[c, t] += where(large, term, 0.0)

    return score_large_rows
