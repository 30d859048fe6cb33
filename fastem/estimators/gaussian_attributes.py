"""Between Gaussian components and scikit-learn's attributes and arguments for them."""

import functools
from typing import Any

import numpy as np

from fastem.estimators import arguments
from fastem.families.base import FLOAT32
from fastem.families.gaussian.structures import Structure
from fastem.families.gaussian.values import Gaussians, diagonals, factorise_any

_COPIES_IN_A_FIT = 40  # of all covariances: the accelerator's memory, racing starts, the threads


def check_size(structure: Structure, k: int, d: int, missing: bool = False) -> None:
    """With missing cells, a tied covariance is swept as k copies."""
    n_cells = int(np.prod(structure.inner_shape(k, d), dtype=object))
    advice = "Use covariance_type='diag', fewer components, or reduce the columns first."
    model = f"{k} Gaussian component(s) on {d:,} columns"
    arguments.check_memory(
        8.0 * _COPIES_IN_A_FIT * (n_cells + k * d)
        + 24.0 * k * n_cells * (structure.is_tied and missing),
        model,
        advice,
    )


def as_positive_definite(
    value: Any, structure: Structure, k: int, d: int, argument: str, label: str = ""
) -> np.ndarray:
    """Given covariances or precisions, checked and in their inner shape."""
    public = arguments.as_floats(value, structure.public_shape(k, d), argument, label)
    inner = public.reshape(structure.inner_shape(k, d))
    valid = np.isfinite(factorise_any(inner, d)[1])
    if structure.has_matrices and np.count_nonzero(inner != inner.swapaxes(1, 2)):
        sizes = np.sqrt(np.abs(diagonals(inner)))
        skew = np.abs(inner - inner.swapaxes(1, 2))
        valid &= (skew <= 1e-4 * sizes[:, :, None] * sizes[:, None, :]).all(axis=(1, 2))
    if np.count_nonzero(valid) < len(valid):
        wanted = "symmetric, positive-definite" if structure.has_matrices else "positive"
        raise ValueError(
            f"Invalid {argument}, at component {valid.argmin()}."
            f" '{label or argument}' should be {wanted}"
        )
    return inner


def export(estimator: Any, gaussians: Gaussians, structure: Structure, dtype: np.dtype) -> None:
    shape = structure.public_shape(*gaussians.means.shape)
    covariances, precisions, factors = (
        gaussians.covariances,
        gaussians.precisions,
        gaussians.factors,
    )
    if dtype == FLOAT32:
        if max(covariances.max(), precisions.max()) > np.finfo(FLOAT32).max / 2:
            raise ValueError("The variances of X do not fit in float32. Rescale X or pass float64.")
        if structure.has_matrices:
            covariances, precisions = map(_rounded_safely, (covariances, precisions))
    if structure.has_matrices:
        factors = factors.swapaxes(1, 2)
    estimator.means_ = gaussians.means.astype(dtype, order="C")
    estimator.covariances_ = covariances.astype(dtype, order="C").reshape(shape)
    estimator.precisions_ = precisions.astype(dtype, order="C").reshape(shape)
    estimator.precisions_cholesky_ = factors.astype(dtype, order="C").reshape(shape)


def _rounded_safely(matrices: np.ndarray) -> np.ndarray:
    """In float32, and still positive definite to a float32 factorisation."""
    d = matrices.shape[1]
    margin = 2 * d * float(np.finfo(FLOAT32).eps) * diagonals(matrices)[:, :, None] * np.eye(d)
    fragile = ~np.isfinite(factorise_any(matrices - margin, d)[1])
    return (matrices + margin * fragile[:, None, None]).astype(FLOAT32)


def read(estimator: Any, structure: Structure, k: int, whole: bool) -> Gaussians:
    """Scoring reads ``precisions_cholesky_``. Sampling reads ``covariances_`` too."""
    means = np.asarray(estimator.means_, np.float64)
    if means.ndim != 2 or len(means) != k or not means.size:
        raise ValueError(f"means_ should have a row for each of {k} weights_, not {means.shape}.")

    def attribute(name: str) -> np.ndarray:
        values, shape = (
            np.asarray(getattr(estimator, name), np.float64),
            structure.public_shape(*means.shape),
        )
        if values.shape != shape:
            raise ValueError(
                f"{name} should have shape {shape} for covariance_type="
                f"{estimator.covariance_type!r}, but has {values.shape}."
            )
        return values.reshape(structure.inner_shape(*means.shape))

    if not hasattr(estimator, "precisions_cholesky_"):
        return Gaussians.from_covariances(means, attribute("covariances_"))
    factors = attribute("precisions_cholesky_")
    if structure.has_matrices:
        factors = _lower_triangular(factors.swapaxes(1, 2))
    gaussians = Gaussians.from_factors(means, factors)
    if not whole:
        return gaussians
    if hasattr(estimator, "covariances_"):
        return gaussians._replace(covariances=attribute("covariances_"))
    return Gaussians.from_precisions(means, gaussians.precisions)


def _lower_triangular(factors: np.ndarray) -> np.ndarray:
    """Any F with FᵀF the precision works in scikit-learn, and users assign either triangle."""
    rows, columns = _above_diagonal(factors.shape[1])
    if not factors[:, rows, columns].any():
        return factors
    lower = np.asarray(np.linalg.qr(factors[:, :, ::-1], mode="r"))[:, ::-1, ::-1]
    return np.asarray(lower * np.sign(diagonals(lower))[:, :, None])


@functools.lru_cache(maxsize=8)
def _above_diagonal(d: int) -> tuple[np.ndarray, ...]:
    return np.triu_indices(d, 1)
