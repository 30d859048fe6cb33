"""Paths through a chain: the likeliest one, on the lattice that `markov` describes, or a draw."""

from typing import Any

from numba import types

from fastem.kernels.compiler import routine
from fastem.kernels.grid import filled, lanes, part, vectors
from fastem.kernels.markov import largest, steps
from fastem.kernels.stage import Floats, Integers, Stage, Tile
from fastem.kernels.vector import maximum, where

_TIE = 1e-12  # paths this close differ by rounding alone, which should not choose between them


@Stage
def viterbi(
    tile: Tile,
    pieces: Integers,
    bounds: Integers,
    window: Integers,
    log_initial: Floats,
    log_transitions: Floats,
    lattice: Floats,
    log_likelihoods: Floats,
    scratch: Floats,
    path: Integers,
) -> None:
    """δ_t[j] = max_i (δ_{t-1}[i] + log A[i, j]) + gaps_t[j]. The lattice takes the best i.

    δ sheds its maximum at each step, and waits in the piece's ``scratch`` between windows. So only
    the last sequence of a piece may be longer than a window.
    """
    k, own = log_transitions.rows, part(scratch, 2 * tile.first, 2)
    choices, matrix, delta = vectors(lattice, 1), vectors(log_transitions, 1), vectors(own, 1)
    for s in range(pieces[tile.first], pieces[tile.first + 1]):
        start, first, last, end = steps(bounds, window, s)
        if first >= last:
            continue
        if first == start:
            for j in range(0, choices.columns, lanes(choices)):
                delta[start & 1, j] = vectors(log_initial, 1)[j] + choices[start, j]
            first += 1
        shed = 0.0
        for t in range(first, last):
            before = part(own, ~t & 1, 1)
            top = largest(before, k)
            for j in range(0, choices.columns, lanes(choices)):
                best, choice = before[0] + matrix[0, j], filled(matrix, 0.0)
                for i in range(1, k):
                    candidate = before[i] + matrix[i, j]
                    choice = where(candidate >= best - _TIE, i, choice)
                    best = maximum(candidate, best)
                delta[t & 1, j] = (best - top) + choices[t, j]
                choices[t, j] = choice
            shed += top
        log_likelihoods[s] += shed
        if last == end:
            final, state = part(own, (end - 1) & 1, 1), 0
            for i in range(k):
                state = i if final[i] > final[state] + _TIE else state
            log_likelihoods[s] += final[state]
            for t in range(end - 1, start, -1):
                path[t] = state
                state = int(lattice[t, state])
            path[start] = state


@routine(
    types.Array(types.float64, 2, "C"),
    types.Array(types.float64, 1, "C"),
    types.Array(types.int64, 1, "C"),
    types.int64,
)
def walk(cumulative: Any, uniforms: Any, states: Any, state: int) -> None:
    """Draw each state from the row of the one before. Each row of ``cumulative`` ends at 1."""
    for t in range(len(states)):
        following = 0
        while cumulative[state, following] <= uniforms[t]:
            following += 1
        states[t] = state = following
