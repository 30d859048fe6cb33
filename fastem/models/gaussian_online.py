"""The running statistics of a Gaussian mixture: making them up, and mending them."""

import copy

import numpy as np

from fastem.engine.online import Memory
from fastem.families.gaussian.family import GaussianFamily
from fastem.families.gaussian.moments import Moments
from fastem.families.gaussian.values import Gaussians, diagonals
from fastem.models.mixture import MixtureStatistics

_SPLIT = 0.3  # standard deviations


def implied_moments(family: GaussianFamily, components: Gaussians) -> Moments:
    """Those from which an M-step would make these components."""
    means = components.means
    covariances = Gaussians.from_precisions(means, components.precisions).covariances
    if covariances.ndim == 2:
        covariances = np.broadcast_to(covariances, means.shape)
    ridge = family.floor.prepare(np.zeros(covariances.shape))
    return Moments(means.copy(), covariances - ridge)


def revived(memory: Memory) -> Memory:
    """A component that fitted only early noise starves. It then takes half of the largest."""
    counts = memory.statistics.counts
    starved, largest = counts.argmin(), counts.argmax()
    if counts[starved] * memory.n_rows >= counts.sum():
        return memory

    def split(statistics: MixtureStatistics) -> MixtureStatistics:
        counts, (means, covariances) = copy.deepcopy(statistics)
        if len(covariances) == len(counts):
            covariances[starved] = covariances[largest]
        variances = diagonals(covariances)[largest % len(covariances)]
        step = _SPLIT * np.sqrt(np.maximum(variances, 0) / len(variances))
        means[[starved, largest]] = means[largest] + [step, -step]
        counts[[starved, largest]] = (counts[starved] + counts[largest]) / 2
        return MixtureStatistics(counts, Moments(means, covariances))

    return memory._replace(statistics=split(memory.statistics), recent=split(memory.recent))


def widened(memory: Memory, columns: np.ndarray, rows: np.ndarray) -> Memory:
    """In these columns, each component steers by no less than the spread of the new rows.

    Left on a floor, the first component to get a row that varies would take all such rows.
    """
    counts, (means, covariances) = memory.recent
    covariances = covariances.copy()
    for j in columns.tolist():
        least = np.nanmean(np.square(rows[:, j, None] - means[:, j]).min(axis=1))
        cells = (slice(None), *[j] * (covariances.ndim - 1))
        covariances[cells] = np.maximum(covariances[cells], least)
    return memory._replace(recent=MixtureStatistics(counts, Moments(means, covariances)))
