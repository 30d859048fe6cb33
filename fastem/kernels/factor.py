"""What factor models add to the matrix products: a small solve and a misfit for each row.

A row is x = mean + W·z + noise, with q factors z ~ N(0, I). A *packed* buffer holds a symmetric
matrix for each row of the tile, its entry (a, b) with b ≤ a at a(a + 1)/2 + b.
"""

import functools

from fastem.kernels.compiler import helper
from fastem.kernels.elementary import log
from fastem.kernels.grid import filled, lanes
from fastem.kernels.stage import Buffer, Stage, Sums, Table, Tile
from fastem.kernels.vector import total, where


@helper
def _packed(a: int, b: int) -> int:
    return max(a, b) * (max(a, b) + 1) // 2 + min(a, b)


@Stage
def centre_observed(tile: Tile, x: Buffer, origin: Table, centred: Buffer, seen: Buffer) -> None:
    """centred[j] = x[j] - origin[j] and seen[j] = 1, or both 0 where x[j] is NaN."""
    for j in range(x.rows):
        for t in range(0, tile.width, lanes(x)):
            observed = x[j, t] == x[j, t]
            centred[j, t] = where(observed, x[j, t] - origin[j], 0.0)
            seen[j, t] = where(observed, filled(x, 1.0), 0.0)


@Stage
def centre_and_measure(tile: Tile, x: Buffer, origin: Table, size: Sums) -> None:
    """x[j] -= origin[j], and size += Σ x², in which any missing or huge cell shows."""
    squares = filled(x, 0.0)
    for j in range(x.rows):
        for t in range(0, tile.width, lanes(x)):
            x[j, t] = centred = x[j, t] - origin[j]
            squares += centred * centred
    size[0] += total(squares)


@Stage
def centre_transposed(tile: Tile, x: Buffer, origins: Buffer, weights: Buffer) -> None:
    """x[i] ← weights · (x[i] - origins), or 0 where that is NaN. Here a tile is some columns."""
    for i in range(x.rows):
        for t in range(0, tile.width, lanes(x)):
            x[i, t] = where(x[i, t] == x[i, t], (x[i, t] - origins[t]) * weights[t], 0.0)


@Stage
def solve_factors(
    tile: Tile, system: Buffer, factors: Buffer, pivots: Buffer, log_dets: Buffer
) -> None:
    """factors ← M⁻¹·factors, M ← -M⁻¹ and log_dets = c + log det M.

    "system" comes with the packed M and then c, and has room for a packed matrix of size q + 1.
    The right-hand side is eliminated as its last row: multiplying by M⁻¹ would be less accurate.
    """
    q = factors.rows
    border = _packed(q, 0)
    for t in range(0, tile.width, lanes(system)):
        log_det = system[border, t]
        for a in range(q):
            system[border + a, t] = factors[a, t]
        for p in range(q):  # the symmetric sweep operator
            for a in range(q + 1):
                pivots[a, t] = system[_packed(a, p), t]
            log_det += log(pivots[p, t])
            scale = 1.0 / pivots[p, t]
            for a in range(q + 1):
                multiple, row = pivots[a, t] * scale, _packed(a, 0)
                for b in range(min(a + 1, q)):
                    system[row + b, t] -= multiple * pivots[b, t]
            for a in range(q + 1):
                system[_packed(a, p), t] = pivots[a, t] * scale
            system[_packed(p, p), t] = 0.0 - scale
        for a in range(q):
            factors[a, t] = system[border + a, t]
        log_dets[t] = log_det


@functools.cache
def score_stage(missing: bool) -> Stage:
    """row_scores = -½ (log_dets + |factors|² + Σ_j (centred[j] - fitted[j])² · precisions[j]).

    This form of the Mahalanobis distance has no terms that cancel, however small the noise. The
    sum is over the observed cells. Without ``missing``, all rows share the table "log_det".
    """

    @Stage
    def factor_scores(
        tile: Tile,
        centred: Buffer,
        fitted: Buffer,
        seen: Buffer,
        factors: Buffer,
        precisions: Table,
        log_det: Table,
        weights: Buffer,
        row_scores: Buffer,
        objective: Sums,
    ) -> None:
        weighted_total = filled(centred, 0.0)
        for t in range(0, tile.width, lanes(centred)):
            misfit = row_scores[t] if missing else filled(centred, log_det[0])
            for a in range(factors.rows):
                misfit += factors[a, t] * factors[a, t]
            for j in range(centred.rows):
                residual = centred[j, t] - fitted[j, t]
                if missing:
                    residual *= seen[j, t]
                misfit += residual * precisions[j] * residual
            row_scores[t] = -0.5 * misfit
            weighted_total += row_scores[t] * weights[t]
        objective[0] += total(weighted_total)

    return factor_scores if missing else factor_scores.using(seen="centred")


@Stage
def factor_moments(
    tile: Tile, factors: Buffer, weights: Buffer, system: Buffer, weighted: Buffer
) -> None:
    """With u = (z, 1): weighted = weights · E[u], and system ← weights · E[u·uᵀ], packed."""
    q = factors.rows
    for t in range(0, tile.width, lanes(system)):
        for a in range(q):
            row = _packed(a, 0)
            for b in range(a + 1):
                second = factors[a, t] * factors[b, t] - system[row + b, t]
                system[row + b, t] = second * weights[t]
            weighted[a, t] = system[_packed(q, a), t] = factors[a, t] * weights[t]
        weighted[q, t] = system[_packed(q, q), t] = weights[t]


@Stage
def fill_missing(tile: Tile, x: Buffer, origin: Table, fitted: Buffer) -> None:
    """x[j] ← origin[j] + fitted[j] where it is NaN."""
    for j in range(x.rows):
        for t in range(0, tile.width, lanes(x)):
            x[j, t] = where(x[j, t] == x[j, t], x[j, t], origin[j] + fitted[j, t])
