"""A start for many components: grown from one, by splitting many at a time."""

import itertools
import math

import numpy as np

from fastem.models.many.grouping import Grouping
from fastem.models.many.halves import resized
from fastem.models.many.momentum import with_momentum
from fastem.models.many.rearrangements import Fit, Rearrangements
from fastem.models.mixture import Mixture
from fastem.models.starts import neutral
from fastem.sources import ArraySource, Random

_PASSES = 4  # after each round of splits
_GROWTH, _LEAST_GROWTH = 0.5, 0.125  # of the components, that a round splits
_DESERVING = 0.25  # of the gain of the last split that the least growth takes
_FEWEST_ROWS, _FEWEST_ROWS_EACH, _ROWS_PER_COLUMN = 4096, 128, 12
_LEFT_OUT = 3e-3  # of a block's responsibilities
_FEW_PARAMETERS = 30  # of one component


def can_tangle(model: Mixture) -> bool:
    """In few columns, a grown component may lie across others, and no one split undoes that."""
    return model.n_parameters <= _FEW_PARAMETERS * model.family.n_components


def settled(fit: Fit, n_passes: int = _PASSES, thorough: bool = True) -> Rearrangements:
    """The splits and merges of the fit after a few passes."""
    grouping = fit.grouping.renewed(fit.params)
    steps = with_momentum(grouping.model, grouping.source, fit.params)
    point = next(itertools.islice(steps, n_passes - 1, None)).point
    return Rearrangements(grouping, point.params, point.statistics, point.objective, thorough)


def grown(model: Mixture, source: ArraySource, rng: Random) -> Fit:
    """Each round has as many of the rows as the components that it makes need."""
    k, order = model.family.n_components, rng.permutation(np.flatnonzero(source.whole().weights))
    rows_each = max(_FEWEST_ROWS_EACH, _ROWS_PER_COLUMN * math.sqrt(2 * model.n_parameters / k))

    def n_rows(size: int) -> int:
        wanted = max(int(rows_each * min(size + math.ceil(_GROWTH * size), k)), _FEWEST_ROWS)
        return wanted if size < k else len(order)

    one = resized(model, 1)
    fit = Fit(Grouping.dense(one, source, np.sort(order[: n_rows(1)]), _LEFT_OUT), neutral(one))
    while (size := len(fit.params.weights)) < k:
        least, most = (min(math.ceil(share * size), k - size) for share in (_LEAST_GROWTH, _GROWTH))
        found = settled(fit, thorough=False)
        gains = found.halves.gains
        ranked = np.lexsort((-found.statistics.counts, -gains))[:most]
        count = max(least, int((gains[ranked] > _DESERVING * gains[ranked[least - 1]]).sum()))
        more_rows = np.sort(order[n_rows(size) : n_rows(size + count)])
        fit = found.split(ranked[:count], more_rows)
    return fit
