"""What keeps covariances positive definite: a floor for each column, or scikit-learn's ridge."""

import dataclasses
import functools
import math

import numpy as np

from fastem.exceptions import FitError
from fastem.families.claims import pooled
from fastem.families.gaussian.moments import Moments
from fastem.families.gaussian.span import WIDE, add_floor_outside, span_of
from fastem.families.gaussian.values import (
    Gaussians,
    as_matrices,
    diagonals,
    factorise_any,
    from_axes,
    precision_diagonals,
    precisions_of,
)
from fastem.families.survey import Survey
from fastem.kernels.cholesky import RESOLVED, factorise
from fastem.kernels.matrices import multiply
from fastem.products import dot, eigh

_FLOOR_FRACTION = 1e-6  # of the variance within a component
_FRAYING = 1e-10
RESTING = 1.001  # floors
VARYING = 10  # floors

ILL_DEFINED = (
    "Fitting the mixture model failed because some components have ill-defined empirical covariance"
    " (for instance caused by singleton or collapsed samples). Try to decrease the number of"
    " components, increase reg_covar, or scale the input data. Or leave reg_covar at 'auto'."
)


def spread_within(values: np.ndarray, k: int) -> np.ndarray:
    """For each column, about the standard deviation of its tightest large cluster; 0 if constant.

    It is the narrowest window that holds a 4k-th of the distinct values. Such a window fits inside
    one of k clusters however far apart they lie, and neither outliers nor repeats can move it.
    """
    columns = np.array(values.T, np.float64, order="C")
    columns.sort()
    is_new, spreads = np.ones(columns.shape, bool), np.zeros(len(columns))
    is_new[:, 1:] = columns[:, 1:] > columns[:, :-1]
    counts = is_new.sum(axis=1)
    for j in np.flatnonzero((counts > 3) & (counts < len(values) / 2)).tolist():
        places = is_new[j].nonzero()[0]
        ticks = columns[j][places]  # which arithmetic may have frayed
        middle_half = ticks[-len(ticks) // 4] - ticks[len(ticks) // 4]
        is_new[j][places[1:]] = ticks[1:] - ticks[:-1] > _FRAYING * middle_half
    counts = is_new.sum(axis=1)
    for count in set(counts.tolist()) - {0, 1}:
        alike = counts == count
        distinct = columns.compress(alike, 0)[is_new.compress(alike, 0)].reshape(-1, count)
        spreads[alike] = _narrowest_windows(distinct, k)
    return spreads


def _narrowest_windows(distinct: np.ndarray, k: int) -> np.ndarray:
    """For each row of rising values."""
    count = distinct.shape[1]
    window = max(1, min(8, count // 4), count // (4 * k))
    widths = distinct[:, window:] - distinct[:, :-window]
    narrowest = np.arange(len(distinct)), widths.argmin(axis=1)
    # Values that differ only by rounding show no spread.
    return np.asarray(np.maximum(widths[narrowest], 1e-13 * np.abs(distinct[narrowest])))


def column_floors(survey: Survey, k: int) -> np.ndarray:
    sample = survey.sample
    spreads = spread_within(sample.X[sample.weights > 0], k)
    spreads = np.where(spreads > 0, spreads, survey.deviations)
    if not spreads.all():  # a constant column has no unit, so it borrows the others'
        known = spreads[spreads > 0]
        spreads[spreads == 0] = np.exp(np.log(known).mean()) if known.size else 1.0
    # The attributes must be able to hold the floor, unless they cannot hold the variance either.
    narrow = (sample.X.dtype == np.float32) & ((survey.variances > 1e-30) | (survey.variances == 0))
    return np.asarray(np.maximum(_FLOOR_FRACTION * spreads**2, np.where(narrow, 1e-36, 1e-290)))


@dataclasses.dataclass(frozen=True)
class Floor:
    """No component's variance falls below ``variances``, in any direction."""

    variances: np.ndarray  # (d,)

    def prepare(self, sample: np.ndarray) -> np.ndarray:
        """Sample covariances, before a structure or a prior is applied."""
        return sample

    def factorise(self, means: np.ndarray, covariances: np.ndarray, data: "Spread") -> Gaussians:
        """The components with these covariances, raised to the floor where they lie below it."""
        floors = self._floors(covariances)
        factors, log_dets, pressures = factorise_any(covariances, means.shape[1], floors)
        if max(pressures.tolist()) < 0.5:
            return Gaussians(means, covariances, factors, log_dets)
        close = pressures >= 0.5
        # For matrices the pressure is only a bound, and a loose one for many columns.
        if covariances.ndim == 3 and (unsure := close & np.isfinite(pressures)).any():
            least = RESTING * np.maximum(floors, RESOLVED * diagonals(covariances)[unsure])
            margins = covariances[unsure] - least[:, :, None] * np.eye(len(floors))
            close[unsure] = ~np.isfinite(factorise(margins)[1])
            if not close.any():
                return Gaussians(means, covariances, factors, log_dets)
        del factors  # so that their memory is used again
        covariances, collapsed = covariances.copy(), np.zeros(len(covariances), bool)
        if covariances.ndim == 3 and len(floors) > WIDE:
            for c in np.flatnonzero(close):
                if (has_collapsed := self._raise_singular(covariances[c], data)) is not None:
                    close[c], collapsed[c] = False, has_collapsed
        if close.any():
            floors = np.broadcast_to(floors, (int(close.sum()), len(floors)))
            covariances[close], collapsed[close] = self._raise(covariances[close], floors, data)
        gaussians = Gaussians.from_covariances(means, covariances)._replace(collapsed=collapsed)
        if not math.isfinite(gaussians.log_dets.sum()):
            raise FitError(ILL_DEFINED)
        return gaussians

    def _floors(self, covariances: np.ndarray) -> np.ndarray:
        if covariances.shape[1] == 1:  # one variance for all columns, so the finest floor
            return np.asarray(self.variances.min(keepdims=True))
        return self.variances

    def _raise_singular(self, matrix: np.ndarray, data: "Spread") -> bool | None:
        """`_raise` in place, for a matrix that `span` can deal with. For any other, None."""
        roots = np.sqrt(np.maximum(self.variances, RESOLVED * matrix.diagonal()))
        if (span := span_of(matrix, roots, RESTING)) is None:
            return None
        add_floor_outside(span, roots, matrix)
        return data.varies_outside(span, roots)

    def _raise(
        self, covariances: np.ndarray, floors: np.ndarray, data: "Spread"
    ) -> tuple[np.ndarray, np.ndarray]:
        """The likeliest covariances above the floors, and which of them have collapsed."""
        if covariances.ndim == 3:
            floors = np.maximum(floors, RESOLVED * diagonals(covariances))
        if not (np.isfinite(covariances).all() and floors.min() > 0):
            raise FitError(ILL_DEFINED)
        if covariances.ndim == 2:
            resting = covariances <= RESTING * floors
            varying = data.variances(covariances.shape[1]) > VARYING * floors
            return np.maximum(covariances, floors), np.any(resting & varying, axis=1)
        lacking, values, directions = _shortfall(covariances, floors)
        varying = data.along(directions) > VARYING
        return covariances + lacking, np.any((values <= RESTING) & varying, axis=1)


def is_below(gaussians: Gaussians, floors: np.ndarray) -> bool:
    """Whether some variance is less than these floors, in any direction."""
    floors = floors / RESTING
    pressures = precision_diagonals(gaussians.factors) * floors
    if pressures.max() > 1 or gaussians.factors.ndim == 2 or pressures.sum(axis=1).max() < 1:
        return bool(pressures.max() > 1)
    return not np.isfinite(factorise(gaussians.covariances - np.diag(floors))[1]).all()


def raised(covariances: np.ndarray, floors: np.ndarray) -> np.ndarray:
    """The nearest covariances that lie above these floors."""
    if covariances.ndim == 2:
        return np.maximum(covariances, floors)
    floors = np.maximum(floors, RESOLVED * diagonals(covariances))
    return np.asarray(covariances + _shortfall(covariances, floors)[0])


def _shortfall(covariances: np.ndarray, floors: np.ndarray) -> tuple[np.ndarray, ...]:
    """What the matrices lack, their thin variances in floors, and the directions of those.

    Adding only what is lacking leaves the well-resolved directions their precision.
    """
    roots = np.sqrt(floors)
    scales = roots[:, :, None] * roots[:, None, :]
    values, axes = _small_eigenvalues(covariances / scales)
    return from_axes(axes, np.maximum(1 - values, 0)) * scales, values, axes / roots[:, :, None]


def _small_eigenvalues(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Eigenvalues, accurate up to about 1 however large the others are, and eigenvectors.

    They come from the inverse, in which the small ones are the large ones.
    """
    identity, shifts = np.eye(matrices.shape[1]), np.ones((len(matrices), 1))
    factors, log_dets, _ = factorise(matrices + identity)
    if not np.isfinite(log_dets).all():  # rounding or extrapolation made some far negative
        shifts = 2 - 2 * np.minimum(eigh(matrices)[0][:, :1], 0)
        factors = factorise(matrices + shifts[:, :, None] * identity)[0]
    inverses, axes = eigh(precisions_of(factors))
    return 1 / np.maximum(inverses, 0.1 / shifts) - shifts, axes


@dataclasses.dataclass(frozen=True)
class Ridge(Floor):
    """The same amount is added to every variance."""

    def prepare(self, sample: np.ndarray) -> np.ndarray:
        return np.asarray(sample + (self._matrix if sample.ndim == 3 else self.variances))

    @functools.cached_property
    def _matrix(self) -> np.ndarray:
        return np.diag(self.variances)

    def factorise(self, means: np.ndarray, covariances: np.ndarray, data: "Spread") -> Gaussians:
        if self.variances[0] or covariances.ndim == 3 or covariances.min() > 0:
            return super().factorise(means, covariances, data)
        # scikit-learn survives a component of one row, whose variance there is a rounding error.
        lone = (data.counts < 2)[:, None] & (covariances <= 0)
        rounding = 10 * np.finfo(float).eps * (means * means).mean(axis=1, keepdims=True)
        gaussians = super().factorise(means, np.where(lone, rounding, covariances), data)
        return gaussians._replace(collapsed=np.any(lone, axis=1))

    def _raise(
        self, covariances: np.ndarray, floors: np.ndarray, data: "Spread"
    ) -> tuple[np.ndarray, np.ndarray]:
        return covariances, super()._raise(covariances, floors, data)[1]

    def _raise_singular(self, matrix: np.ndarray, data: "Spread") -> bool | None:
        return super()._raise_singular(matrix - self._matrix, data) if self.variances[0] else None


@dataclasses.dataclass
class Spread:
    """The spread of all the data, kept as its two parts so that neither swamps the other."""

    counts: np.ndarray
    moments: Moments

    @functools.cached_property
    def _within(self) -> np.ndarray:
        covariances = self.moments.covariances
        return covariances[0] if len(covariances) == 1 else pooled(covariances, self.counts)

    @functools.cached_property
    def _apart(self) -> np.ndarray:
        shares, means = self.counts / self.counts.sum(), self.moments.means
        apart = means - means[shares.argmax()]
        return np.asarray((apart - dot(shares, apart)) * np.sqrt(shares)[:, None])

    def variances(self, n_values: int) -> np.ndarray:
        """Of each column, or their mean if one value is asked for."""
        total = diagonals(self._within[None])[0] + (self._apart * self._apart).sum(axis=0)
        return np.asarray(total if n_values == len(total) else total.mean(keepdims=True))

    def varies_outside(self, span: np.ndarray, roots: np.ndarray) -> bool:
        """Whether they do at right angles to orthonormal rows, in units of the floors' roots."""
        apart = self._apart / roots
        apart -= multiply(multiply(apart, span.T), span)
        if (between := (apart * apart).sum()) > VARYING:  # as a rule, and far cheaper to find
            return True
        within = self._within / np.outer(roots, roots)
        return bool(between + within.trace() - (multiply(span, within) * span).sum() > VARYING)

    def along(self, directions: np.ndarray) -> np.ndarray:
        """The variance along each column of each matrix in ``directions``."""
        apart = self._apart
        within = as_matrices(self._within[None], 1, apart.shape[1])
        if len(apart) > apart.shape[1]:  # as many rows as columns have the same products
            apart = np.asarray(np.linalg.qr(apart, mode="r"))
        between = multiply(apart, directions)
        return np.asarray((directions * multiply(within, directions)).sum(1) + (between**2).sum(1))
