"""The splits and merges of a fit, each judged on its own rows alone."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
from scipy import sparse

from fastem.models.features import Features
from fastem.models.many.grouping import Grouping, block_sums, cut, within
from fastem.models.many.halves import Halves, halves, resized, taken
from fastem.models.mixture import LOSSES, SOFT, MixtureParameters, MixtureStatistics, removal_losses
from fastem.models.starts import neutral
from fastem.sources import Batch, Random

_LLOYD_STEPS = 5
_NO_ROWS = np.zeros(0, np.int64)
_SHARED_LOSS = 2  # nats a row. A larger loss may have been cut off at what float32 resolves.


class Fit(NamedTuple):
    grouping: Grouping
    params: MixtureParameters


class Merges(NamedTuple):
    """Of each component with a *partner* that is near it."""

    partners: np.ndarray
    statistics: MixtureStatistics
    costs: np.ndarray  # in log-likelihood


@dataclasses.dataclass
class Rearrangements:
    grouping: Grouping
    params: MixtureParameters
    statistics: MixtureStatistics
    objective: float
    thorough: bool

    def __post_init__(self) -> None:
        self.model, self.source = self.grouping.model, self.grouping.source
        self.k = len(self.params.weights)
        self.rows, self.sizes = self.grouping.by_leader(self.params)

    @functools.cached_property
    def halves(self) -> Halves:
        return halves(self.model, self.params, self.source, self.rows, self.sizes, self.thorough)

    @functools.cached_property
    def merges(self) -> Merges:
        model, own, partners = self.model, self.statistics, self._partners()
        everyone = np.arange(self.k)
        merged = taken(self.k + everyone, own, model.blend(own, 1, taken(partners, own), 1))
        costs = self._costs(partners, merged)

        # One that is spread thinly over several others is better dropped than merged.
        sums = model.score_batch(self.params, LOSSES, {"losses": (self.k,)}, self.source.whole())
        losses = removal_losses(self.params, sums)
        drops = (losses < costs) & (losses <= _SHARED_LOSS * own.counts)
        statistics = taken(np.where(drops, partners, self.k + everyone), own, merged)
        return Merges(partners, statistics, np.where(drops, losses, costs))

    def _costs(self, partners: np.ndarray, merged: MixtureStatistics) -> np.ndarray:
        """What the rows of each pair lose under one component in the place of the two."""
        # All pairs are merged at once, which would distort whatever they share.
        model = dataclasses.replace(self.model, family=self.model.family.unshared())
        apart, joint = (model.start(s, self.params, True) for s in (self.statistics, merged))
        joint = model.with_weights(joint, apart.weights + apart.weights[partners])
        spans, owners = cut(self.sizes)
        owned = sparse.eye_array(self.k, format="csr")[owners].T.tocsr()
        pairs, blocks = (owned + owned[partners]).nonzero()
        both = np.column_stack([pairs, partners[pairs]]).astype(np.int64)
        before, after = (
            block_sums(within(model, self.rows, spans[blocks], neighbours), params, self.source)
            for params, neighbours in ((apart, both), (joint, both[:, :1]))
        )
        return np.bincount(pairs, (before - after)[:, 0], self.k)

    def _partners(self) -> np.ndarray:
        """The one with which each shares most rows, or else the runner-up for one of its rows."""
        shared = sparse.diags_array(self.params.weights) @ self.grouping.affinity
        shared = (shared + shared.T - 2 * sparse.diags_array(shared.diagonal())).tocsr()
        is_shared = np.ravel(shared.max(axis=1).toarray()) > 0
        anyone = (np.arange(self.k) + 1) % self.k
        partners = np.where(is_shared, np.ravel(shared.argmax(axis=1)), anyone)
        if len(lonely := np.flatnonzero(~is_shared & (self.sizes > 0))):
            wider = self.model.family.predictive(self.params.components, self.sizes * 1.0)
            rows = self.rows[(self.sizes.cumsum() - self.sizes)[lonely]]
            everyone = Grouping.dense(self.model, self.source, rows, 0)
            found = everyone.leaders(self.params._replace(components=wider), np.inf)
            others = np.where(found[0] == lonely, found[1], found[0])
            partners[lonely] = np.where(others < 0, anyone[lonely], others)
        return partners

    def donors(self) -> np.ndarray:
        """Components whose merges leave each other alone, cheapest first."""
        partners, _, costs = self.merges
        busy: set[int] = set()
        found = []
        for donor in np.argsort(costs, kind="stable").tolist():
            if not busy & (needed := {donor, int(partners[donor])}):
                busy |= needed
                found.append(donor)
        return np.array(found, int)

    def split(self, owners: np.ndarray, more_rows: np.ndarray = _NO_ROWS) -> Fit:
        """The fit with these components as two each. Its grouping also gets more rows."""
        counts, averages = self.halves.statistics
        shares = counts.reshape(-1, 2) + 1e-300
        counts = shares / shares.sum(axis=1, keepdims=True) * self.statistics.counts[:, None]
        heirs = self._unchanged()
        heirs[owners] = self.k + 2 * owners[:, None] + np.arange(2)
        return self._followed_by(heirs, MixtureStatistics(counts.ravel(), averages), more_rows)

    def scattered(self, owners: np.ndarray, n_parts: np.ndarray, rng: Random) -> Fit:
        """The fit with each of these components as about so many, found by k-means."""
        family, batch = self.model.family, self.source.whole()
        firsts = self.sizes.cumsum() - self.sizes
        heirs, parts = self._unchanged(n_parts.max()), list[np.ndarray]()
        for c, count in zip(owners.tolist(), n_parts.tolist(), strict=True):
            rows = self.rows[firsts[c] :][: self.sizes[c]]
            points = Features(family, Batch(batch.take(rows))).standardised
            labels = points.partition(count, rng, _LLOYD_STEPS)
            sizes = np.bincount(labels)
            sound = np.flatnonzero(sizes >= min(family.fewest_rows, sizes.max()))
            heirs[c] = self.k + len(parts) + np.arange(heirs.shape[1]) % len(sound)
            parts += [rows[labels == label] for label in sound]
        spans, places = cut(np.array([len(part) for part in parts]))
        model = within(
            resized(self.model, len(parts)), np.concatenate(parts), spans, places[:, None]
        )
        new = model.gather(neutral(model), self.source, SOFT, model.precision)[0]
        return self._followed_by(heirs, new, _NO_ROWS)

    def merged(self, donors: np.ndarray) -> Fit:
        heirs = self._unchanged()
        heirs[donors] = heirs[self.merges.partners[donors]] = self.k + donors[:, None]
        return self._followed_by(heirs, self.merges.statistics, _NO_ROWS)

    def _unchanged(self, width: int = 2) -> np.ndarray:
        return np.repeat(np.arange(self.k), width).reshape(self.k, width)

    def _followed_by(self, heirs: np.ndarray, new: MixtureStatistics, more_rows: np.ndarray) -> Fit:
        """Each row of ``heirs`` holds places among the present components and then the new."""
        places, children = np.unique(heirs.ravel(), return_inverse=True)
        model = resized(self.model, len(places))
        params = model.start(taken(places, self.statistics, new), neutral(model), drawn=True)
        return Fit(self.grouping.inherited(model, children.reshape(heirs.shape), more_rows), params)
