"""Stages for a density that is divided by a sum over the components: a gate's, or a window's."""

from fastem.kernels.assignment import log_sum, softmax
from fastem.kernels.grid import lanes
from fastem.kernels.stage import Buffer, Stage, Tile


@Stage
def subtract(tile: Tile, normaliser: Buffer, scores: Buffer) -> None:
    """scores[c] -= normaliser"""
    for c in range(scores.rows):
        for t in range(0, tile.width, lanes(scores)):
            scores[c, t] -= normaliser[t]


def normalise(terms: str, weights: str, scores: str) -> tuple[Stage, ...]:
    """Stages that take log Σ_c exp terms[c] from ``scores``, and leave each term's weighted share.

    They need the buffer "normaliser" and the sum "normaliser_total".
    """
    return (
        softmax.using(
            scores=terms, weights=weights, row_scores="normaliser", objective="normaliser_total"
        ),
        log_sum.using(row_scores="normaliser"),
        subtract.using(scores=scores),
    )
