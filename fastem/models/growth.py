"""A start for many components: grown from one, by splitting many at a time."""

import dataclasses
import functools
import itertools
import math

import numpy as np

from fastem.engine.acceleration import accelerated
from fastem.engine.model import Point
from fastem.kernels import assignment
from fastem.models.halves import Halves, halves, resized, started, taken
from fastem.models.mixture import SOFT, Mixture, MixtureParameters, MixtureStatistics, removal_losses
from fastem.models.neighbourhoods import everywhere, leaders, regrouped, P
from fastem.sources import ArraySource, Random

_PASSES = int(P('GP',6))
_LOSSES = (*SOFT, assignment.removal_loss)


class Layout:
    def __init__(self, point: Point, source: ArraySource) -> None:
        self.point, self.source = point, source
        self.model, self.k = point.model, len(point.params.weights)

    @classmethod
    def settled(cls, model, params, source, rows, n_passes=_PASSES):
        local = regrouped(everywhere(resized(model, len(params.weights)), rows), params, source.whole())
        *_, step = itertools.islice(accelerated(local, source, params), n_passes)
        return cls(step.point, source)

    @functools.cached_property
    def leaders(self):
        return leaders(self.model, self.point.params, self.source.whole())

    @functools.cached_property
    def halves(self):
        return halves(self.model, self.point.params, self.source, self.model.neighbourhoods.rows, self.leaders[:, 0])

    @functools.cached_property
    def losses(self):
        params = self.point.params
        sums = self.model.score_batch(params, _LOSSES, {"losses": (self.k,)}, self.source.whole())
        return np.where(self.model.flawed(params), -np.inf, removal_losses(params, sums))

    def rearranged(self, split, dropped):
        kept = np.setdiff1d(np.arange(self.k), np.concatenate([split, dropped]))
        own, (counts, averages) = self.point.statistics, self.halves.statistics
        pairs = counts.reshape(-1, 2) + 1e-300
        counts = (pairs / pairs.sum(axis=1, keepdims=True) * own.counts[:, None]).ravel()
        places = np.concatenate([kept, self.k + 2 * split, self.k + 2 * split + 1])
        statistics = taken(places, own, MixtureStatistics(counts, averages))
        return started(resized(self.model, len(places)), statistics)

    def exchanges(self, optimism):
        first, second = self.leaders[self.leaders[:, 1] >= 0].T
        pairs, counts = np.unique(first * self.k + second, return_counts=True)
        heirs = np.arange(self.k)
        pairs = pairs[np.argsort(counts, kind='stable')]
        heirs[pairs // self.k] = pairs % self.k
        gains, busy, found = self.halves.gains, set(), []
        owners = iter(np.argsort(-gains, kind="stable").tolist())
        for donor in np.argsort(self.losses, kind="stable").tolist():
            if busy & (pair := {donor, int(heirs[donor])}):
                continue
            busy |= pair
            owner = next((c for c in owners if c not in busy), None)
            if owner is None or not optimism * gains[owner] > max(self.losses[donor], 0):
                break
            busy.add(owner)
            found.append((owner, donor))
        return np.array(found, int).reshape(-1, 2)


def grown(model: Mixture, source: ArraySource, rng: Random) -> MixtureParameters:
    k = model.family.n_components
    order = rng.permutation(np.flatnonzero(source.whole().weights))
    each = max(P('MR',128), P('RR',12) * math.sqrt(2 * model.n_parameters / k))

    def rows(size):
        return np.sort(order[: int(max(each * size, P('MS',4096)))])

    params = MixtureParameters.of(np.ones(1), resized(model, 1).family.neutral())
    while (size := len(params.weights)) < k:
        layout = Layout.settled(model, params, source, rows(min(k,1.5*size+1)), _PASSES if size>1 else 2)
        gains = layout.halves.gains
        ranked = np.lexsort((-layout.point.statistics.counts, -gains))
        most = min(k - size, math.ceil(P('GR',.5) * size))
        count = max(np.count_nonzero(gains[ranked[:most]] > P('GF',.25) * gains[ranked[most // 4]]), (most + 3) // 4)
        params = layout.rearranged(ranked[:count], ranked[:0])
        if P('V',0): print(size, count, layout.point.objective,layout.model._plan(params,model.precision,False).dtype)
    if not P('EX',0): return params
    layout, most = Layout.settled(model, params, source, rows(k)), k
    for _ in range(int(P('EX',0))):
        if not len(pairs := layout.exchanges(P('OP',1))[:most]):
            break
        trial = Layout.settled(model, layout.rearranged(*pairs.T), source, rows(k))
        if P('V',0): print('exchange',len(pairs), trial.point.objective-layout.point.objective)
        if trial.point.objective > layout.point.objective:
            layout = trial
        else:
            most = len(pairs) // 2
    return layout.point.successor
