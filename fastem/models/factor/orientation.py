"""Loadings are unique only up to rotation. These functions pick one."""

import numpy as np

from fastem.models.factor.values import Factors

ROTATIONS = {"varimax": 1.0, "quartimax": 0.0}  # the weight of each in the orthomax family

_MAX_STEPS = 1000
_TIE = 1e-6


def oriented(params: Factors, rotation: str | None) -> np.ndarray:
    """Loadings (d, q), strongest first, each positive where it is largest beside the noise.

    Without a rotation, Wᵀ·Ψ⁻¹·W is diagonal.
    """
    loadings = params.loadings @ params.axes.rotation.T
    if rotation is not None and loadings.any():
        loadings = loadings @ _orthomax(loadings / np.abs(loadings).max(), ROTATIONS[rotation])
        loadings = loadings[:, np.argsort(-(loadings * loadings).sum(axis=0), kind="stable")]
    sizes = np.abs(loadings) / params.deviations
    largest = (sizes >= (1 - _TIE) * sizes.max(axis=0)).argmax(axis=0)
    return np.asarray(loadings * np.where(loadings[largest, np.arange(len(largest))] < 0, -1, 1))


def _orthomax(loadings: np.ndarray, weight: float) -> np.ndarray:
    """The rotation that maximises Σ L⁴ - weight/d · Σ_a (Σ_j L²)², by projecting its gradient."""
    rotation, attained = np.eye(loadings.shape[1]), 0.0
    for _ in range(_MAX_STEPS):
        turned = loadings @ rotation
        squares = turned * turned
        gradient = loadings.T @ (turned * (squares - weight * squares.mean(axis=0)))
        left, values, right = np.linalg.svd(gradient)
        if values.sum() <= attained * (1 + 1e-14):
            break
        rotation, attained = left @ right, values.sum()
    return rotation
