"""A start for many components: grown from one, by splitting many at a time."""

import functools
import itertools
import math

import numpy as np

from fastem.engine.model import Point
from fastem.models.many.halves import neutral, resized
from fastem.models.many.momentum import with_momentum
from fastem.models.many.neighbourhoods import Grouping, P
from fastem.models.many.rearrangements import Rearrangements
from fastem.models.mixture import Mixture, MixtureParameters
from fastem.sources import ArraySource, Random

_PASSES = int(P('GP',5))  # after each round of splits
_GROWTH, _LEAST_GROWTH = P('GR',0.5), 0.125  # of the components, that a round splits
_DESERVING = 0.25  # of the gain of the last split that the least growth takes
_FEWEST_ROWS, _FEWEST_ROWS_EACH, _ROWS_PER_COLUMN = 4096, P('MR',128), P('RR',12)


def settled(
    model: Mixture, params: MixtureParameters, source: ArraySource, rows: np.ndarray, n_passes: int
) -> Point:
    """The fit within neighbourhoods, after some passes over these rows."""
    local = Grouping(resized(model, len(params.weights)), source.whole(), rows).regroup(params)
    return next(itertools.islice(with_momentum(local, source, params), n_passes - 1, None)).point


def grown(model: Mixture, source: ArraySource, rng: Random) -> MixtureParameters:
    """Each round has as many of the rows as the components that it makes need."""
    k, order = model.family.n_components, rng.permutation(np.flatnonzero(source.whole().weights))
    rows_each = max(_FEWEST_ROWS_EACH, _ROWS_PER_COLUMN * math.sqrt(2 * model.n_parameters / k))
    params = neutral(resized(model, 1))
    while (size := len(params.weights)) < k:
        least, most = (min(math.ceil(share * size), k - size) for share in (_LEAST_GROWTH, _GROWTH))
        rows = np.sort(order[: max(int(rows_each * (size + most)), _FEWEST_ROWS)])
        fit = Rearrangements(functools.partial(settled, model, params, source, rows, _PASSES), source)
        gains = fit.halves.gains
        ranked = np.lexsort((-fit.point.statistics.counts, -gains))[:most]
        count = max(least, np.count_nonzero(gains[ranked] > _DESERVING * gains[ranked[least - 1]]))
        params = fit.apply(ranked[:count], dropped=ranked[:0])
    return params
