"""Takes sequences through the recursions a few at a time, on all threads.

Consecutive sequences form *pieces*, one thread's task, and pieces form *groups*, which fit in the
cache. Both depend on the lengths alone and are added up in order, so the bits never depend on the
threads. Those only decide how many groups share a lattice, to have a piece for each.
"""

import itertools
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from fastem.families.base import FLOAT64
from fastem.kernels import markov, markov_logs, markov_paths, threads
from fastem.kernels.machine import round_up
from fastem.kernels.stage import Stage
from fastem.kernels.sweep import sweep
from fastem.models.hmm.chain import Chain, PackedChain, aligned, matrix
from fastem.sources import Batch
from fastem.sources.sequences import Sequences

_PIECE_STEPS = 1024
_GROUP_BYTES = 4 * 2**20
_EMISSION_BYTES = 32 * 2**20  # written at once: fresh memory can be slow enough to delay Ctrl-C

# Work is counted in multiply-adds.
_STEP_LATENCY = 300
_EXPONENTIAL = 30
_WINDOW_WORK = 1_000_000_000  # Ctrl-C is heard between windows


class Group(NamedTuple):
    """Its place in a lattice."""

    steps: slice
    sequences: slice
    pieces: slice


class Layout(NamedTuple):
    first_step: int
    first_sequence: int
    bounds: np.ndarray
    pieces: np.ndarray
    groups: list[Group]
    longest: int  # no sequence has more steps


def _cuts(bounds: np.ndarray, size: int) -> np.ndarray:
    """Indices into ``bounds`` for runs of about ``size`` steps. A longer item ends its run."""
    starts = bounds.searchsorted(np.arange(0, bounds[-1], size)).tolist()
    return np.array(sorted({*starts, len(bounds) - 1}), np.int64)


def _layouts(bounds: np.ndarray, width: int, n_threads: int) -> Iterator[Layout]:
    n_sequences, n_steps = len(bounds) - 1, bounds.item(-1)
    if n_steps <= _PIECE_STEPS:  # what follows would take longer than the recursions
        group = Group(slice(0, n_steps), slice(0, n_sequences), slice(0, 1))
        yield Layout(0, 0, bounds, np.array([0, n_sequences], np.int64), [group], n_steps)
        return
    pieces = _cuts(bounds, _PIECE_STEPS)
    groups = _cuts(bounds[pieces], max(_PIECE_STEPS, _GROUP_BYTES // (8 * width))).tolist()
    edges = groups[:1]
    for edge in groups[1:]:
        edges.append(edge)
        if edge - edges[0] < n_threads and edge < groups[-1]:
            continue
        own = pieces[edges[0] : edge + 1]
        own_bounds = bounds[own[0] : own[-1] + 1] - bounds[own[0]]
        local, places = own - own[0], [edge - edges[0] for edge in edges]
        corners = [(own_bounds.item(local.item(at)), local.item(at), at) for at in places]
        spans = [Group(*map(slice, *pair)) for pair in itertools.pairwise(corners)]
        longest = int((own_bounds[1:] - own_bounds[:-1]).max())
        yield Layout(int(bounds[own[0]]), int(own[0]), own_bounds, local, spans, longest)
        edges = [edge]


# Writes a batch's gaps into an array, after the further stages that it is given, and returns the
# weighted total of its steps' best scores.
Emitter = Callable[[Batch, np.ndarray, tuple[Stage, ...]], float]


def lattices(source: Sequences, chain: Chain, emit: Emitter) -> Iterator["Lattice"]:
    """Each lattice takes over the memory of the one before."""
    packed = PackedChain(chain)
    work = source.n_rows * (_STEP_LATENCY + packed.k * packed.width)
    key = packed.width, threads.threads_for(work, len(source.bounds) - 1)
    if key not in source.kept:
        layouts = list(_layouts(source.bounds, *key))
        height = max(int(layout.bounds[-1]) for layout in layouts)
        source.kept[key] = layouts, aligned(height, packed.width)
    layouts, memory = source.kept[key]
    for layout in layouts:
        yield Lattice(source, layout, packed, emit, memory[: layout.bounds[-1]])


class Lattice:
    """A number for each state and step of the sequences in progress."""

    def __init__(
        self,
        source: Sequences,
        layout: Layout,
        packed: PackedChain,
        emit: Emitter,
        cells: np.ndarray,
    ) -> None:
        self.layout, self.packed, self.emit, self.cells = layout, packed, emit, cells
        first, n_sequences = layout.first_step, len(layout.bounds) - 1
        self.steps = slice(first, first + len(cells))
        self.batches = [
            source.between(first + steps.start, first + steps.stop) for steps, _, _ in layout.groups
        ]
        self.log_likelihoods = np.zeros(n_sequences)  # less each step's best score
        weights = source.columns.get("sample_weight")
        self.repeats = np.empty(n_sequences)
        self.repeats[:] = 1 if weights is None else weights[first + layout.bounds[:-1]]
        self.unsafe = np.zeros(n_sequences, np.int64)
        self.best_scores: list[float] = []

    @property
    def values(self) -> np.ndarray:
        """After `smooth`, each step's posterior probabilities."""
        return self.cells[:, : self.packed.k]

    def totals(self) -> Iterator[float]:
        """Each group's log-likelihood, or that of its best paths."""
        weighted = self.repeats * self.log_likelihoods
        for group, best in zip(self.layout.groups, self.best_scores, strict=True):
            yield best + float(weighted[group.sequences].sum())

    def forward(self) -> None:
        self._emit_into(self.cells, markov.exponentiate)
        self._run(markov.forward, None, self.packed.linear, 1)
        if np.count_nonzero(self.unsafe):
            self._run(markov_logs.forward, None, self._in_logarithms(), _EXPONENTIAL)

    def smooth(self) -> None:
        """Forward, and back again."""
        self._emit_into(self.cells, markov.exponentiate)
        flows = self._flows(markov, self.packed.linear, 4) * self.packed.chain.transitions
        if np.count_nonzero(self.unsafe):
            flows += self._flows(markov_logs, self._in_logarithms(), 3 * _EXPONENTIAL)
        self.flows = flows

    def counts(self) -> list[Chain]:
        """After `smooth`, each group's expected starts and transitions."""
        starts = self.values[self.layout.bounds[:-1]] * self.repeats[:, None]
        return [
            Chain(starts[group.sequences].sum(axis=0), self.flows[group.pieces].sum(axis=0))
            for group in self.layout.groups
        ]

    def viterbi(self, path: np.ndarray) -> None:
        self._emit_into(self.cells)
        operands = {**self.packed.logarithms, "scratch": self._for_each_piece(2), "path": path}
        self._run(markov_paths.viterbi, None, operands, 3, shortest_window=_PIECE_STEPS)

    def _in_logarithms(self) -> dict[str, Any]:
        """Operands for starting the unsafe sequences again."""
        gaps = aligned(*self.cells.shape)
        self._emit_into(gaps)
        self.log_likelihoods[self.unsafe > 0] = 0
        return {**self.packed.logarithms, "gaps": gaps}

    def _emit_into(self, cells: np.ndarray, *stages: Stage) -> None:
        size = max(1, _EMISSION_BYTES // cells[0].nbytes)
        self.best_scores = [
            sum(
                self.emit(run, cells[run.first - self.steps.start :][: len(run.X)], stages)
                for run in batch.pieces(size)
            )
            for batch in self.batches
        ]

    def _for_each_piece(self, n_rows: int) -> np.ndarray:
        return matrix(n_rows * (len(self.layout.pieces) - 1), self.packed.width)

    def _flows(self, kernels: ModuleType, operands: dict[str, Any], cost: int) -> np.ndarray:
        k = self.packed.k
        flows = self._for_each_piece(round_up(k))
        flows[:] = 0
        more = {"flows": flows, "scratch": self._for_each_piece(2), "repeats": self.repeats}
        self._run(kernels.forward, kernels.backward, operands | more, cost)
        return flows.reshape(-1, round_up(k), self.packed.width)[:, :k, :k]

    def _run(
        self,
        forward: Stage,
        backward: Stage | None,
        operands: dict[str, Any],
        cost: int,
        shortest_window: int = 1,
    ) -> None:
        """``cost`` is the work for each pair of states in a step."""
        layout, n_pieces = self.layout, len(self.layout.pieces) - 1
        step_work = _STEP_LATENCY + cost * self.packed.k * self.packed.width
        size = max(_WINDOW_WORK // step_work, shortest_window)
        operands = operands | {
            "pieces": layout.pieces,
            "bounds": layout.bounds,
            "lattice": self.cells,
            "log_likelihoods": self.log_likelihoods,
            "unsafe": self.unsafe,
            "tile_rows": 1,  # a row of this sweep is a piece
        }
        piece_work = step_work * min(len(self.cells) / n_pieces, max(size, _PIECE_STEPS))
        firsts = range(0, layout.longest, size)
        calls: list[tuple[int, tuple[Stage, ...]]] = [(first, (forward,)) for first in firsts]
        if backward is not None:  # it turns round in the last window, while that is in the cache
            calls[-1] = firsts[-1], (forward, backward)
            calls += [(first, (backward,)) for first in firsts[-2::-1]]
        for first, stages in calls:
            operands["window"] = np.array([first, first + size], np.int64)
            sweep(stages, operands, n_pieces, FLOAT64, piece_work)
