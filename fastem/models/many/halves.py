"""What each component would gain as two, found by fitting every pair of halves at once."""

import dataclasses
from typing import NamedTuple

import numpy as np

from fastem.kernels import transfer
from fastem.models.features import Features
from fastem.models.many.grouping import block_sums, cut, within
from fastem.models.mixture import (
    LABELLED,
    SCORED,
    SOFT,
    Mixture,
    MixtureParameters,
    MixtureStatistics,
)
from fastem.models.moves import ONE_ROW
from fastem.models.splits import Groups
from fastem.models.starts import neutral
from fastem.sources import ArraySource, Batch

_STEPS = 2  # of EM on each pair
_TAIL = 0.7  # standard deviations: it cuts off one of three clusters in a row, or a small one
_CUT_COLUMNS = 2**11  # components times features, that are cut at a time
_ROW_SCORES = (*SCORED, transfer.store.using(values="row_scores"))


class Halves(NamedTuple):
    statistics: MixtureStatistics  # of component c's halves, at 2c and 2c + 1
    gains: np.ndarray  # (k,), in claimed log-likelihood. -inf where a half has too few rows.


def resized(model: Mixture, k: int) -> Mixture:
    family = dataclasses.replace(model.family, n_components=k)  # type: ignore[type-var]
    return dataclasses.replace(model, family=family, neighbourhoods=None)


def taken(places: np.ndarray, *parts: MixtureStatistics) -> MixtureStatistics:
    """These components, of those of all the parts in a row. What they share is the first's."""
    counts = np.concatenate([part.counts for part in parts])
    averages = (
        np.concatenate(own)[places] if sum(map(len, own)) == len(counts) else own[0]
        for own in zip(*(part.averages for part in parts), strict=True)
    )
    return MixtureStatistics(counts[places], parts[0].averages._make(averages))


def halves(
    model: Mixture,
    params: MixtureParameters,
    source: ArraySource,
    rows: np.ndarray,
    sizes: np.ndarray,
    thorough: bool,
) -> Halves:
    """The best way to part each component's rows: by side, by spread, and if ``thorough`` by tail.

    The rows are in the components' order, and each has so many.
    """
    k, batch, (spans, owners) = len(sizes), source.whole(), cut(sizes)
    single = within(model, rows, spans, owners[:, None])
    double = within(resized(model, 2 * k), rows, spans, 2 * owners[:, None] + np.arange(2))
    whole = single.gather(params, source, SOFT, model.precision)[0]
    scores, labels = np.empty(len(rows)), np.repeat(np.arange(k), sizes)
    refitted = single.start(whole, params, drawn=True)
    single.score_batch(refitted, _ROW_SCORES, {"out": scores}, batch, weighted=False)
    before = np.bincount(labels, batch.weights[rows] * scores, k)
    is_core = scores > (before / np.maximum(whole.counts, 1e-300))[labels]

    twins = double.start(taken(np.arange(2 * k) // 2, whole), neutral(double), drawn=True)
    rows_per_count = np.repeat(sizes / np.maximum(whole.counts, 1e-300), 2)
    parts, gains, given = [], [], np.zeros(source.n_rows, np.uint8)
    stray_gain = model.chance_gain(len(rows)) * whole.counts.sum() / len(rows)
    heights = _heights(model, batch, rows, sizes)
    for given[rows] in (heights > 0, is_core, *([_in_tail(heights, labels)] if thorough else [])):
        labelled = source.attach(init_labels=given)
        found = double.gather(twins, labelled, LABELLED, model.precision)[0]
        pairs = double.start(found, twins, drawn=True)
        for _ in range(_STEPS):
            found = double.gather(pairs, source, SOFT, model.precision)[0]
            pairs = double.m_step(found, pairs)
        n_rows = found.counts * rows_per_count
        claimed = double.family.tempered(pairs.components, n_rows, lambda: np.zeros(2 * k, bool))
        pairs = pairs._replace(components=claimed or pairs.components)
        gain = np.bincount(owners, block_sums(double, pairs, source)[:, 0], k) - before
        fewest = n_rows.reshape(k, 2).min(axis=1)
        is_stray = (fewest < ONE_ROW) & (gain > stray_gain)
        gains.append(np.where(is_stray | (fewest >= model.family.fewest_rows), gain, -np.inf))
        parts.append(found)
    places = np.arange(2 * k) + 2 * k * np.repeat(np.argmax(gains, axis=0), 2)
    return Halves(taken(places, *parts), np.max(gains, axis=0))


def _in_tail(heights: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Whether each row lies well out on its component's longer side."""
    count, second, third = (np.bincount(labels, heights**power)[labels] for power in (0, 2, 3))
    return np.asarray(np.copysign(1, third) * heights > _TAIL * np.sqrt(second / count))


def _heights(model: Mixture, batch: Batch, rows: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """How far each row lies beyond its component's cut."""
    step = 1 + _CUT_COLUMNS // model.family.features(Batch(batch.take(rows[:1]))).shape[1]
    edges, heights = np.cumsum([0, *sizes]), np.zeros(len(rows))
    for first in range(0, len(sizes), step):
        own = sizes[first : first + step]
        span = slice(edges[first], edges[first + len(own)])
        if own.any():
            labels = np.repeat(np.arange(len(own)), own)
            groups = Groups(Features(model.family, Batch(batch.take(rows[span]))), labels, len(own))
            axes, levels, _ = groups.cuts()
            along = np.einsum("nj,nj->n", groups.points(slice(None)), axes[labels])
            heights[span] = along - levels[labels]
    return heights
