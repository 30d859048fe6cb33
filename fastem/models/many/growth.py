"""A start for many components: grown from one, by splitting many at a time."""

import itertools
import math
from collections.abc import Iterator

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
_LEFT_OUT = 3e-3

# A split is tried if it gains this many times what a merge costs, or what the median split gains,
_CAUTION, _STANDING_OUT = 1.25, 2.5
_DEVIATIONS = 3  # and by more than two splits differ by chance
_MOST_ROUNDS = 4
_FEW_PARAMETERS = 30  # of one component
_CROWDED, _OVERSUPPLY = (
    2.5,
    2,
)  # times the usual rows of a component, and times the parts that those need
_PASSES_TO_PART = 10


def can_tangle(model: Mixture) -> bool:
    """In few columns, a grown component may lie across others, and no one split undoes that."""
    return model.n_parameters <= _FEW_PARAMETERS * model.family.n_components


def settled(fit: Fit, n_passes: int = _PASSES, thorough: bool = True) -> Rearrangements:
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
        count = max(least, np.count_nonzero(gains[ranked] > _DESERVING * gains[ranked[least - 1]]))
        more_rows = np.sort(order[n_rows(size) : n_rows(size + count)])
        fit = found.split(ranked[:count], more_rows)
    return fit


def _noise(found: Rearrangements) -> float:
    """By how much the gains of two splits may differ by chance."""
    row_weight = found.statistics.counts.sum() / len(found.rows)
    return float(_DEVIATIONS * math.sqrt(found.model.n_parameters / found.k) * row_weight)


def _stand_out(found: Rearrangements) -> np.ndarray:
    gains = found.halves.gains
    return np.asarray(gains > _STANDING_OUT * max(np.median(gains), 0) + _noise(found))


def regrown(fit: Fit, rng: Random) -> Iterator[Fit]:
    """Better fits of the same size, each by many splits and then as many merges.

    The passes in between let the halves find their clusters, which shows what has become spare.
    Each try splits further than the last: a tangle of long components needs several rounds.
    """
    before = settled(fit, n_passes=1)
    least = before.objective + _noise(before) / before.source.total_weight
    for larger in _enlarged(before, rng):
        after = _shrunk(larger, before.k)
        if after and after.objective > least:
            yield Fit(after.grouping, after.params)


def _enlarged(found: Rearrangements, rng: Random) -> Iterator[Rearrangements]:
    stands_out, usual_rows = _stand_out(found), len(found.rows) / found.k
    # In many columns, a split peels just one cluster off a component that holds many.
    if len(crowded := np.flatnonzero(stands_out & (found.sizes > _CROWDED * usual_rows))):
        part_rows = max(usual_rows / _OVERSUPPLY, found.model.family.fewest_rows)
        n_parts = (found.sizes[crowded] / part_rows).astype(int)
        yield settled(found.scattered(crowded, n_parts, rng), _PASSES_TO_PART)
    costs = found.merges.costs[found.donors()].clip(0)
    pays = np.sort(found.halves.gains)[::-1][: len(costs)] > _CAUTION * costs + _noise(found)
    count = max(np.count_nonzero(pays), np.count_nonzero(stands_out))
    for _ in range(_MOST_ROUNDS if can_tangle(found.model) else 1):
        gains = found.halves.gains
        if not len(owners := np.argsort(-gains, kind="stable")[: min(count, (gains > 0).sum())]):
            return
        yield (found := settled(found.split(owners), _PASSES_TO_PART))
        count = 2 * count + 2


def _shrunk(found: Rearrangements, k: int) -> Rearrangements | None:
    """The cheapest merges first, since they change what the others cost."""
    while (excess := found.k - k) > 0:
        if not len(donors := found.donors()[: math.ceil(excess / 2)]):
            return None
        found = settled(found.merged(donors))
    return found
