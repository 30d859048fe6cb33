"""A sample's rows as points, in the several scalings by which starts cluster them."""

import functools

import numpy as np

from fastem.families.base import Family
from fastem.kernels.cholesky import factorise
from fastem.models.kmeans import Points
from fastem.products import dot
from fastem.sources import Batch

_GLANCE_ROWS = 1024
_WINDOWS = 16  # each holds this part of a column's values
_GAUSSIAN_WIDTH = 2.7  # of all those windows together, at a Gaussian's lower third of widths
_SHARPEST = 0.1  # of a column's standard deviation
_MOST_WHITENED = 32  # columns


class Features:
    """A sample's rows as centred points, with missing cells at the centre."""

    def __init__(self, family: Family, batch: Batch) -> None:
        values = np.array(family.features(batch), np.float64, order="F")
        self.weights = np.array(batch.weights, np.float64)
        self.missing = np.isnan(values) if family.missing else None
        if self.missing is not None:
            self.weights[self.missing.all(axis=1)] = 0
            values[self.missing] = 0
        self.centre, self.steps = self._column_means(values), family.feature_steps
        self.raw = Points(self._shifted(values), self.weights)

    def _column_means(self, values: np.ndarray) -> np.ndarray:
        totals = np.einsum("nj,n->j", values, self.weights)
        if self.missing is None:
            return np.asarray(totals / self.weights.sum())
        observed = np.einsum("nj,n->j", ~self.missing, self.weights)
        return np.asarray(totals / np.where(observed > 0, observed, 1))

    def _shifted(self, values: np.ndarray) -> np.ndarray:
        values -= self.centre
        if self.missing is not None:
            values[self.missing] = 0
        values[:, values.min(axis=0) == values.max(axis=0)] = 0  # or rounding would be a spread
        return values

    @functools.cached_property
    def deviations(self) -> np.ndarray:
        deviations = np.sqrt(self._column_means(self.raw.values**2))
        return np.where(deviations > 0, deviations, 1.0)

    @functools.cached_property
    def standardised(self) -> Points:
        return Points(self.raw.values / self.deviations, self.weights)

    @functools.cached_property
    def sharpened(self) -> Points:
        """In units of each column's spread within a cluster, so that gaps stand out."""
        rows = np.flatnonzero(self.weights)
        ordered = np.sort(self.smoothed[rows[:: 1 + len(rows) // _GLANCE_ROWS]], axis=0)
        window = max(1, len(ordered) // _WINDOWS)
        widths = np.sort(ordered[window:] - ordered[:-window], axis=0)
        spreads = widths[len(widths) // 3] if len(widths) else np.ones(1)
        typical = _WINDOWS * spreads / _GAUSSIAN_WIDTH
        return Points(self.standardised.values / np.maximum(typical, _SHARPEST), self.weights)

    @functools.cached_property
    def whitened(self) -> Points:
        """With the correlations removed, which a common size or brightness brings."""
        values, shares = self.standardised.values, self.weights / self.weights.sum()
        if values.shape[1] > _MOST_WHITENED:
            return self.standardised
        correlations = np.einsum("ni,nj->ij", values * shares[:, None], values)
        factor = factorise(correlations[None] + 1e-6 * np.eye(len(correlations)))[0][0]
        return Points(dot(values, factor.T), self.weights)

    @functools.cached_property
    def smoothed(self) -> np.ndarray:
        """The standardised values, each spread over its recording step: a flag shows no gap."""
        values = self.standardised.values
        if not np.any(self.steps):
            return np.ascontiguousarray(values)
        noise = np.random.default_rng(0).random(values.shape) - 0.5
        return np.asarray(np.add(noise * (self.steps / self.deviations), values, order="C"))
