"""Forward-backward on logarithms, for the sequences that `markov.forward` marks as unsafe.

Where transitions are impossible, a state can fall thousands of nats behind and still be the only
way to explain what follows. This costs k² exponentials a step, and nothing underflows.
"""

import math
from typing import Any

import numpy as np

from fastem.kernels.compiler import helper
from fastem.kernels.elementary import log
from fastem.kernels.grid import filled, lanes, part, vectors
from fastem.kernels.markov import CUTOFF, largest, row_total, share, steps
from fastem.kernels.stage import Floats, Integers, Stage, Tile
from fastem.kernels.vector import maximum, total

_NEGLIGIBLE = math.exp(CUTOFF)  # its product with a share is still a normal number


@helper
def _log_times(row: Any, matrix: Any, j: int) -> tuple[Any, Any]:
    """(m, s) with m + log s = log Σ_i exp(row[i] + matrix[i, j:]), and s ≥ 1."""
    best, shares = filled(matrix, -np.inf), filled(matrix, 0.0)
    for i in range(matrix.rows):
        best = maximum(row[i] + matrix[i, j], best)
    for i in range(matrix.rows):
        shares += share(row[i] + matrix[i, j] - best)
    return best, maximum(shares, 1.0)


@Stage
def forward(
    tile: Tile,
    pieces: Integers,
    bounds: Integers,
    window: Integers,
    log_initial: Floats,
    log_transitions: Floats,
    gaps: Floats,
    lattice: Floats,
    log_likelihoods: Floats,
    unsafe: Integers,
) -> None:
    """log α_t = log(α_{t-1} A) + gaps_t, less its maximum, which goes to log_likelihoods[s]."""
    alpha, matrix = vectors(lattice, 1), vectors(log_transitions, 1)
    for s in range(pieces[tile.first], pieces[tile.first + 1]):
        start, first, last, end = steps(bounds, window, s)
        if not unsafe[s] or first >= last:
            continue
        shed = 0.0
        for t in range(first, last):
            for j in range(0, alpha.columns, lanes(alpha)):
                if t == start:
                    predicted = vectors(log_initial, 1)[j]
                else:
                    best, shares = _log_times(part(lattice, t - 1, 1), matrix, j)
                    predicted = best + log(shares)
                alpha[t, j] = predicted + vectors(gaps, 1)[t, j]
            top = largest(part(lattice, t, 1), matrix.rows)
            for j in range(0, alpha.columns, lanes(alpha)):
                alpha[t, j] -= top
            shed += top
        if last == end:
            mass = filled(alpha, 0.0)
            for j in range(0, alpha.columns, lanes(alpha)):
                mass += share(alpha[end - 1, j])
            shed += math.log(total(mass))
        log_likelihoods[s] += shed


@Stage
def backward(
    tile: Tile,
    pieces: Integers,
    bounds: Integers,
    window: Integers,
    log_transitions: Floats,
    lattice: Floats,
    unsafe: Integers,
    repeats: Floats,
    scratch: Floats,
    flows: Floats,
) -> None:
    """ξ[i, j] = γ_{t+1}[j] · α_t[i] A[i, j] / (α_t A)[j] adds to the flows, and γ_t = Σ_j ξ."""
    k, gamma, matrix = log_transitions.rows, vectors(lattice, 1), vectors(log_transitions, 1)
    own = vectors(part(flows, tile.first * (flows.rows // (pieces.rows - 1)), k), 1)
    bests = vectors(part(scratch, 2 * tile.first, 1), 1)
    ratios = vectors(part(scratch, 2 * tile.first + 1, 1), 1)
    for s in range(pieces[tile.first], pieces[tile.first + 1]):
        _, first, last, end = steps(bounds, window, s)
        if not unsafe[s] or first >= last:
            continue
        if last == end:
            last -= 1
            for j in range(0, gamma.columns, lanes(gamma)):
                gamma[last, j] = share(gamma[last, j])
            scale = 1.0 / row_total(part(gamma, last, 1))
            for j in range(0, gamma.columns, lanes(gamma)):
                gamma[last, j] *= scale
        for t in range(last - 1, first - 1, -1):
            for j in range(0, gamma.columns, lanes(gamma)):
                best, shares = _log_times(part(lattice, t, 1), matrix, j)
                bests[j], ratios[j] = best, gamma[t + 1, j] / shares
            for i in range(k):
                mass = filled(gamma, 0.0)
                for j in range(0, gamma.columns, lanes(gamma)):
                    flow = share(lattice[t, i] + matrix[i, j] - bests[j]) * ratios[j]
                    own[i, j] += flow * repeats[s]
                    mass += flow
                posterior = total(mass)
                lattice[t, i] = posterior if posterior > _NEGLIGIBLE else 0.0
            for i in range(k, lattice.columns):
                lattice[t, i] = 0.0
