"""Which components each row needs to meet.

Rows are ordered by their two likeliest components, their *leaders*, and cut into blocks. A block's
*neighbours* are the components that share its rows. While those stay the same, EM on the blocks
raises a lower bound of the likelihood (Neal and Hinton, 1998).
"""

import dataclasses
import itertools
import math

import numpy as np

from fastem.kernels import assignment, transfer
from fastem.kernels.neighbourhoods import Blocks, Neighbourhoods, two_best
from fastem.models.mixture import SOFT, Mixture, MixtureParameters
from fastem.sources import Batch
import os
P=lambda n,v: float(os.environ.get(n,v))

LEFT_OUT = P('LO',1e-4)  # of a block's responsibilities, which its neighbours need not cover

_BLOCK_ROWS = int(P('BR',256))  # more would share more neighbours, and fewer would not pay for their copies
_MARGIN = np.array([12.0])  # nats below a row's best score, beyond which it has no second leader
_SIZE_STEP = 1.25  # from one number of neighbours to the next. Each has a program of its own.
_SURVEY_CELLS = 2**19  # blocks times components, that are ranked at a time
# A first leader's candidates are this many times the neighbours that its rows need, and these more.
_CANDIDATES_EACH, _MORE_CANDIDATES = P('WF',2), P('WM',12)

_LEADERS = (two_best, transfer.store.using(values="leaders"))
_SHARES = (*SOFT, assignment.count)


def within(model: Mixture, rows: np.ndarray, spans: np.ndarray, neighbours: np.ndarray) -> Mixture:
    """The model on blocks with equally many neighbours: one list for each, or one for all."""
    blocks = Blocks(spans, np.broadcast_to(neighbours, (len(spans), neighbours.shape[-1])))
    return dataclasses.replace(model, neighbourhoods=Neighbourhoods(rows, (blocks,)))


def cut(sizes: np.ndarray, block_rows: int = _BLOCK_ROWS) -> tuple[np.ndarray, np.ndarray]:
    """The spans of blocks that divide runs of rows of these sizes, and the run of each."""
    counts, ends = -(-sizes // block_rows), np.cumsum(sizes)
    runs = np.repeat(np.arange(len(sizes)), counts)
    turns = np.arange(len(runs)) - (np.cumsum(counts) - counts)[runs]
    firsts = (ends - sizes)[runs] + turns * block_rows
    return np.column_stack([firsts, np.minimum(firsts + block_rows, ends[runs])]), runs


def rows_of(model: Mixture) -> np.ndarray:
    assert model.neighbourhoods is not None
    return model.neighbourhoods.rows


def leaders(model: Mixture, params: MixtureParameters, batch: Batch) -> np.ndarray:
    """(2, rows), in the order of the model's rows. The second is -1 if no other comes close."""
    assert model.neighbourhoods is not None
    found = np.empty((2, len(model.neighbourhoods.rows)), np.int64)
    operands = {"leaders": 2, "margin": _MARGIN, "out": found.T}
    operands["numbers"] = np.arange(len(params.weights))
    model.score_batch(params, _LEADERS, operands, batch, weighted=False)
    return found


class Grouping:
    """Keeps the neighbourhoods of some rows of a batch up to date.

    A *survey* scores every component, and notes for each first leader the *candidates* that come
    near its rows. Between surveys, neighbours are chosen among those.
    """

    def __init__(
        self, model: Mixture, batch: Batch, rows: np.ndarray, left_out: float = LEFT_OUT
    ) -> None:
        self._all = np.arange(model.family.n_components)
        self._batch, self._left_out = batch, left_out
        self._candidates: dict[int, np.ndarray] = {}
        self.model = within(model, rows, cut(np.array([len(rows)]))[0], self._all)

    def regroup(self, params: MixtureParameters, survey: bool = False) -> Mixture:
        """The model with new neighbourhoods. The first call makes a survey."""
        rows, sizes = self._ordered(params)
        choose = self._by_survey if survey or not self._candidates else self._among_candidates
        blocks = _by_size(*choose(params, rows, *cut(sizes)))
        self.model = dataclasses.replace(self.model, neighbourhoods=Neighbourhoods(rows, blocks))
        return self.model

    def _ordered(self, params: MixtureParameters) -> tuple[np.ndarray, np.ndarray]:
        """The rows by their leaders, and how many each component is the first leader of."""
        first, second = leaders(self.model, params, self._batch)
        # NumPy sorts narrow integers by their digits, which is far quicker.
        narrow = np.min_scalar_type(len(self._all))
        order = np.lexsort((second.astype(narrow), first.astype(narrow)))
        return rows_of(self.model)[order], np.bincount(first)

    def _by_survey(
        self, params: MixtureParameters, rows: np.ndarray, spans: np.ndarray, owners: np.ndarray
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        self._candidates, lists = {}, []
        edges = owners.searchsorted(owners[:: 1 + _SURVEY_CELLS // len(self._all)])
        for start, end in itertools.pairwise([*np.unique(edges), len(owners)]):
            shares = self._shares(params, rows, Blocks(spans[start:end], self._all))
            lists += self._foremost(shares)
            labels, firsts = np.unique(owners[start:end], return_index=True)
            found = self._foremost(np.add.reduceat(shares, firsts), _CANDIDATES_EACH, _MORE_CANDIDATES)
            self._candidates.update(zip(labels.tolist(), found, strict=True))
        return spans, lists

    def _among_candidates(
        self, params: MixtureParameters, rows: np.ndarray, spans: np.ndarray, owners: np.ndarray
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        parts = _by_size(spans, [self._candidates.get(c, self._all) for c in owners.tolist()])
        lists: list[np.ndarray] = []
        for blocks in parts:
            places = self._foremost(self._shares(params, rows, blocks))
            lists += map(np.ndarray.__getitem__, blocks.neighbours, places)
        return np.concatenate([blocks.spans for blocks in parts]), lists

    def _shares(self, params: MixtureParameters, rows: np.ndarray, blocks: Blocks) -> np.ndarray:
        """(blocks, neighbours). Rows count alike, or a light one might lose its best component."""
        shares: list[np.ndarray] = []
        model = within(self.model, rows, *blocks)
        model.score_batch(params, _SHARES, {"block_counts": shares}, self._batch, weighted=False)
        return np.concatenate(shares)

    def _foremost(self, shares: np.ndarray, factor: float = 1, more: float = 0) -> list[np.ndarray]:
        """For each row of ``shares``, the places of the largest, which together cover enough."""
        order = np.argsort(-shares, axis=1, kind="stable")
        covered = np.take_along_axis(shares, order, 1).cumsum(axis=1)
        needed = 1 + (covered < (1 - self._left_out) * covered[:, -1:]).sum(axis=1)
        steps = np.ceil(np.log(more + factor * needed) / math.log(_SIZE_STEP))
        sizes = (_SIZE_STEP**steps).astype(int).tolist()
        return [own[:size].copy() for own, size in zip(order, sizes, strict=True)]


def _by_size(spans: np.ndarray, lists: list[np.ndarray]) -> tuple[Blocks, ...]:
    sizes = np.array([len(own) for own in lists])
    alike = (np.flatnonzero(sizes == size) for size in np.unique(sizes))
    return tuple(Blocks(spans[some], np.array([lists[i] for i in some])) for some in alike)
