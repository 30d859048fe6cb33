"""The scaled forward-backward recursions, vectorised across states.

The rows of these stages' sweep are *pieces*: piece p holds the sequences from ``pieces[p]`` to
``pieces[p + 1]``, and sequence s the steps from ``bounds[s]`` to ``bounds[s + 1]``. One sweep takes
each sequence through the steps from ``window[0]`` to ``window[1]``, which bounds its time.

``lattice`` has a row of `lattice_width` numbers for each step, and each recursion rewrites it in
place. It starts as the *gaps*, each state's log-density minus the step's best, padded with -∞;
or for `forward` as their exponentials.
"""

import math
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from fastem.kernels.compiler import helper
from fastem.kernels.elementary import exp
from fastem.kernels.grid import filled, lanes, part, vectors
from fastem.kernels.machine import BLOCK, FLOAT64_LANES, round_up
from fastem.kernels.stage import Buffer, Floats, Integers, Stage, Sums, Tile
from fastem.kernels.vector import bits, registers, total, where

# A scaled step drops emissions below exp(CUTOFF) = 1e-140 of the best. While every state's
# predicted probability is above _SAFE, what was dropped is under 1e-140 / _SAFE² of each of them.
CUTOFF = -322.0
_SAFE = 1e-60
_RESCALE = 1e-40  # α is left to shrink this far, so that most steps wait for no division


def lattice_width(k: int) -> int:
    return round_up(k, max(BLOCK, FLOAT64_LANES))


@Stage
def below_best(tile: Tile, scores: Buffer, weights: Buffer, gaps: Buffer, objective: Sums) -> None:
    """gaps[c] = scores[c] - best, and objective += Σ weights · best. Any NaN reaches the total."""
    weighted_total = filled(scores, 0.0)
    for t in range(0, tile.width, lanes(scores)):
        best = filled(scores, -np.inf)
        for c in range(scores.rows):
            score = scores[c, t]
            best = where((score > best) | (score != score), score, best)
        for c in range(scores.rows):
            gaps[c, t] = scores[c, t] - best
        for c in range(scores.rows, gaps.rows):
            gaps[c, t] = -np.inf
        weighted_total += where((weights[t] > 0.0) | (best != best), best * weights[t], 0.0)
    objective[0] += total(weighted_total)


@helper
def share(gap: Any) -> Any:
    """exp gap, and 0 below the cutoff or for the NaN that -∞ less -∞ gives."""
    return where(gap > CUTOFF, exp(gap), 0.0)


@Stage
def exponentiate(tile: Tile, scores: Buffer, gaps: Buffer) -> None:
    """gaps ← exp gaps. Only the rows that ``scores`` has are worth computing."""
    for c in range(gaps.rows):
        for t in range(0, tile.width, lanes(gaps)):
            gaps[c, t] = share(gaps[c, t]) if c < scores.rows else filled(gaps, 0.0)


@Stage
def weigh(tile: Tile, weights: Buffer, scores: Buffer) -> None:
    """scores[c] ← weights · scores[c]"""
    for c in range(scores.rows):
        for t in range(0, tile.width, lanes(scores)):
            scores[c, t] *= weights[t]


@helper
def steps(bounds: Any, window: Any, sequence: int) -> tuple[int, int, int, int]:
    """Where a sequence starts, its window starts, its window ends and the sequence ends."""
    start, end = bounds[sequence], bounds[sequence + 1]
    return start, start + window[0], min(start + window[1], end), end


@helper
def row_total(row: Any) -> float:
    mass = filled(row, 0.0)
    for j in range(0, row.columns, lanes(row)):
        mass += row[j]
    return total(mass)


@helper
def largest(row: Any, k: int) -> float:
    top = -np.inf
    for i in range(k):
        top = row[i] if row[i] > top else top
    return top


@helper
def _times(row: Any, matrix: Any, j: int) -> Any:
    """Σ_i row[i] · matrix[i, j:], in BLOCK chains so that their latencies overlap."""
    sums = registers(BLOCK, filled(matrix, 0.0))
    for p in range(BLOCK):
        sums[p] = row[p] * matrix[p, j]
    for i in range(BLOCK, matrix.rows, BLOCK):
        for p in range(BLOCK):
            sums[p] += row[i + p] * matrix[i + p, j]
    return (sums[0] + sums[1]) + (sums[2] + sums[3])


@intrinsic
def _lane(_: Any, vector: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.extract_element(*values)

    return vector.dtype(vector, types.int64), generate


@helper
def _register_times(row: Any, matrix: Any) -> Any:
    """`_times` for a row that is one register. Reading it back from memory takes twice as long."""
    sums = registers(BLOCK, filled(matrix, 0.0))
    for p in range(BLOCK):
        sums[p] = _lane(row, p) * matrix[p, 0]
    if matrix.rows > BLOCK:
        for i in range(BLOCK, FLOAT64_LANES):
            sums[i % BLOCK] += _lane(row, i) * matrix[i, 0]
    return (sums[0] + sums[1]) + (sums[2] + sums[3])


@Stage
def forward(
    tile: Tile,
    pieces: Integers,
    bounds: Integers,
    window: Integers,
    initial: Floats,
    transitions: Floats,
    lattice: Floats,
    log_likelihoods: Floats,
    unsafe: Integers,
) -> None:
    """α_t = α_{t-1} A ∘ exp gaps_t. Each factor that is taken out goes to log_likelihoods[s].

    A sequence in which underflow could matter is given up and marked ``unsafe``. The columns that
    pad A hold ones, so they never seem so.
    """
    alpha, matrix = vectors(lattice, 1), vectors(transitions, 1)
    for s in range(pieces[tile.first], pieces[tile.first + 1]):
        start, first, last, end = steps(bounds, window, s)
        if unsafe[s] or first >= last:
            continue
        mass = row_total(part(alpha, first - 1, 1)) if first > start else 1.0
        joint = alpha[max(first - 1, start), 0]
        for t in range(first, last):
            least, masses, too_small = _SAFE * mass, filled(alpha, 0.0), np.uint64(0)
            for j in range(0, alpha.columns, lanes(alpha)):
                if t == start:
                    predicted = vectors(initial, 1)[j]
                else:
                    before = part(lattice, t - 1, 1)
                    narrow = alpha.columns == FLOAT64_LANES
                    predicted = (
                        _register_times(joint, matrix) if narrow else _times(before, matrix, j)
                    )
                    too_small |= bits(predicted < least)
                joint = predicted * alpha[t, j]
                alpha[t, j] = joint
                masses += joint
            mass = total(masses)
            if too_small or not mass >= least:
                unsafe[s] = 1
                break
            if mass < _RESCALE or t == end - 1:
                log_likelihoods[s] += math.log(mass)
                for j in range(0, alpha.columns, lanes(alpha)):
                    alpha[t, j] *= 1.0 / mass
                mass, joint = row_total(part(alpha, t, 1)), alpha[t, 0]


@Stage
def backward(
    tile: Tile,
    pieces: Integers,
    bounds: Integers,
    window: Integers,
    transitions: Floats,
    transposed: Floats,
    lattice: Floats,
    unsafe: Integers,
    repeats: Floats,
    scratch: Floats,
    flows: Floats,
) -> None:
    """γ_t = α_t ∘ A w, with w = γ_{t+1} / (α_t A), and the piece's flows[i, j] += α_t[i] · w[j].

    The expected transition counts are A ∘ flows, in which sequence s counts ``repeats[s]`` times.
    Neither the emissions nor α's scale are needed.
    """
    height, gamma = transitions.rows, vectors(lattice, 1)
    matrix, reverse = vectors(transitions, 1), vectors(transposed, 1)
    ratios, narrow = part(scratch, 2 * tile.first, 1), gamma.columns == FLOAT64_LANES
    own = vectors(part(flows, tile.first * height, height), 1)
    for s in range(pieces[tile.first], pieces[tile.first + 1]):
        _, first, last, end = steps(bounds, window, s)
        if unsafe[s] or first >= last:
            continue
        last = min(last, end - 1)  # the last α is already γ
        latest = ratio = gamma[last, 0]
        for t in range(last - 1, first - 1, -1):
            alpha = part(lattice, t, 1)
            for j in range(0, gamma.columns, lanes(gamma)):
                # The reciprocal does not wait for the step before, as a division would.
                ratio = (latest if narrow else gamma[t + 1, j]) * (1.0 / _times(alpha, matrix, j))
                vectors(ratios, 1)[j] = ratio
                flow = ratio * repeats[s]
                for i in range(0, height, BLOCK):
                    for p in range(BLOCK):
                        own[i + p, j] += alpha[i + p] * flow
            if narrow:
                gamma[t, 0] = latest = gamma[t, 0] * _register_times(ratio, reverse)
            else:
                for j in range(0, gamma.columns, lanes(gamma)):
                    gamma[t, j] *= _times(ratios, reverse, j)
