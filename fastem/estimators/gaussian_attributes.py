"""Between Gaussian components and scikit-learn's attributes and arguments for them."""

import collections
import functools
from typing import Any

import numpy as np

from fastem.estimators import arguments, edits
from fastem.exceptions import listed
from fastem.families.base import FLOAT32
from fastem.families.gaussian.structures import STRUCTURES, Structure
from fastem.families.gaussian.values import Gaussians, diagonals, factorise_any

_AGREEMENT = 0.01  # between two forms, on the scale of correlations: users store them rounded

# Assigned forms that lately passed their checks, which cost more than scoring a few rows.
_passed: collections.deque[tuple] = collections.deque(maxlen=64)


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
    estimator.precisions_ = precisions.astype(dtype, order="C", copy=False).reshape(shape)
    estimator.precisions_cholesky_ = factors.astype(dtype, order="C").reshape(shape)


def _rounded_safely(matrices: np.ndarray) -> np.ndarray:
    """In float32, and still positive definite to a float32 factorisation."""
    d = matrices.shape[1]
    margin = 2 * d * float(np.finfo(FLOAT32).eps) * diagonals(matrices)[:, :, None] * np.eye(d)
    fragile = ~np.isfinite(factorise_any(matrices - margin, d)[1])
    return (matrices + margin * fragile[:, None, None]).astype(FLOAT32)


def read(estimator: Any, structure: Structure, k: int, whole: bool) -> Gaussians:
    """The components by the forms that the user changed, which must agree, or else by the fit's.

    The covariances are included only if ``whole``, or if they come for free.
    """
    means = np.asarray(estimator.means_, np.float64)
    if means.ndim != 2 or len(means) != k or not means.size:
        raise ValueError(f"means_ should have a row for each of {k} weights_, not {means.shape}.")
    shape, inner = structure.public_shape(*means.shape), structure.inner_shape(*means.shape)

    def form(name: str) -> np.ndarray:
        values = np.asarray(getattr(estimator, name), np.float64)
        if values.shape != shape:
            raise ValueError(
                f"{name} should have shape {shape} for covariance_type="
                f"{estimator.covariance_type!r}, but has {values.shape}."
            )
        return values.reshape(inner)

    changed = edits.changed(estimator, edits.SPREADS)
    names = list(changed) or [n for n in edits.SPREADS if getattr(estimator, n, None) is not None]
    if not names:
        raise AttributeError(f"The model needs one of {listed(edits.SPREADS)}.")
    if changed and (key := (inner, *changed.items())) not in _passed:
        _check_forms({name: form(name) for name in names}, means, structure)
        _passed.append(key)
    gaussians = _from_form(names[0], form(names[0]), means, is_fits=not changed)
    if not whole or gaussians.covariances.size:
        return gaussians
    if "covariances_" in names:
        return gaussians._replace(covariances=form("covariances_"))
    return Gaussians.from_precisions(means, gaussians.precisions)


def of(estimator: Any) -> Gaussians:
    """The whole components of any Gaussian model."""
    return read(estimator, STRUCTURES[estimator.covariance_type], len(estimator.means_), True)


def _from_form(name: str, values: np.ndarray, means: np.ndarray, is_fits: bool) -> Gaussians:
    if name == "covariances_":
        return Gaussians.from_covariances(means, values)
    if name == "precisions_":
        return Gaussians.from_precisions(means, values)
    if values.ndim == 3:
        values = values.swapaxes(1, 2) if is_fits else _lower_triangular(values.swapaxes(1, 2))
    return Gaussians.from_factors(means, values)


def _check_forms(forms: dict[str, np.ndarray], means: np.ndarray, structure: Structure) -> None:
    first, *others = forms
    if first != "precisions_cholesky_":
        k, d = means.shape
        public = forms[first].reshape(structure.public_shape(k, d))
        as_positive_definite(public, structure, k, d, first)
    with np.errstate(all="ignore"):
        gaussians = _from_form(first, forms[first], means, is_fits=False)
    if not (np.isfinite(gaussians.factors).all() and np.isfinite(gaussians.log_dets).all()):
        raise ValueError(f"Invalid {first}. It should be finite, with a positive diagonal.")
    for name in others:
        implied = gaussians.precisions
        if name == "covariances_":
            implied = Gaussians.from_precisions(means, implied).covariances
        scales = diagonals(implied)
        if structure.has_matrices:
            scales = np.sqrt(scales)[:, :, None] * np.sqrt(scales)[:, None, :]
        if not (np.abs(forms[name] - implied) <= _AGREEMENT * scales).all():
            raise ValueError(
                f"{first} and {name} were both assigned, and they disagree. One of them is enough:"
                " delete the other."
            )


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
