"""A sample in which a small, distinct cluster has hundreds of rows, and a lone stray its place."""

import functools

import numpy as np

from fastem.models.mixture import Mixture, MixtureParameters
from fastem.models.starts import draw_key
from fastem.sources import ArraySource, Batch, Random, Source
from fastem.sources.base import GOLDEN

TAIL = 0.01  # of the weight: the rows that count as badly fitted
_HANDFUL = 8
_TAIL_ROWS = 0.25  # of the sample's


def tail_threshold(scores: np.ndarray, weights: np.ndarray) -> float:
    """The score below which the tail lies. On few rows, that is still a handful."""
    share = max(TAIL, _HANDFUL / (len(scores) + 4 * _HANDFUL))
    order = np.argsort(scores)
    running = np.cumsum(weights[order])
    return float(scores[order[np.searchsorted(running, share * running[-1])]])


def focused_sample(
    model: Mixture, params: MixtureParameters, source: Source, sample: ArraySource, rng: Random
) -> ArraySource:
    """The sample, with its worst-fitted rows replaced by many more such rows from all the data.

    Those are a priority sample (Duffield, Lund and Thorup, 2007) that favours the very worst.
    """
    batch, scores = sample.whole(), model.row_scores(params, sample)
    threshold, size = tail_threshold(scores, batch.weights), int(_TAIL_ROWS * sample.n_rows)
    find = functools.partial(_tail, model, params, threshold, size, draw_key(rng))
    tail = _foremost(list(source.map(find)), size + 1)
    priorities, importances = tail.pop("priority"), tail.pop("importance")
    if len(priorities) > size:  # the first that is left out sets the weight of the others
        tail["sample_weight"] = np.maximum(tail["sample_weight"], priorities[-1] / importances)
    parts = [batch.take(scores >= threshold), Batch(tail).take(slice(size))]
    return ArraySource(Batch.joined(parts).columns)


def _tail(
    model: Mixture, params: MixtureParameters, threshold: float, size: int, key: int, batch: Batch
) -> dict[str, np.ndarray]:
    parts: list[dict[str, np.ndarray]] = []
    for piece in batch.pieces():
        scores = model.row_scores(params, ArraySource(piece.columns))
        rows = np.flatnonzero(scores < threshold)
        rows = rows[piece.weights[rows] > 0]
        weights, importances = piece.weights[rows], (1.0 + threshold - scores[rows]).astype(float)
        # The golden-ratio sequence in the row's index is uniform, and the same for any batches.
        uniforms = 1 - (key / 2**53 + (piece.first + rows) * GOLDEN) % 1
        more = {"importance": importances, "priority": weights * importances / uniforms}
        found = piece.take(rows) | more | {"sample_weight": weights.astype(float)}
        parts = [_foremost([*parts, found], size + 1)]
    return parts[0]


def _foremost(parts: list[dict[str, np.ndarray]], size: int) -> dict[str, np.ndarray]:
    joined = Batch.joined(parts)
    return joined.take(np.argsort(-joined.columns["priority"], kind="stable")[:size])
