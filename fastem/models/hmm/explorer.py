"""Where a hidden Markov model starts: mostly from labels, with a chain counted from those."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np

from fastem.engine.search import Start
from fastem.models.explorer import MixtureExplorer
from fastem.models.features import Features
from fastem.models.hmm.chain import Chain
from fastem.models.hmm.model import HiddenMarkov, HMMParameters
from fastem.models.hmm.moves import ChainMoves, moving_averages
from fastem.models.kmeans import Points
from fastem.models.many.search import has_many_components, searched
from fastem.models.mixture import MixtureParameters
from fastem.models.starts import Starts, from_labels
from fastem.sources import ArraySource, Random
from fastem.sources.sequences import Sequences, positions

_EXCERPT_STEPS = 64
_FEWEST_EXCERPTS = 256
_WORST_SHARE = 4  # one excerpt in this many is among the worst fitted, in a focused sample
_DOUBT = 0.1  # of each starting probability, spread over all states
_SMOOTHING = (2.0, 5.0)  # log₂ of the steps that are averaged
_LLOYD_STEPS = 20
_STICKIEST = 0.8  # of a random chain


@dataclasses.dataclass
class HMMExplorer:
    model: HiddenMarkov
    source: Sequences
    recipe: Starts
    given: dict[str, np.ndarray]  # of the chain's fields

    def __post_init__(self) -> None:
        self.states = MixtureExplorer(self.model.mixture, self.recipe)
        self.n_components = k = self.states.model.family.n_components
        self.n_parameters = self.model.mixture.family.n_parameters + k * k
        # Where the chain has an order, or must start as given, a sequence cannot be cut.
        self.ordered = any(not part.all() for part in self.given.values())
        self.keeps_whole = self.ordered or "initial" in self.model.fixed

    @functools.cached_property
    def has_many_states(self) -> bool:
        """Passes then cost too much for a search, and a mixture finds the states far sooner."""
        is_free = self.recipe.centres is None and not self.given
        return is_free and has_many_components(self.recipe, self.source.n_rows)

    @property
    def sample_rows(self) -> int:
        mean_length = self.source.n_rows // (len(self.source.bounds) - 1)
        excerpts = _FEWEST_EXCERPTS * (mean_length if self.keeps_whole else _EXCERPT_STEPS)
        return max(self.states.sample_rows, excerpts, 25 * self.n_components**2)

    def row_work(self, params: HMMParameters) -> float:
        return self.model.row_work(params)

    @functools.cached_property
    def _excerpts(self) -> np.ndarray:
        return self.source.bounds if self.keeps_whole else self.source.cut(_EXCERPT_STEPS)

    def draw(self, source: Any, size: int, rng: Random) -> Sequences:
        if source.n_rows <= size:
            return self.source
        return self._sample(size, rng, np.zeros(0, np.int64))

    def distinct(self, source: Any, sample: Any) -> Any:
        return source

    def coarse(self, params: HMMParameters, source: Any) -> None:
        return None

    def in_float32(self, sample: Any) -> Self:
        return self

    def focus(self, params: HMMParameters, source: Any, sample: Any, rng: Random) -> Sequences:
        """A sample that has the worst-fitted excerpts, where a rare state would be."""
        bounds = self._excerpts
        scores = self.model.mixture.row_scores(params.states, source)
        means = np.add.reduceat(scores, bounds[:-1]) / np.diff(bounds)
        worst = np.argsort(means, kind="stable")[: len(sample.bounds) // _WORST_SHARE]
        return self._sample(sample.n_rows, rng, worst)

    def _sample(self, size: int, rng: Random, certain: np.ndarray) -> Sequences:
        """The ``certain`` excerpts, and one from each of equal runs of the others."""
        weights = np.zeros(len(self._excerpts) - 1)
        weights[certain] = 1
        others = np.flatnonzero(weights == 0)
        count = max(1, len(weights) * size // self.source.n_rows)
        unit = len(others) / count
        marks = ((np.arange(count) + rng.random(count)) * unit).astype(np.int64)
        np.add.at(weights, others[np.minimum(marks, len(others) - 1)], unit)
        chosen = np.flatnonzero(weights)
        return self.source.excerpt(self._excerpts, chosen, weights[chosen])

    def evident(self, sample: Any, rng: Random) -> None:
        return None

    def starts(self, sample: Any, rng: Random, racing: bool) -> Iterator[Start]:
        """In turn: from clusters of single steps, from stretches of time, and later at random."""
        if racing and self.has_many_states:
            states = functools.partial(searched, self.recipe, ArraySource(sample.columns), rng)
            yield functools.partial(self.from_clusters, sample, states)
            return
        features = self.states.features_of(sample)
        for turn, clusters in enumerate(self.recipe.draw(sample, features, rng, racing)):
            if turn < 2 or not (racing and turn % 2):
                yield functools.partial(self.from_clusters, sample, clusters)
            if self.recipe.centres is None:
                in_order = self.ordered and turn == 0
                yield functools.partial(self._from_stretches, sample, features, rng, in_order)
                if racing and turn:
                    yield functools.partial(self._at_random, sample, features, rng)

    def _at_random(self, sample: Sequences, features: Features, rng: Random) -> HMMParameters:
        k, stay = self.n_components, rng.uniform(0, _STICKIEST)
        transitions = stay * np.eye(k) + (1 - stay) * rng.dirichlet(np.ones(k), k)
        chain = Chain(np.full(k, 1 / k), transitions)._replace(**self.given)
        return HMMParameters(chain, self.recipe.from_few_rows(sample, features, rng))

    def moves(self, params: HMMParameters, sample: Any, rng: Random) -> ChainMoves:
        return ChainMoves(self, params, sample, rng)

    def has_spikes(self, params: HMMParameters) -> bool:
        return self.states.has_spikes(params.states)

    def without_spikes(self) -> Self:
        states = self.states.without_spikes()
        model = dataclasses.replace(self.model, mixture=states.model)
        return dataclasses.replace(self, model=model, recipe=states.recipe)

    def agree(self, first: HMMParameters, second: HMMParameters, sample: Any) -> bool:
        return self.states.agree(first.states, second.states, sample)

    def from_labels(self, sample: Sequences, labels: np.ndarray) -> HMMParameters:
        states = self.recipe.override(from_labels(self.recipe.model, sample, labels))
        return self.from_states(sample, states, labels)

    def from_states(
        self, sample: Sequences, states: MixtureParameters, labels: np.ndarray | None = None
    ) -> HMMParameters:
        """The given chain, or else the labels' transitions with no state ruled out anywhere."""
        k = self.n_components
        initial = self.given.get("initial", np.full(k, 1 / k))
        if "transitions" in self.given:
            return HMMParameters(Chain(initial, self.given["transitions"]), states)
        labels = self.recipe.model.labels(states, sample) if labels is None else labels
        pairs = np.delete(labels[:-1] * k + labels[1:], sample.bounds[1:-1] - 1)
        counts = np.bincount(pairs, minlength=k * k).reshape(k, k) + 1 / k
        transitions = (1 - _DOUBT) * counts / counts.sum(axis=1, keepdims=True) + _DOUBT / k
        return HMMParameters(Chain(initial, transitions), states)

    def from_clusters(
        self, sample: Sequences, make: Callable[[], MixtureParameters]
    ) -> HMMParameters:
        states = make()
        if self.ordered and self.recipe.centres is None:
            labels = self.recipe.model.labels(states, sample)
            return self.from_labels(sample, self._by_time(labels, sample))
        return self.from_states(sample, states)

    def _from_stretches(
        self, sample: Sequences, features: Features, rng: Random, in_order: bool
    ) -> HMMParameters:
        """Lasting states show in moving averages, even if single steps cannot tell them apart."""
        k = self.n_components
        if in_order:
            return self.from_labels(sample, (k * _progress(sample)).astype(np.int64))
        values = features.standardised.values
        values = np.hstack([values, np.abs(values)])  # the second half shows changes of spread
        averages = moving_averages(values, sample.bounds, int(2 ** rng.uniform(*_SMOOTHING)))
        points = Points(averages - averages.mean(axis=0), features.weights)
        labels = points.partition(k, rng, _LLOYD_STEPS)
        return self.from_labels(sample, self._by_time(labels, sample) if self.ordered else labels)

    def _by_time(self, labels: np.ndarray, sample: Sequences) -> np.ndarray:
        """The labels, renumbered from the earliest to the latest."""
        k = self.n_components
        sizes = np.maximum(np.bincount(labels, minlength=k), 1)
        times = np.bincount(labels, _progress(sample), k) / sizes
        return np.asarray(times.argsort(kind="stable").argsort()[labels])


def _progress(sample: Sequences) -> np.ndarray:
    """How far into its sequence each step lies, in [0, 1)."""
    lengths = np.diff(sample.bounds)
    return np.asarray(positions(lengths) / np.repeat(lengths, lengths))
