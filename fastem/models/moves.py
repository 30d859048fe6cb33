"""Ways out of a poor optimum: give up a component, and put it where it helps.

The *donor*'s rows fall to their neighbours, which merges it away. It then takes a *target*: one
side or the core of another component, which splits that one, or a patch of neighbouring rows.
"""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from fastem.engine.search import Start
from fastem.kernels import assignment, transfer
from fastem.models.features import Features
from fastem.models.focus import tail_threshold
from fastem.models.mixture import (
    DRAW,
    Mixture,
    MixtureParameters,
    removal_losses,
)
from fastem.models.splits import GAUSSIAN_SPLIT_LOSS, Groups, keeps_groups
from fastem.models.starts import draw_key
from fastem.sources import ArraySource, Random

_INSPECT = (
    *DRAW,
    assignment.log_sum,
    assignment.removal_loss,
    transfer.store.using(values="labels", out="drawn_labels"),
    transfer.store.using(values="row_scores", out="drawn_scores"),
)

_IDLE_LOSS = 0.2  # a row: a component that is worth less than this may have a twin
_SHARED_LOSS = 1.0  # a row: one that is worth less than this shares its rows with others
_IDLE_SHARE = 0.05  # of the gain
_CLOSE_LOSS, _CLEAR_GAIN = 6.0, 0.2  # for each of the donor's rows
_SIZE_BONUS = 0.02  # a row: among equals, the larger component is the better one to split
_CONSIDERED = 3  # donors, and splits
_FEW_ROWS = 2000  # among which a few badly fitted ones can change the optimum
_GAP = 2.5  # from one neighbour's distance to the next
_SEEDS = 5  # of a patch, of which the worst fitted is taken
ONE_ROW, _LOOSELY = 1.5, 0.2
_STRAY_MISFIT = 10  # nats, and one more for each column


class Target(NamedTuple):
    rows: np.ndarray
    gain: float  # roughly, in log-likelihood
    owner: int = -1  # the component that they are split from


class Moves:
    are_vetted = False

    def __init__(
        self,
        model: Mixture,
        params: MixtureParameters,
        sample: ArraySource,
        features: Features,
        rng: Random,
    ) -> None:
        self.model, self.params, self.sample, self.rng = model, params, sample, rng
        self.features, self.weights, self.k = features, features.weights, len(params.weights)
        self.labels, self.scores = np.empty(sample.n_rows, np.int64), np.empty(sample.n_rows)
        operands = {
            "stream": np.array([draw_key(rng), 0]),
            "losses": params.weights.shape,
            "drawn_labels": self.labels,
            "drawn_scores": self.scores,
        }
        sums = model.score_batch(params, _INSPECT, operands, sample.whole())
        self.losses = removal_losses(params, sums)
        self.masses = params.weights * self.weights.sum()
        self.groups = Groups(features, self.labels, self.k)

    @property
    def has_weak_part(self) -> bool:
        rows = min(self.sample.n_rows, self.model.family.recording.n_independent)
        is_idle = self.losses.min() / self._unit < self.model.chance_gain(rows)
        return bool(is_idle or self.masses.min() / self._unit < self.model.family.fewest_rows)

    def promising(self) -> Iterator[Start]:
        """Either the donor has a close neighbour, or the target clearly needs a component."""
        donors = np.argsort(self.losses, kind="stable")[:_CONSIDERED]
        if self.model.rewards_emptying:
            # A broad prior can prefer to merge clear clusters of few rows, which nobody wants.
            spare = np.flatnonzero(self.losses <= _SHARED_LOSS * self.masses + self._unit)
            yield from self._simplifications(spare[self.losses[spare].argsort()])
            donors = donors[np.isin(donors, spare)]
        yield from self._best_first(
            (donor, target)
            for donor, target in itertools.product(donors, self._targets)
            if self.losses[donor] < _CLOSE_LOSS * self.masses[donor]
            or target.gain > _CLEAR_GAIN * self.masses[donor]
        )

    def _simplifications(self, spare: np.ndarray) -> Iterator[Start]:
        """A prior on the weights may favour the larger components first, or one component less."""
        ranks = np.argsort(-self.groups.masses, kind="stable").argsort()
        if (ranks != np.arange(self.k)).any():
            yield functools.partial(self._refit, self.params, init_labels=ranks[self.labels])
        for donor in spare[self.groups.masses[spare] > 0][:_CONSIDERED].tolist():
            yield functools.partial(self.give, donor, np.zeros(0, int))

    def _swapped(self) -> MixtureParameters:
        return self._refit(self.params, init_labels=some_swapped(self.k, self.rng)[self.labels])

    def repairs(self) -> Iterator[Start]:
        losses = np.where(self.model.flawed(self.params), -np.inf, self.losses)
        donors = np.argsort(losses, kind="stable")[:_CONSIDERED]
        donors = donors[losses[donors] < _IDLE_LOSS * self.masses[donors]]
        return self._best_first(
            (donor, target)
            for donor, target in itertools.product(donors, self._targets if len(donors) else ())
            if losses[donor] < _IDLE_SHARE * target.gain
        )

    def exchanges(self) -> Iterator[tuple[Start, Callable[[MixtureParameters], bool]]]:
        """A real cluster is one that pays for its parameters even if no row is shared."""
        if not len(
            lone := np.flatnonzero((self.groups.sizes == 1) & (self.masses < ONE_ROW * self._unit))
        ):
            return
        axes, levels, gains = self.groups.cuts()
        gains = np.maximum(gains - GAUSSIAN_SPLIT_LOSS, 0) * self.groups.sizes
        gains[self.groups.sizes < 2 * self.model.family.fewest_rows] = 0
        owner, donor = int(gains.argmax()), int(lone[self.losses[lone].argmin()])
        rows = self.groups.beyond(owner, axes[owner], levels[owner])
        is_real = gains[owner] > self.model.chance_gain(self.sample.n_rows)
        if (
            is_real
            and min(len(rows), self.groups.sizes[owner] - len(rows))
            >= self.model.family.fewest_rows
        ):
            labels = self.model.labels(self.params, self.sample)
            weights, labels[rows] = self.weights * (labels != donor), donor

            def holds(params: MixtureParameters) -> bool:
                found = self.model.labels(params, self.sample)
                return keeps_groups(labels, found, weights, _LOOSELY)

            yield functools.partial(self.give, donor, rows), holds

    @functools.cached_property
    def _unit(self) -> float:
        """The weight of one row."""
        return float(np.median(self.weights[self.weights > 0]))

    def _best_first(self, found: Iterator[tuple[int, Target]]) -> Iterator[Start]:
        pairs = [pair for pair in found if pair[1].owner != pair[0] and len(pair[1].rows)]
        # A target counts for less after each donor that it failed with.
        while pairs:
            best = max(range(len(pairs)), key=lambda i: pairs[i][1].gain - self.losses[pairs[i][0]])
            donor, target = pairs.pop(best)
            yield functools.partial(self.give, int(donor), target.rows)
            pairs = [
                (other, aim._replace(gain=aim.gain / 4) if aim.rows is target.rows else aim)
                for other, aim in pairs
            ]

    def give(self, donor: int, rows: np.ndarray) -> MixtureParameters:
        labels = np.full(self.sample.n_rows, -1)
        labels[rows] = donor
        log_weights = self.params.log_weights.copy()
        log_weights[donor] = -np.inf
        return self._refit(self.params._replace(log_weights=log_weights), init_labels=labels)

    def _refit(self, params: MixtureParameters, **columns: np.ndarray) -> MixtureParameters:
        return self.model.relabelled(params, self.sample.attach(**columns), self.params)

    @functools.cached_property
    def _targets(self) -> list[Target]:
        axes, levels, gains = self.groups.cuts()
        gains = self.groups.masses * (np.maximum(gains, 0) + _SIZE_BONUS) * (self.groups.sizes > 3)
        splits = [
            Target(self.groups.beyond(c, axes[c], levels[c]), gains[c], c)
            for c in np.argsort(-gains, kind="stable")[:_CONSIDERED].tolist()
            if gains[c]
        ]
        return [*self._worst_patches(), *splits]

    def _worst_patches(self) -> Iterator[Target]:
        """The neighbours of a badly fitted row: enough for a sound component, if it has any."""
        weights, (n, d) = self.weights, self.features.standardised.values.shape
        misfit = np.maximum(tail_threshold(self.scores, weights) - self.scores, 0)
        odds = weights * (np.minimum(misfit, 1e3) ** 2 + 1e-9)
        for _ in range(1 if n > _FEW_ROWS else _CONSIDERED):
            seeds = self._draws(odds, _SEEDS)
            seed = seeds[misfit[seeds].argmax()]
            rows = self._neighbours(seed, min(3 * d + 8, n // self.k))
            if misfit[seed] > _STRAY_MISFIT + d:
                rows = rows[misfit[rows] > misfit[seed] / 10]
            # The patch is likely to draw in the rest of the tail if it is as badly fitted.
            typical = np.median(misfit[rows])
            gain = typical * weights[misfit >= typical / 2].sum()
            if n > _FEW_ROWS and typical > _STRAY_MISFIT:  # sure, unlike a split's bonus for size
                gain += _SIZE_BONUS * weights.sum()
            yield Target(rows, float(gain))
            odds[rows[misfit[rows] > 0]] *= 1e-6

    def _draws(self, odds: np.ndarray, count: int) -> np.ndarray:
        running = np.cumsum(odds)
        found = running.searchsorted(self.rng.random(count) * running[-1], "right")
        return np.asarray(np.minimum(found, len(odds) - 1))

    def _draw(self, odds: np.ndarray) -> int:
        return int(self._draws(odds, 1)[0])

    def _neighbours(self, seed: int, size: int) -> np.ndarray:
        """The nearest rows: ``size`` of them, or fewer where a wide gap sets those apart."""
        apart = self.groups.points(slice(None))
        apart -= apart[seed].copy()
        distances = np.where(self.weights > 0, np.einsum("nj,nj->n", apart, apart), np.inf)
        rows = np.argpartition(distances, max(size, 1) - 1)[: max(size, 1)]
        rows = rows[distances[rows].argsort(kind="stable")]
        squares = distances[rows[apart.shape[1] :]]
        is_gap = (squares[1:] > _GAP**2 * squares[:-1]) & (squares[:-1] > 0)
        return rows[: len(rows) - int(is_gap[::-1].argmax()) - 1] if is_gap.any() else rows

    def at_random(self) -> Iterator[Start]:
        if self.model.rewards_emptying:
            return iter(())
        kinds = [self._side, self._core, self._patch, self._thinned, self._recut]
        return itertools.cycle(kinds + [self._swapped] * self.model.fixed_weights)

    def _donor(self) -> int:
        """The less a component is missed, the likelier."""
        return self._draw(1 / (1 + self.losses.argsort(kind="stable").argsort()))

    def _pair(self) -> tuple[int, np.ndarray]:
        """A donor, and the rows of another component."""
        donor = self._donor()
        owner = self._draw((np.sqrt(self.groups.masses) + 1e-300) * (np.arange(self.k) != donor))
        return donor, self.groups.rows(owner)

    def _one_side(self, rows: np.ndarray) -> np.ndarray:
        points = self.groups.points(rows)
        return self.lowest(
            rows, np.einsum("nj,j->n", points, self.rng.normal(size=points.shape[1]))
        )

    def lowest(self, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        """A random share of the rows: those with the lowest values."""
        return rows[values.argsort()[: 1 + int(self.rng.uniform(0.1, 0.6) * len(rows))]]

    def _side(self) -> MixtureParameters:
        donor, rows = self._pair()
        return self.give(donor, self._one_side(rows))

    def _core(self) -> MixtureParameters:
        donor, rows = self._pair()
        return self.give(donor, self.lowest(rows, -self.scores[rows]))

    def _patch(self) -> MixtureParameters:
        n, d = self.features.standardised.values.shape
        fewest, most = sorted([min(2 * d + 2, n), 1 + n // self.k])
        size = int(fewest * (most / fewest) ** self.rng.random())
        # The worse a row is fitted, the likelier.
        odds = self.weights / (1 + self.scores.argsort(kind="stable").argsort()) ** 0.5
        return self.give(self._donor(), self._neighbours(self._draw(odds), size))

    def _recut(self) -> MixtureParameters:
        """The donor and the component that would take most of its rows, cut in another way."""
        donor = self._donor()
        log_weights = np.where(np.arange(self.k) == donor, -np.inf, self.params.log_weights)
        labels = self.model.labels(self.params._replace(log_weights=log_weights), self.sample)
        heir = int(np.bincount(labels[self.groups.rows(donor)], minlength=self.k).argmax())
        rows = np.concatenate([self.groups.rows(donor), self.groups.rows(heir)])
        return self.give(donor, self._one_side(rows))

    def _thinned(self) -> MixtureParameters:
        """A fit to some rows. It frees the others, which had drawn their components to them."""
        kept = self.rng.random(len(self.weights)) < self.rng.uniform(0.4, 0.9)
        labels = np.full(len(kept), -1)
        return self._refit(
            self.params, init_labels=labels, sample_weight=self.weights * (kept + 1e-3)
        )


def some_swapped(k: int, rng: Random) -> np.ndarray:
    """A permutation that moves two or three of k labels."""
    order, some = np.arange(k), rng.permutation(k)[: 2 + int(rng.random() < 0.5)]
    order[some] = np.roll(some, 1)
    return order
