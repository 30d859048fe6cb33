"""Moves of many components at once: some are split, and as many others are dropped."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastem.engine.model import Point
from fastem.engine.search import Start
from fastem.kernels import assignment
from fastem.models.many.halves import Halves, halves, neutral, resized, taken
from fastem.models.many.neighbourhoods import leaders, rows_of, P
from fastem.models.mixture import SOFT, Mixture, MixtureParameters, MixtureStatistics, removal_losses
from fastem.sources import ArraySource

_LOSSES = (*SOFT, assignment.removal_loss)


class Rearrangements:
    """Those of a fit within neighbourhoods, which ``find`` gives once it is needed."""

    has_weak_part = False  # among many, one always is

    def __init__(self, find: Callable[[], Point], source: ArraySource) -> None:
        self._find, self.source = find, source

    @functools.cached_property
    def point(self) -> Point:
        return self._find()

    @property
    def model(self) -> Mixture:
        assert isinstance(self.point.model, Mixture)
        return self.point.model

    @functools.cached_property
    def _leaders(self) -> np.ndarray:
        return leaders(self.model, self.point.params, self.source.whole())

    @functools.cached_property
    def halves(self) -> Halves:
        rows = rows_of(self.model)
        return halves(self.model, self.point.params, self.source, rows, self._leaders[0])

    @functools.cached_property
    def _losses(self) -> np.ndarray:
        params = self.point.params
        operands = {"losses": params.weights.shape}
        sums = self.model.score_batch(params, _LOSSES, operands, self.source.whole())
        return removal_losses(params, sums)

    @functools.cached_property
    def _heirs(self) -> np.ndarray:
        """For each component, the commonest second leader of its rows."""
        k, (first, second) = len(self._losses), self._leaders
        pairs, counts = np.unique((first * k + second)[second >= 0], return_counts=True)
        heirs, pairs = np.arange(k), pairs[np.argsort(counts, kind="stable")]
        heirs[pairs // k] = pairs % k
        return heirs

    def apply(self, split: np.ndarray, dropped: np.ndarray) -> MixtureParameters:
        own, (counts, averages) = self.point.statistics, self.halves.statistics
        k, pairs = len(own.counts), counts.reshape(-1, 2) + 1e-300
        counts = (pairs / pairs.sum(axis=1, keepdims=True) * own.counts[:, None]).ravel()
        kept = np.setdiff1d(np.arange(k), np.concatenate([split, dropped]))
        places = np.concatenate([kept, k + 2 * split, k + 2 * split + 1])
        model = resized(self.model, len(places))
        statistics = taken(places, own, MixtureStatistics(counts, averages))
        return model.start(statistics, neutral(model), drawn=True)

    def _pairs(self, losses: np.ndarray, gains: np.ndarray) -> np.ndarray:
        """(pairs, 2): one to split and one to drop, best first, while the gain exceeds the loss.

        The heir of one that is dropped is left as it is, to take its rows.
        """
        busy: set[int] = set()
        owners, found = iter(np.argsort(-gains, kind="stable").tolist()), []
        for donor in np.argsort(losses, kind="stable").tolist():
            if not busy & (needed := {donor, int(self._heirs[donor])}):
                busy |= needed
                owner = next((c for c in owners if c not in busy), None)
                if owner is None or not gains[owner] > max(losses[donor], 0):
                    break
                busy.add(owner)
                found.append((owner, donor))
        return np.array(found, int).reshape(-1, 2)

    def _offers(self, pairs: np.ndarray) -> Iterator[Start]:
        """All pairs, and if that fails ever fewer."""
        while len(pairs):
            if P('V',0): print('offer',len(pairs),self.halves.gains[pairs[:,0]].round()[:8],self._losses[pairs[:,1]].round()[:8],'med',np.quantile(self.halves.gains,[.25,.5,.75]).round(),np.median(self._losses).round(),self.point.objective)
            yield functools.partial(self.apply, *pairs.T)
            pairs = pairs[: len(pairs) // 2]

    def promising(self) -> Iterator[Start]:
        return self._offers(self._pairs(self._losses, self.halves.gains*P('OP',1)))

    def repairs(self) -> Iterator[Start]:
        if (flawed := self.model.flawed(self.point.params)).any():
            yield from self._offers(self._pairs(np.where(flawed, 0, np.inf), self.halves.gains))

    def at_random(self) -> Iterator[Start]:
        return iter(())  # one change among so many components would seldom be the right one

    def exchanges(self) -> Iterator[tuple[Start, Callable[[Any], bool]]]:
        return iter(())
