"""Which components each row needs to meet, and a scheme whose steps leave out the others.

Rows are ordered by their two likeliest components, their *leaders*, and cut into blocks. A block's
*neighbours* are the components that share its rows. While those stay the same, EM raises a lower
bound of the likelihood (Neal and Hinton, 1998).
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastem.models.momentum import with_momentum
from fastem.engine.run import Step
from fastem.families.base import FLOAT32
from fastem.kernels import assignment, transfer
from fastem.kernels.machine import PANEL_BYTES, round_up
from fastem.kernels.neighbourhoods import Blocks, Neighbourhoods, two_best
from fastem.models.mixture import SOFT, Mixture, MixtureParameters
from fastem.sources import Batch, Source
import os
P=lambda n,v: float(os.environ.get(n,v))

_BLOCK_ROWS = int(P('BR',256))
_LEFT_OUT = P('LO',1e-4)  # of a block's rows: the responsibility that its neighbours need not cover
_MARGIN = 12.0  # nats below a row's best score, beyond which it has no second leader
_SIZE_STEP = 1.25  # from one number of neighbours to the next. Each has a program of its own.
_SURVEY_CELLS = 2**19

_LEADERS = (assignment.best_label, two_best, transfer.store.using(values="leaders"))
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


def everywhere(model: Mixture, rows: np.ndarray) -> Mixture:
    """The exact model, on these rows."""
    spans = cut(np.array([len(rows)]), 4 * _BLOCK_ROWS)[0]
    return within(model, rows, spans, np.arange(model.family.n_components))


def leaders(model: Mixture, params: MixtureParameters, batch: Batch) -> np.ndarray:
    """(rows, 2), in the order of the model's rows. The second is -1 if no other comes close."""
    assert model.neighbourhoods is not None
    found = np.empty((len(model.neighbourhoods.rows), 2), np.int64)
    operands = {"leaders": 2, "margin": np.array([_MARGIN]), "out": found}
    model.score_batch(params, _LEADERS, operands, batch, weighted=False)
    for spans, neighbours in model.neighbourhoods.blocks:
        lengths = spans[:, 1] - spans[:, 0]
        blocks = np.repeat(np.arange(len(spans)), lengths)
        places = np.arange(len(blocks)) + (spans[:, 1] - np.cumsum(lengths))[blocks]
        for column in found.T:
            own = column[places]
            column[places] = np.where(own < 0, -1, neighbours[blocks, own])
    return found


def _by_size(spans: np.ndarray, lists: list[np.ndarray]) -> tuple[Blocks, ...]:
    sizes = np.array([len(own) for own in lists])
    alike = (np.flatnonzero(sizes == size) for size in np.unique(sizes))
    return tuple(Blocks(spans[some], np.array([lists[i] for i in some])) for some in alike)


def _shares(model: Mixture, params: MixtureParameters, batch: Batch) -> np.ndarray:
    """(blocks, neighbours): the responsibilities in each of a model's equal blocks."""
    shares: list[np.ndarray] = []
    model.score_batch(params, _SHARES, {"block_counts": shares}, batch, weighted=False)
    return np.concatenate(shares)


def _foremost(shares: np.ndarray, factor: float = 1, more: int = 0) -> list[np.ndarray]:
    order, size = np.argsort(-shares, axis=1, kind="stable"), shares.shape[1]
    covered = np.take_along_axis(shares, order, 1).cumsum(axis=1)
    needed = more + factor * (1 + (covered < (1 - _LEFT_OUT) * covered[:, -1:]).sum(axis=1))
    needed = np.ceil(_SIZE_STEP ** np.ceil(np.log(needed - 0.99) / math.log(_SIZE_STEP)))
    return [own[:count].copy() for own, count in zip(order, np.maximum(needed,1).astype(int).tolist(), strict=True)]


class Grouping:
    def __init__(self, model: Mixture, batch: Batch, rows: np.ndarray) -> None:
        self.model, self.batch, self.k = everywhere(model, rows), batch, model.family.n_components
        self.candidates = None

    def regroup(self, params: MixtureParameters, afresh: bool = False) -> Mixture:
        model, batch, k = self.model, self.batch, self.k
        first, second = leaders(model, params, batch).T
        rows = model.neighbourhoods.rows[np.argsort(first * (k + 1) + second, kind="stable")]
        spans, owners = cut(np.bincount(first))
        del first, second
        if afresh or self.candidates is None:
            self.candidates, lists = [np.arange(k)] * k, []
            step = 1 + _SURVEY_CELLS // k
            edges = np.unique(np.append(owners.searchsorted(owners[::step]), len(owners)))
            for start, end in itertools.pairwise(edges):
                shares = _shares(within(model, rows, spans[start:end], np.arange(k)), params, batch)
                lists += _foremost(shares)
                labels, firsts = np.unique(owners[start:end], return_index=True)
                for c, own in zip(labels, _foremost(np.add.reduceat(shares, firsts), P('WF',2), P('WM',12))):
                    self.candidates[c] = own
        else:
            parts, lists = _by_size(spans, [self.candidates[c] for c in owners]), []
            for some, candidates in parts:
                shares = _shares(within(model, rows, some, candidates), params, batch)
                lists += map(np.take, candidates, _foremost(shares))
            spans = np.concatenate([part.spans for part in parts])
        self.model = dataclasses.replace(model, neighbourhoods=Neighbourhoods(rows, _by_size(spans, lists)))
        return self.model


def regrouped(model, params, batch):
    return Grouping(model, batch, model.neighbourhoods.rows).regroup(params)


def in_neighbourhoods(
    model: Mixture, source: Source, params: MixtureParameters, memory: Any = None
) -> Iterator[Step]:
    """EM on the lower bound, with the rows regrouped every so often."""
    grouping = Grouping(dataclasses.replace(model, precision=FLOAT32), source.whole(), np.arange(source.n_rows))
    passes = itertools.count(1)
    due, fresh = P('I0',3), P('F0',16)

    def renew(params):
        nonlocal due, fresh
        if (n := next(passes)) < due:
            return None
        due = n + min(P('IM',16), 3 + n * P('IS',.25))
        if afresh := n >= fresh:
            fresh = n * P('FS',4)
        return grouping.regroup(params, afresh)

    return with_momentum(grouping.regroup(params), source, params, None, renew)
