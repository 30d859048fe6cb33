"""Standard errors, and the engine on a user's own model."""

from functools import partial

import numpy as np

import fastem

from .measure import peak_bytes
from .synthetic import gaussian_mixture
from .units import NEGATIVE_LOG_LIKELIHOOD, unit


class StandardErrors:
    def setup(self) -> None:
        X = gaussian_mixture(1_000_000, 4, 5)
        self.call = partial(fastem.GaussianMixture(5, random_state=0).fit(X).standard_errors, X)

    def time_information(self) -> None:
        self.call()

    @unit("bytes")
    def track_memory(self) -> int:
        return peak_bytes(self.call)


class _TwoMeans:
    """Equal weights and unit variances."""

    def e_step(self, means: np.ndarray, x: np.ndarray) -> tuple[tuple, float]:
        densities = np.exp(-((x - means[:, None]) ** 2) / 2)
        shares = densities / (totals := densities.sum(axis=0))
        return (shares.sum(axis=1), shares @ x), np.log(totals).sum()

    def m_step(self, sums: tuple, means: np.ndarray) -> np.ndarray:
        return sums[1] / sums[0]


class OwnModel:
    params = ("em", "accelerated")
    param_names = ("algorithm",)

    def setup(self, algorithm: str) -> None:
        x = gaussian_mixture(100_000, 1, 2)[:, 0]
        self.call = partial(fastem.em, _TwoMeans(), x, np.array([-1.0, 1.0]), algorithm=algorithm)
        self.fit, self.n_rows = self.call(), len(x)

    def time_fit(self, _: str) -> None:
        self.call()

    @unit("iterations")
    def track_iterations(self, _: str) -> int:
        return self.fit.n_iter

    @unit(NEGATIVE_LOG_LIKELIHOOD)
    def track_loss(self, _: str) -> float:
        return -self.fit.objective / self.n_rows
