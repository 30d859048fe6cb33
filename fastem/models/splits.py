"""Where each component's rows could be cut in two, found for all components at once."""

import functools
import math
from typing import NamedTuple

import numpy as np

from fastem.models.features import Features
from fastem.sources.base import GOLDEN

_AXIS_ROWS, _SPREAD_ROWS = 384, 64  # of a component, that are looked at
_POWER_STEPS = 6
GAUSSIAN_SPLIT_LOSS = math.log(2) + math.log(1 - 2 / math.pi) / 2  # of halving a true Gaussian


class Cuts(NamedTuple):
    """A plane for each component."""

    axes: np.ndarray  # (k, d)
    levels: np.ndarray  # (k,)
    gains: np.ndarray  # (k,): for each row, beyond what the same cut of a Gaussian would gain


class Members:
    """Weighted rows by their labels."""

    def __init__(self, weights: np.ndarray, labels: np.ndarray, k: int) -> None:
        self.weights = weights
        # NumPy's stable sort is a radix sort, and far quicker, for up to 16 bits.
        narrow = np.where(self.weights > 0, labels, k).astype(np.int16 if k < 2**15 else np.int32)
        self._order = np.argsort(narrow, kind="stable")
        self.sizes = np.bincount(narrow, minlength=k + 1)[:k]
        self.masses = np.bincount(labels, self.weights, k)
        self._firsts = np.cumsum(self.sizes) - self.sizes

    def rows(self, label: int) -> np.ndarray:
        return self._order[self._firsts[label] :][: self.sizes[label]]

    def picks(self, most: int) -> tuple[np.ndarray, np.ndarray]:
        """Some rows of each group (k, m), and their shares, which are 0 beyond a group's size."""
        turns, sizes = np.arange(max(2, min(most, self.sizes.max()))), self.sizes[:, None]
        # Spaced by the golden ratio, so that no period of the rows shows.
        places = np.where(sizes > most, (turns * GOLDEN % 1 * sizes).astype(int), turns)
        places = np.minimum(
            self._firsts[:, None] + np.minimum(places, sizes - 1), len(self._order) - 1
        )
        rows = self._order[places]
        weights = self.weights[rows] * (turns < sizes)
        return rows, weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-300)


class Groups(Members):
    """The rows of a sample by their labels."""

    def __init__(self, features: Features, labels: np.ndarray, k: int) -> None:
        super().__init__(features.weights, labels, k)
        self.features = features

    @functools.cached_property
    def scales(self) -> np.ndarray:
        """For each column, one over a typical group's spread, so that a lumped pair stands out."""
        rows, shares = self.picks(_SPREAD_ROWS)
        points = centred(self.features.smoothed[rows], shares)[0]
        variances = np.einsum("cm,cmj,cmj->cj", shares, points, points)[self.sizes > 1]
        typical = np.sort(variances, axis=0)[(len(variances) - 1) // 2] if len(variances) else 1
        return np.asarray(1 / np.sqrt(np.where(typical > 1e-18, typical, 1)))

    def points(self, rows: np.ndarray | slice) -> np.ndarray:
        return np.asarray(self.features.standardised.values[rows] * self.scales)

    def beyond(self, label: int, axis: np.ndarray, level: float) -> np.ndarray:
        rows = self.rows(label)
        return rows[np.einsum("nj,j->n", self.points(rows), axis) > level]

    def cuts(self) -> Cuts:
        """The better of two: across the longest axis, and across the most two-sided column."""
        rows, shares = self.picks(_AXIS_ROWS)
        points, centres = centred(self.features.smoothed[rows] * self.scales, shares)
        axes = np.stack([_longest_axes(points, shares), _two_sided_columns(points, shares)])
        levels, gains = _best_cuts(np.einsum("cmj,acj->acm", points, axes), shares)
        best = gains.argmax(axis=0), np.arange(len(rows))
        levels = levels[best] + np.einsum("cj,cj->c", axes[best], centres)
        return Cuts(axes[best], levels, gains[best] + GAUSSIAN_SPLIT_LOSS)


def keeps_groups(old: np.ndarray, new: np.ndarray, weights: np.ndarray, slack: float) -> bool:
    """Whether no group has lost more than this share of its weight."""
    lost, held = np.bincount(old, weights * (old != new)), np.bincount(old, weights)
    return bool((lost <= slack * held).all())


def centred(points: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    centres = np.einsum("cm,cmj->cj", shares, points)
    points -= centres[:, None]
    return points, centres


def _longest_axes(points: np.ndarray, shares: np.ndarray) -> np.ndarray:
    farthest = np.einsum("cmj,cmj,cm->cm", points, points, shares).argmax(axis=1)
    axes = points[np.arange(len(points)), farthest]
    for _ in range(_POWER_STEPS if points.shape[2] > 1 else 0):
        axes = np.einsum("cm,cmj->cj", shares * np.einsum("cmj,cj->cm", points, axes), points)
        axes /= np.sqrt(np.einsum("cj,cj->c", axes, axes))[:, None] + 1e-300
    return np.asarray(axes)


def _two_sided_columns(points: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Kurtosis less squared skewness is 3 for a Gaussian, and falls to 1 for two distant groups."""
    squares = points * points
    second = np.einsum("cm,cmj->cj", shares, squares) + 1e-30
    third, fourth = (np.einsum("cm,cmj,cmj->cj", shares, squares, p) for p in (points, squares))
    excess = np.where(second > 1e-20, (fourth - third * third / second) / second**2, np.inf)
    return np.asarray(excess.argmin(axis=1)[:, None] == np.arange(points.shape[2]), float)


def _best_cuts(values: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The cuts of centred values with the least spread on their sides, and their gains a row."""
    order = values.argsort(axis=-1)
    values = np.take_along_axis(values, order, -1)
    shares = np.take_along_axis(shares[None], order, -1)
    variances = (shares * values * values).sum(axis=-1, keepdims=True) + 1e-300
    below = np.clip(shares.cumsum(axis=-1)[..., :-1], 1e-12, 1 - 1e-12)
    between = (shares * values).cumsum(axis=-1)[..., :-1] ** 2 / (below * (1 - below) * variances)
    best = between.argmax(axis=-1)[..., None]
    share, explained, low, high = (
        np.take_along_axis(a, best, -1)[..., 0] for a in (below, between, values, values[..., 1:])
    )
    entropy = share * np.log(share) + (1 - share) * np.log1p(-share)
    gains = entropy - np.log(np.maximum(1 - explained, 1e-12)) / 2
    return (low + high) / 2, np.where(explained > 0, gains, -np.inf)
