"""Moves of many components at once: some are split, and as many pairs are merged.

Each split and each merge is judged on its own rows alone.
"""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
from scipy import sparse

from fastem.models.many.grouping import Grouping, block_sums, cut, within, P
from fastem.models.many.halves import Halves, halves, neutral, resized, taken
from fastem.models.mixture import MixtureParameters, MixtureStatistics

_CAUTION = P('CA',2)  # a split must gain this many times what its merge costs


class Fit(NamedTuple):
    grouping: Grouping
    params: MixtureParameters


class Merges(NamedTuple):
    """Of each component with its *partner*, the one with which it shares most rows."""

    partners: np.ndarray
    statistics: MixtureStatistics
    costs: np.ndarray  # in log-likelihood. Infinite where no rows are shared.


@dataclasses.dataclass
class Rearrangements:
    grouping: Grouping
    params: MixtureParameters
    statistics: MixtureStatistics

    def __post_init__(self) -> None:
        self.model, self.source = self.grouping.model, self.grouping.source
        self.k = len(self.params.weights)
        self.rows, self.sizes = self.grouping.by_leader(self.params)

    @functools.cached_property
    def halves(self) -> Halves:
        return halves(self.model, self.params, self.source, self.rows, self.sizes)

    @functools.cached_property
    def merges(self) -> Merges:
        model, own, weights, everyone = self.model, self.statistics, self.params.weights, np.arange(self.k)
        shared = sparse.diags_array(weights) @ self.grouping.affinity
        shared = (shared + shared.T - 2 * sparse.diags_array(shared.diagonal())).tocsr()
        is_shared = np.ravel(shared.max(axis=1).toarray()) > 0
        partners = np.where(is_shared, np.ravel(shared.argmax(axis=1)), (everyone + 1) % self.k)
        merged = taken(self.k + everyone, own, model.blend(own, 1, taken(partners, own), 1))
        joint = model.with_weights(model.start(merged, self.params, True), weights + weights[partners])

        # The rows of each pair are the blocks of both.
        spans, owners = cut(self.sizes)
        owned = sparse.csr_array((np.ones(len(owners)), (owners, np.arange(len(owners)))), (self.k, len(owners)))
        pairs, blocks = (owned + owned[partners]).nonzero()
        both = np.column_stack([pairs, partners[pairs]]).astype(np.int64)
        apart = block_sums(within(model, self.rows, spans[blocks], both), self.params, self.source)
        alone = within(model, self.rows, spans[blocks], both[:, :1].copy())
        costs = np.bincount(pairs, (apart - block_sums(alone, joint, self.source))[:, 0], self.k)
        return Merges(partners, merged, np.where(is_shared | (self.sizes == 0), costs, np.inf))

    def pairs(self) -> np.ndarray:
        """(pairs, 2): one to split and one to merge, best first, while that clearly gains."""
        gains, (partners, _, costs) = self.halves.gains, self.merges
        # Any split gains about this much by chance.
        least = self.model.n_parameters / self.k * self.statistics.counts.sum() / len(self.rows)
        busy: set[int] = set()
        owners, found = iter(np.argsort(-gains, kind="stable").tolist()), []
        for donor in np.argsort(costs, kind="stable").tolist():
            if not busy & (needed := {donor, int(partners[donor])}):
                busy |= needed
                owner = next((c for c in owners if c not in busy), None)
                if owner is None or not gains[owner] > _CAUTION * max(costs[donor], 0) + least:
                    break
                busy.add(owner)
                found.append((owner, donor))
        found = np.array(found, int).reshape(-1, 2)
        if P('V',0): print('offer',len(found),gains[found[:,0]].round()[:8],costs[found[:,1]].round()[:8],'q',np.quantile(gains,[.25,.5,.75,1]).round(),np.quantile(costs,[0,.25,.5]).round())
        return found

    def apply(self, split: np.ndarray, donors: np.ndarray, more_rows: np.ndarray) -> Fit:
        """The fit after these splits and merges, whose grouping also has more rows."""
        own, (counts, averages), k = self.statistics, self.halves.statistics, self.k
        shares = counts.reshape(-1, 2) + 1e-300
        counts = (shares / shares.sum(axis=1, keepdims=True) * own.counts[:, None]).ravel()
        parts, partners = [own, MixtureStatistics(counts, averages)], donors
        if len(donors):
            parts, partners = [*parts, self.merges.statistics], self.merges.partners[donors]
        # Each component's heirs, as places in those parts.
        heirs = np.repeat(np.arange(k), 2).reshape(k, 2)
        heirs[split] = k + 2 * split[:, None] + np.arange(2)
        heirs[donors] = heirs[partners] = 3 * k + donors[:, None]
        places, children = np.unique(heirs.ravel(), return_inverse=True)
        model = resized(self.model, len(places))
        params = model.start(taken(places, *parts), neutral(model), drawn=True)
        return Fit(self.grouping.inherited(model, children.reshape(k, 2), more_rows), params)
