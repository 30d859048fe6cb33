"""Which components each row needs to meet.

Rows are ordered by their two likeliest components, their *leaders*, and cut into blocks. A block's
*neighbours* are the components that share its rows. While those stay the same, EM on the blocks
raises a lower bound of the likelihood (Neal and Hinton, 1998).
"""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from scipy import sparse

from fastem.kernels import transfer
from fastem.kernels.neighbourhoods import Blocks, Neighbourhoods, two_best
from fastem.models.mixture import COUNTED, SOFT, Mixture, MixtureParameters, Stages
from fastem.sources import ArraySource

_BLOCK_ROWS = 256  # more would need more neighbours, and fewer would not pay for their copies
_MARGIN = 12  # nats below a row's best score, beyond which it has no second leader
_SIZE_STEP = 1.5  # from one number of neighbours to the next. Each has a program of its own.
_RANKED_CELLS = 2**19  # blocks times components, at a time
_CANDIDATES_EACH, _MORE_CANDIDATES = 1.5, 8  # for each component that is near, and beyond
_NEAR = 0.1  # of the share that neighbours may leave out
_INDIRECT = 0.1  # the weight of a neighbour's neighbour

_LEADERS = (two_best, transfer.store.using(values="leaders"))


@dataclasses.dataclass(frozen=True)
class Grouping:
    """Neighbourhoods for some rows of a source. Neighbours are chosen among *candidates*: those
    that lately shared a leader's rows, and those that shared theirs."""

    model: Mixture  # within the neighbourhoods
    source: ArraySource
    left_out: float  # of a block's responsibilities, which its neighbours need not cover
    # (k, k): each component's share of each first leader's rows. Without it, all are candidates.
    affinity: Any = None

    @classmethod
    def dense(cls, model: Mixture, source: ArraySource, rows: np.ndarray, left_out: float) -> Self:
        everyone = np.arange(model.family.n_components)
        return cls(within(model, rows, cut(np.array([len(rows)]))[0], everyone), source, left_out)

    @property
    def neighbourhoods(self) -> Neighbourhoods:
        assert self.model.neighbourhoods is not None
        return self.model.neighbourhoods

    def leaders(self, params: MixtureParameters, margin: float) -> np.ndarray:
        """(2, rows). The second is -1 if it lies more than ``margin`` nats below the first."""
        found = np.empty((2, len(self.neighbourhoods.rows)), np.int64)
        operands = {"leaders": 2, "margin": np.array([margin]), "out": found.T}
        operands["numbers"] = np.arange(len(params.weights))
        self.model.score_batch(params, _LEADERS, operands, self.source.whole(), weighted=False)
        return found

    def by_leader(self, params: MixtureParameters) -> tuple[np.ndarray, np.ndarray]:
        """The rows in order, and how many each component is the first leader of."""
        rows, k = self.neighbourhoods.rows, len(params.weights)
        leaders = self.leaders(params, _MARGIN)
        # NumPy sorts narrow integers by their digits, which is far quicker.
        order = np.lexsort(leaders[::-1].astype(np.min_scalar_type(k)))
        return rows[order], np.bincount(leaders[0], minlength=k)

    def renewed(self, params: MixtureParameters, survey: bool = False) -> Self:
        """In a ``survey``, all components are candidates."""
        (rows, sizes), k = self.by_leader(params), len(params.weights)
        (spans, owners), candidates = cut(sizes), _candidates(None if survey else self.affinity, k)
        lists, links = [np.empty(0)] * len(spans), []
        for places, blocks in _in_parts(spans, [candidates[c] for c in owners.tolist()]):
            # Rows count alike, or a light one might lose its best component.
            local = within(self.model, rows, *blocks)
            shares = block_sums(local, params, self.source, COUNTED, "counts", weighted=False)
            order = np.argsort(-shares, axis=1, kind="stable")
            shares, ranked = (np.take_along_axis(a, order, 1) for a in (shares, blocks.neighbours))
            rest = 1 - (shares.cumsum(axis=1) - shares) / shares.sum(axis=1, keepdims=True)
            needed = (rest > self.left_out).sum(axis=1)
            for place, own, size in zip(places.tolist(), ranked, needed.tolist(), strict=True):
                lists[place] = own[: _rounded(size)].copy()
            block, _ = near = np.nonzero(rest > _NEAR * self.left_out)
            links.append((shares[near], owners[places[block]], ranked[near]))
        values, leaders, others = map(np.concatenate, zip(*links, strict=True))
        affinity = sparse.csr_array((values / sizes[leaders], (leaders, others)), (k, k))
        return self._with(self.model, rows, spans, lists, affinity)

    def inherited(self, model: Mixture, children: np.ndarray, more_rows: np.ndarray) -> Self:
        """For a model in which each component has become those in its row of ``children``."""
        (rows, parts, _), k = self.neighbourhoods, model.family.n_components
        lists = [np.unique(children[own]) for blocks in parts for own in blocks.neighbours]
        more_spans = len(rows) + cut(np.array([len(more_rows)]))[0]
        spans = np.concatenate([*(blocks.spans for blocks in parts), more_spans])
        lists = [_padded(own, k) for own in lists] + [np.arange(k)] * len(more_spans)
        parents, width = np.indices(children.shape)[0].ravel(), children.shape[1]
        descent = sparse.csr_array((np.full(len(parents), 1 / width), (parents, children.ravel())))
        affinity = descent.T @ self.affinity @ descent
        return self._with(model, np.append(rows, more_rows), spans, lists, affinity)

    def _with(
        self, model: Mixture, rows: np.ndarray, spans: np.ndarray, lists: list, affinity: Any
    ) -> Self:
        parts = tuple(blocks for _, blocks in _in_parts(spans, lists))
        found = Neighbourhoods(rows, parts, math.log(self.left_out))
        model = dataclasses.replace(model, neighbourhoods=found)
        return dataclasses.replace(self, model=model, affinity=affinity.tocsr())


def _candidates(near: Any, k: int) -> list[np.ndarray]:
    lists = [np.arange(k)] * k
    if near is not None:
        reach, n_near = near + _INDIRECT * (near @ near + near.T), np.diff(near.indptr)
        for c in np.flatnonzero(n_near).tolist():
            own = slice(*reach.indptr[c : c + 2])
            size = _rounded(_CANDIDATES_EACH * n_near[c] + _MORE_CANDIDATES)
            lists[c] = _padded(reach.indices[own][np.argsort(-reach.data[own])[:size]], k)
    return lists


def within(model: Mixture, rows: np.ndarray, spans: np.ndarray, neighbours: np.ndarray) -> Mixture:
    """The model on blocks with equally many neighbours: one list for each, or one for all."""
    blocks = Blocks(spans, np.broadcast_to(neighbours, (len(spans), neighbours.shape[-1])))
    return dataclasses.replace(model, neighbourhoods=Neighbourhoods(rows, (blocks,)))


def cut(sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The spans of blocks that divide runs of rows of these sizes, and the run of each."""
    counts, ends = -(-sizes // _BLOCK_ROWS), np.cumsum(sizes)
    runs = np.repeat(np.arange(len(sizes)), counts)
    turns = np.arange(len(runs)) - (np.cumsum(counts) - counts)[runs]
    firsts = (ends - sizes)[runs] + turns * _BLOCK_ROWS
    return np.column_stack([firsts, np.minimum(firsts + _BLOCK_ROWS, ends[runs])]), runs


def block_sums(
    model: Mixture,
    params: MixtureParameters,
    source: ArraySource,
    stages: Stages = SOFT,
    name: str = "objective",
    weighted: bool = True,
) -> np.ndarray:
    """(blocks, cells): each block's own part of one sum, for a model that `within` made."""
    parts: list[np.ndarray] = []
    model.score_batch(params, stages, {"block_sums": {name: parts}}, source.whole(), weighted)
    return np.concatenate(parts)


def _rounded(size: float) -> int:
    return max(int(_SIZE_STEP ** math.ceil(math.log(size, _SIZE_STEP))), math.ceil(size))


def _padded(components: np.ndarray, k: int) -> np.ndarray:
    """With any others, up to the next usual number."""
    size = min(_rounded(len(components)), k)
    if size == len(components):
        return components
    is_spare = np.ones(size + 1, bool)
    is_spare[np.minimum(components, size)] = False
    return np.append(components, np.flatnonzero(is_spare)[: size - len(components)])


def _in_parts(spans: np.ndarray, lists: list[np.ndarray]) -> Iterator[tuple[np.ndarray, Blocks]]:
    """The places and the blocks of those with equally many neighbours."""
    sizes = np.array([len(own) for own in lists])
    for size in np.unique(sizes).tolist():
        alike = np.flatnonzero(sizes == size)
        for some in np.array_split(alike, -(-len(alike) * size // _RANKED_CELLS)):
            yield some, Blocks(spans[some], np.array([lists[i] for i in some.tolist()], np.int64))
