"""Stages that turn a tile's scores (k by rows) into responsibilities, in place.

Responsibilities leave these stages multiplied by the row weights.
"""

import functools
from typing import Any

import numpy as np

from fastem.kernels.elementary import exp, log
from fastem.kernels.grid import cells, filled, lanes, prefetch
from fastem.kernels.machine import CACHE_LINE
from fastem.kernels.stage import Array, Buffer, Integers, Stage, Sums, Table, Tile
from fastem.kernels.vector import bits, maximum, total, where, widen

# Gaps to a row's best score beyond which a responsibility counts as 0, by the bytes of a float. In
# a fit they stay well above the denormal numbers, which are slow, even after multiplying by data.
FIT_CUTOFF = {4: -45.0, 8: -600.0}
SCORING_CUTOFF = {4: -86.0, 8: -707.0}

_LARGEST_PRODUCT = 1e25  # float32 has room for one more factor


@functools.lru_cache(maxsize=256)
def operands(k: int, cutoff: float = SCORING_CUTOFF[8]) -> dict[str, Any]:
    """What these stages need for k components. The result is shared, so never change it."""
    rows = dict.fromkeys(("weights", "row_scores", "exp_sums", "labels", "uniforms"), 1)
    sums = {"objective": (1,), "total_weight": (1,), "counts": (k,)}
    return {**rows, **sums, "scores": k, "cutoffs": np.full(k, cutoff)}


@Stage
def softmax(
    tile: Tile,
    X: Array,
    scores: Buffer,
    weights: Buffer,
    cutoffs: Table,
    row_scores: Buffer,
    exp_sums: Buffer,
    objective: Sums,
) -> None:
    """scores[c] ← weights · exp(scores[c] - best) / exp_sums, which add up to the weights.

    "row_scores" is left with the best score, and "objective" gains Σ weights · log Σ_c exp scores.
    A score more than ``-cutoffs[c]`` below its row's best gets a responsibility of exactly 0.
    """
    # Memory is idle here, so each exponential fetches its share of the rows two tiles ahead.
    ahead = (tile.first + 2 * tile.n_rows) * X.stride
    panel_bytes = lanes(scores) * X.stride if X.stride == X.columns * X.step else 0
    n_lines = -(-panel_bytes // (CACHE_LINE * scores.rows))
    for t in range(0, tile.width, lanes(scores)):
        best = filled(scores, -np.inf)
        for c in range(scores.rows):
            best = maximum(scores[c, t], best)
        exp_sum = filled(scores, 0.0)
        for c in range(scores.rows):
            gap = scores[c, t] - best
            share = where(gap >= cutoffs[c], exp(gap), 0.0)
            scores[c, t] = share
            exp_sum += share
            if c * n_lines * CACHE_LINE < panel_bytes:
                for line in range(c * n_lines, (c + 1) * n_lines):
                    prefetch(X, ahead + t * X.stride + line * CACHE_LINE)
        row_scores[t], exp_sums[t] = best, exp_sum

    # Rows of equal weight share one logarithm, of the product of their sums.
    weighted_total, product, weight = widen(filled(scores, 0.0)), filled(scores, 1.0), weights[0]
    for t in range(0, tile.width, lanes(scores)):
        if bits((weights[t] != weight) | (product > _LARGEST_PRODUCT)):
            weighted_total += widen(weight * log(product))
            product, weight = filled(scores, 1.0), weights[t]
        product *= exp_sums[t]
        weighted_total += widen(weight * row_scores[t])
        scale = weight / exp_sums[t]
        for c in range(scores.rows):
            scores[c, t] *= scale
    objective[0] += total(weighted_total + widen(weight * log(product)))


@Stage
def log_sum(tile: Tile, exp_sums: Buffer, row_scores: Buffer) -> None:
    """After `softmax`: row_scores = log Σ_c exp scores[c]."""
    for t in range(0, tile.width, lanes(row_scores)):
        row_scores[t] += log(exp_sums[t])


@Stage
def best_label(
    tile: Tile, scores: Buffer, weights: Buffer, labels: Buffer, row_scores: Buffer, objective: Sums
) -> None:
    """labels = argmax_c scores[c], the first of equals, and row_scores = that score."""
    weighted_total = widen(filled(scores, 0.0))
    for t in range(0, tile.width, lanes(scores)):
        best, label = filled(scores, -np.inf), filled(scores, 0.0)
        for c in range(scores.rows):
            score = scores[c, t]
            label = where(score > best, c, label)
            best = maximum(score, best)
        labels[t], row_scores[t] = label, best
        weighted_total += widen(best * weights[t])
    objective[0] += total(weighted_total)


@Stage
def draw_uniforms(tile: Tile, stream: Integers, uniforms: Buffer) -> None:
    """Draws on [0, 1) that depend only on the key stream[0] and the row stream[1] + first + t.

    Each is the SplitMix64 output for its own counter.
    """
    for c in range(uniforms.rows):
        for t in range(tile.width):
            counter = np.uint64((stream[1] + tile.first + t) * uniforms.rows + c)
            z = np.uint64(stream[0]) + counter * np.uint64(0x9E3779B97F4A7C15)
            z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
            z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
            # 24 bits, so that no draw rounds up to 1 in float32
            cells(uniforms)[c, t] = np.int32(z >> np.uint64(40)) * 2.0**-24


@Stage
def draw_label(
    tile: Tile, scores: Buffer, weights: Buffer, uniforms: Buffer, labels: Buffer
) -> None:
    """labels = a draw from the responsibilities in ``scores``."""
    for t in range(0, tile.width, lanes(scores)):
        remaining, label = uniforms[t] * weights[t], filled(scores, 0.0)
        for c in range(scores.rows):
            label = where((remaining >= 0.0) & (scores[c, t] > 0.0), c, label)
            remaining -= scores[c, t]
        labels[t] = label


@Stage
def follow_labels(tile: Tile, labels: Buffer, weights: Buffer, scores: Buffer) -> None:
    """Give each row wholly to its label. A row with a negative label keeps its responsibilities."""
    for t in range(0, tile.width, lanes(scores)):
        label, weight = labels[t], weights[t]
        for c in range(scores.rows):
            scores[c, t] = where(label < 0.0, scores[c, t], where(label == c, weight, 0.0))


@Stage
def rule_out_others(tile: Tile, labels: Buffer, scores: Buffer) -> None:
    """scores[c] = -inf in a row whose label is another, and not negative."""
    for t in range(0, tile.width, lanes(scores)):
        label = labels[t]
        for c in range(scores.rows):
            scores[c, t] = where((label < 0.0) | (label == c), scores[c, t], -np.inf)


@Stage
def count(tile: Tile, scores: Buffer, counts: Sums) -> None:
    """counts[c] += Σ_t scores[c, t]"""
    for c in range(scores.rows):
        mass = filled(scores, 0.0)
        for t in range(0, tile.width, lanes(scores)):
            mass += scores[c, t]
        counts[c] += total(mass)


total_weight = count.using(scores="weights", counts="total_weight")


@Stage
def removal_loss(tile: Tile, scores: Buffer, weights: Buffer, losses: Sums) -> None:
    """losses[c] -= Σ_t weights · log(1 - r): what the rows would lose without component c."""
    for c in range(scores.rows):
        loss = filled(scores, 0.0)
        for t in range(0, tile.width, lanes(scores)):
            # The bound is where float32 no longer tells r from 1. It also replaces 0 / 0.
            loss -= weights[t] * log(maximum(1.0 - scores[c, t] / weights[t], 1e-7))
        losses[c] += total(loss)
