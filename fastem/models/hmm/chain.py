"""The Markov chain of the states: its M-step, its draws, and its form for the kernels."""

import functools
from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from fastem.kernels import markov
from fastem.kernels.machine import CACHE_LINE, round_up
from fastem.kernels.markov_paths import walk
from fastem.kernels.sweep import address_of
from fastem.sources import Random

# No estimate of a possible event falls below this, so a zero always means "ruled out by the user",
# and new data never meet a transition that rounding alone has made impossible.
_LEAST_PROBABILITY = 1e-40
_FEWEST_VISITS = 1e-100  # a state with fewer keeps its row
_DRAWS_AT_ONCE = 2**20
_SQUARINGS = 64


class Chain(NamedTuple):
    """Probabilities, or the expected counts that estimate them."""

    initial: np.ndarray  # (k,)
    transitions: np.ndarray  # (k, k), from a row's state to a column's

    @classmethod
    def of(cls, stacked: np.ndarray) -> "Chain":
        return cls(stacked[0], stacked[1:])

    @property
    def stacked(self) -> np.ndarray:
        return np.concatenate([self.initial[None], self.transitions])


def estimate(counts: np.ndarray, previous: np.ndarray) -> np.ndarray:
    """Each row of counts as probabilities, with exactly the zeros of ``previous``."""
    totals = counts.sum(axis=-1, keepdims=True)
    shares = np.maximum(counts / np.maximum(totals, _FEWEST_VISITS), _LEAST_PROBABILITY)
    return np.where((totals > _FEWEST_VISITS) & (previous > 0), shares, previous)


def n_free(probabilities: np.ndarray) -> int:
    return int(np.count_nonzero(probabilities)) - probabilities.size // probabilities.shape[-1]


def draw_states(chain: Chain, n_steps: int, rng: Random, first: int | None) -> np.ndarray:
    k, states = len(chain.initial), np.empty(n_steps, np.int64)
    initial = chain.initial if first is None else np.arange(k) == first
    cumulative = np.cumsum(np.vstack([chain.transitions, initial]), axis=1)
    cumulative = np.ascontiguousarray(cumulative / cumulative[:, -1:])
    for start in range(0, n_steps, _DRAWS_AT_ONCE):
        run = states[start : start + _DRAWS_AT_ONCE]
        walk(cumulative, rng.random(len(run)), run, states[start - 1] if start else k)
    return states


def long_run_shares(chain: Chain) -> np.ndarray:
    """The stationary distribution that the chain settles in from its start."""
    power = (chain.transitions + np.eye(len(chain.initial))) / 2  # lingering removes any period
    for _ in range(_SQUARINGS):
        power = power @ power
        power /= power.sum(axis=1, keepdims=True)
    return np.asarray(chain.initial @ power)


def aligned(rows: int, columns: int) -> np.ndarray:
    """An empty matrix that starts on a cache line, so that no vector in it straddles two."""
    memory = np.empty(rows * columns + CACHE_LINE // 8)
    skip = -address_of(memory) % CACHE_LINE // 8
    return memory[skip : skip + rows * columns].reshape(rows, columns)


def matrix(rows: int, columns: int) -> np.ndarray:
    """Like `aligned`, with an odd number of cache lines to a row.

    The kernels walk down columns, which that spreads over all cache sets.
    """
    return aligned(rows, (-(-8 * columns // CACHE_LINE) | 1) * CACHE_LINE // 8)[:, :columns]


class PackedChain:
    """The chain as the kernels' operands, with each row padded to the lattice's width."""

    def __init__(self, chain: Chain) -> None:
        self.chain, self.k = chain, len(chain.initial)
        self.width = markov.lattice_width(self.k)

    @functools.cached_property
    def linear(self) -> dict[str, np.ndarray]:
        (initial, transitions), k, height = self.chain, self.k, round_up(self.k)
        packed = matrix(2 * height + 1, self.width)
        packed[:] = 0
        packed[:k, :k], packed[:k, k:] = transitions, 1
        packed[height : height + k, :k], packed[-1, :k] = transitions.T, initial
        return {
            "transitions": packed[:height],
            "transposed": packed[height:-1],
            "initial": packed[-1:],
        }

    @functools.cached_property
    def logarithms(self) -> dict[str, np.ndarray]:
        packed = matrix(self.k + 1, self.width)
        packed[:] = -np.inf
        packed[:, : self.k] = xlogy(1, self.chain.stacked)  # log, silent about zeros
        return {"log_initial": packed[:1], "log_transitions": packed[1:]}
