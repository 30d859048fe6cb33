"""The move of a mixture of many components: many splits, and then as many merges."""

import math
from collections.abc import Iterator

import numpy as np

from fastem.models.many.growth import can_tangle, settled
from fastem.models.many.rearrangements import Fit, Rearrangements
from fastem.sources import Random

# A split is tried if it gains this many times what a merge costs, or what the median split gains,
_CAUTION, _STANDING_OUT = 1.25, 2.5
_DEVIATIONS = 3  # and by more than two splits differ by chance.
_CROWDED = 2.5  # times the usual rows of a component
_OVERSUPPLY = 2  # parts of a crowded component for each usual one, since k-means misses some
_PASSES_TO_PART = 10
_MOST_ROUNDS = 4


def regrown(fit: Fit, rng: Random) -> Iterator[Fit]:
    """Better fits of the same size.

    Passes after the splits let the halves find their clusters, which shows what is now spare.
    Each try splits further than the last: a tangle of long components needs several rounds.
    """
    before = settled(fit, n_passes=1)
    least = before.objective + _noise(before) / before.source.total_weight
    for larger in _enlarged(before, rng):
        after = _shrunk(larger, before.k)
        if after.objective > least:
            yield Fit(after.grouping, after.params)


def _enlarged(found: Rearrangements, rng: Random) -> Iterator[Rearrangements]:
    stands_out, usual_rows = _stand_out(found), len(found.rows) / found.k
    # In many columns, a split peels just one cluster off a component that holds many.
    if len(crowded := np.flatnonzero(stands_out & (found.sizes > _CROWDED * usual_rows))):
        part_rows = max(usual_rows / _OVERSUPPLY, found.model.family.fewest_rows)
        n_parts = (found.sizes[crowded] / part_rows).astype(int).clip(2)
        yield settled(found.scattered(crowded, n_parts, rng), _PASSES_TO_PART)
    costs = found.merges.costs[found.donors()].clip(0)
    pays = np.sort(found.halves.gains)[::-1][: len(costs)] > _CAUTION * costs + _noise(found)
    count, n_rounds = np.count_nonzero(pays), 1
    if can_tangle(found.model):  # then what is spare may show only after the splits
        count, n_rounds = max(count, np.count_nonzero(stands_out)), _MOST_ROUNDS
    for _ in range(n_rounds):
        gains = found.halves.gains
        if not len(owners := np.argsort(-gains, kind="stable")[: min(count, (gains > 0).sum())]):
            return
        yield (found := settled(found.split(owners), _PASSES_TO_PART))
        count = 2 * count + 2


def _shrunk(found: Rearrangements, k: int) -> Rearrangements:
    """The cheapest merges first, since they change what the others cost."""
    while (excess := found.k - k) > 0:
        found = settled(found.merged(found.donors()[: math.ceil(excess / 2)]))
    return found


def _noise(found: Rearrangements) -> float:
    """By how much the gains of two splits may differ by chance."""
    row_weight = found.statistics.counts.sum() / len(found.rows)
    return float(_DEVIATIONS * math.sqrt(found.model.n_parameters / found.k) * row_weight)


def _stand_out(found: Rearrangements) -> np.ndarray:
    gains = found.halves.gains
    return np.asarray(gains > _STANDING_OUT * max(np.median(gains), 0) + _noise(found))
