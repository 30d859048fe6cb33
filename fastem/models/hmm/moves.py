"""A hidden Markov model's ways out of a poor optimum: its mixture's, and some that use time."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from fastem.engine.search import Start
from fastem.models.hmm.model import HMMParameters
from fastem.models.moves import some_swapped
from fastem.products import dot
from fastem.sources import Random
from fastem.sources.sequences import Sequences


class ChainMoves:
    are_vetted = False

    def __init__(
        self, explorer: Any, params: HMMParameters, sample: Sequences, rng: Random
    ) -> None:
        self.explorer, self.params, self.sample, self.rng = explorer, params, sample, rng
        self.states, self.k = (
            explorer.states.moves(params.states, sample, rng),
            explorer.n_components,
        )

    def _with_chain(self, move: Start) -> Start:
        return functools.partial(self.explorer.from_clusters, self.sample, move)

    @property
    def has_weak_part(self) -> bool:
        return bool(self.states.has_weak_part)

    def promising(self) -> Iterable[Start]:
        return map(self._with_chain, self.states.promising())

    def repairs(self) -> Iterable[Start]:
        return map(self._with_chain, self.states.repairs())

    def exchanges(self) -> Iterator[tuple[Start, Callable[[HMMParameters], bool]]]:
        for move, holds in self.states.exchanges():
            yield self._with_chain(move), lambda params, holds=holds: holds(params.states)  # type: ignore[misc]

    def at_random(self) -> Iterator[Start]:
        """A chain that was given tells the states apart, so their order matters."""
        own = [self._swapped] * bool(self.explorer.given) + [
            self._recut,
            self._blurred,
            self._recut,
        ]
        borrowed = map(self._with_chain, self.states.at_random())
        return itertools.chain.from_iterable((*own, move) for move in borrowed)

    @functools.cached_property
    def _labels(self) -> np.ndarray:
        """A draw for each step from its posterior."""
        edges = self.explorer.model.posteriors(self.params, self.sample)[1].cumsum(axis=1)
        return np.asarray((edges[:, :-1] < self.rng.random((len(edges), 1))).sum(axis=1))

    def _swapped(self) -> Any:
        return self.explorer.from_labels(self.sample, some_swapped(self.k, self.rng)[self._labels])

    def _blurred(self) -> Any:
        """Some labels at random, which reopens transitions that had died out."""
        chosen, labels = self.rng.random((2, len(self._labels)))
        is_kept = chosen > self.rng.uniform(0.05, 0.4)
        labels = np.where(is_kept, self._labels, (self.k * labels).astype(int))
        return self.explorer.from_labels(self.sample, labels)

    def _recut(self) -> Any:
        """Merge two states, and split one by the values at and around its steps."""
        rng, labels = self.rng, self._labels.copy()
        donor, heir, *others = rng.permutation(self.k).tolist()
        labels[labels == donor] = heir
        rows = np.flatnonzero(labels == rng.choice([heir, *others]))
        values = self.states.features.standardised.values
        values = dot(np.hstack([values, np.abs(values)]), rng.normal(size=(2 * values.shape[1], 1)))
        values = moving_averages(values, self.sample.bounds, int(2 ** rng.uniform(-1, 4)))[rows, 0]
        labels[self.states.lowest(rows, values)] = donor
        return self.explorer.from_labels(self.sample, labels)


def moving_averages(values: np.ndarray, bounds: np.ndarray, span: int) -> np.ndarray:
    """The mean of about ``span`` steps around each, within its sequence."""
    steps, lengths = np.arange(len(values)), np.diff(bounds)
    firsts = np.maximum(steps - span // 2, np.repeat(bounds[:-1], lengths))
    ends = np.minimum(steps + span // 2 + 1, np.repeat(bounds[1:], lengths))
    running = np.vstack([np.zeros(values.shape[1]), np.cumsum(values, axis=0)])
    return np.asarray((running[ends] - running[firsts]) / (ends - firsts)[:, None])
