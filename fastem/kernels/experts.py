"""Linear-Gaussian experts and their softmax gate. `products` supplies the linear maps."""

from fastem.kernels.grid import filled, lanes
from fastem.kernels.stage import Buffer, Stage, Table, Tile


@Stage
def centre_pairs(tile: Tile, x: Buffer, y: Buffer, origins: Table, joint: Buffer) -> None:
    """joint = [x, y] - origins, and x is centred in place."""
    p = x.rows
    for j in range(p):
        for t in range(0, tile.width, lanes(x)):
            x[j, t] = joint[j, t] = x[j, t] - origins[j]
    for t in range(0, tile.width, lanes(x)):
        joint[p, t] = y[t] - origins[p]


@Stage
def residual_density(tile: Tile, offsets: Table, gate: Buffer, scores: Buffer) -> None:
    """scores[c] ← offsets[c] + gate[c] - ½ scores[c]², from standardised residuals."""
    for c in range(scores.rows):
        for t in range(0, tile.width, lanes(scores)):
            z = scores[c, t]
            scores[c, t] = offsets[c] + gate[c, t] - 0.5 * z * z


@Stage
def gate_terms(
    tile: Tile, scores: Buffer, gate: Buffer, weights: Buffer, surplus: Buffer, rivalry: Buffer
) -> None:
    """surplus[c - 1] = r_c - w·π_c for c ≥ 1, and a row of rivalry = w·π_c·π_e for each e < c."""
    pair = 0
    for c in range(1, gate.rows):
        for t in range(0, tile.width, lanes(gate)):
            surplus[c - 1, t] = scores[c, t] - weights[t] * gate[c, t]
        for e in range(c):
            for t in range(0, tile.width, lanes(gate)):
                rivalry[pair, t] = weights[t] * gate[c, t] * gate[e, t]
            pair += 1


@Stage
def gated_mean(tile: Tile, scores: Buffer, gate: Buffer, mean: Buffer) -> None:
    """mean = Σ_c gate[c] · scores[c]"""
    for t in range(0, tile.width, lanes(gate)):
        running = filled(gate, 0.0)
        for c in range(gate.rows):
            running += gate[c, t] * scores[c, t]
        mean[t] = running
