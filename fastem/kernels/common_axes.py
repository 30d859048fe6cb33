"""The inner loop of the M-step for covariances that share a volume, a shape or their axes."""

import math
from typing import Any

from numba import types

from fastem.kernels.compiler import helper, routine

_MAX_ROUNDS = 500
_SETTLED = 1e-13  # change in the mean log-likelihood


@helper
def _rotate(counts: Any, variances: Any, scatters: Any, axes: Any) -> None:
    """One Jacobi sweep: each plane turns by the angle that minimises Σ n_c tr(S_c Λ_c⁻¹)."""
    k, d = variances.shape
    for p in range(d):
        for q in range(p):
            along = across = 0.0
            for c in range(k):
                contrast = counts[c] * (1 / variances[c, q] - 1 / variances[c, p])
                along += contrast * (scatters[c, p, p] - scatters[c, q, q])
                across += contrast * 2 * scatters[c, p, q]
            angle = 0.5 * math.atan2(across, along)
            cos, sin = math.cos(angle), math.sin(angle)
            for i in range(d):
                a, b = axes[i, p], axes[i, q]
                axes[i, p], axes[i, q] = cos * a + sin * b, cos * b - sin * a
            for c in range(k):
                for i in range(d):
                    a, b = scatters[c, i, p], scatters[c, i, q]
                    scatters[c, i, p], scatters[c, i, q] = cos * a + sin * b, cos * b - sin * a
                for i in range(d):
                    a, b = scatters[c, p, i], scatters[c, q, i]
                    scatters[c, p, i], scatters[c, q, i] = cos * a + sin * b, cos * b - sin * a


_VECTOR, _MATRIX, _STACK = (types.Array(types.float64, n, "C") for n in (1, 2, 3))


@routine(_VECTOR, _MATRIX, types.boolean, types.boolean, _STACK, _MATRIX, _VECTOR, _MATRIX)
def alternate(
    shares: Any,
    spreads: Any,
    equal_volume: bool,
    equal_shape: bool,
    scatters: Any,
    axes: Any,
    volumes: Any,
    variances: Any,
) -> None:
    """Maximise over shapes, volumes and shared axes in turn, until nothing is gained.

    ``spreads`` (k, d) are the components' variances along their axes, and ``variances`` receives
    the fitted ones. The axes stay as they are if ``scatters``, the covariances in the basis of the
    columns of ``axes``, is empty. ``volumes`` starts the loop.
    """
    k, d = spreads.shape
    previous = math.inf
    for _ in range(_MAX_ROUNDS):
        for j in range(d):
            pooled = 0.0
            for c in range(k):
                pooled += shares[c] * spreads[c, j] / volumes[c]
            for c in range(k):
                variances[c, j] = pooled if equal_shape else spreads[c, j]
        pooled = 0.0
        for c in range(k):
            log_size = volume = 0.0
            for j in range(d):
                log_size += math.log(variances[c, j]) / d
            size = math.exp(log_size)
            for j in range(d):
                variances[c, j] /= size
                volume += spreads[c, j] / variances[c, j] / d
            volumes[c] = volume
            pooled += shares[c] * volume
        loss = 0.0
        for c in range(k):
            volumes[c] = pooled if equal_volume else volumes[c]
            loss += shares[c] * math.log(volumes[c])
            for j in range(d):
                variances[c, j] *= volumes[c]
        if not previous - loss > _SETTLED:
            return
        previous = loss
        if len(scatters):
            _rotate(shares, variances, scatters, axes)
            for c in range(k):
                for j in range(d):
                    spreads[c, j] = scatters[c, j, j]
