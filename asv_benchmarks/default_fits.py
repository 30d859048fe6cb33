"""The data sets on which `GaussianMixture(k).fit(X)` is judged."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from . import real_data
from .synthetic import gaussian_mixture


class Problem(NamedTuple):
    load: Callable[[], np.ndarray]
    k: int


def _synthetic(n: int, d: int, k: int, *, spread: float) -> Problem:
    return Problem(lambda: gaussian_mixture(n, d, k, spread=spread), k)


def _unbalanced() -> np.ndarray:
    return gaussian_mixture(500_000, 4, 5, spread=6, weights=[0.8, 0.15, 0.04, 0.008, 0.002])


def _skewed() -> np.ndarray:
    """Log-normal clusters, which no Gaussian mixture fits exactly."""
    return np.exp(gaussian_mixture(300_000, 3, 4, spread=3) / 2)


PROBLEMS = {
    "china-pixels": Problem(real_data.china_pixels, 8),
    "coffee-pixels": Problem(real_data.coffee_pixels, 5),
    "hubble-green": Problem(real_data.hubble_green_channel, 3),
    "camera-patches": Problem(real_data.camera_patches, 6),
    "brick-patches": Problem(real_data.brick_patches, 2),
    "flights": Problem(real_data.flights, 4),
    "separated-1d": _synthetic(5_000_000, 1, 2, spread=30),
    "separated-32d": _synthetic(100_000, 32, 16, spread=10),
    "overlapping-2d": _synthetic(500_000, 2, 8, spread=2),
    "overlapping-8d": _synthetic(200_000, 8, 16, spread=2),
    "unbalanced": Problem(_unbalanced, 5),
    "skewed": Problem(_skewed, 4),
}
