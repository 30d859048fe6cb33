"""Default fits of factor models: on the covariance, with missing cells, and on wide data."""

import numpy as np

from fastem import PPCA, FactorAnalysis

from .measure import peak_bytes
from .sizes import scaled
from .units import NEGATIVE_LOG_LIKELIHOOD, unit

# Rows, columns, factors, and the share of cells that are missing.
WORKLOADS = {
    "200k × 50": (scaled(200_000), 50, 5, 0.0),
    "200k × 50, 10% missing": (scaled(200_000), 50, 5, 0.1),
    "300 × 20k": (300, scaled(20_000), 10, 0.0),
}


def factor_data(workload: str) -> tuple[np.ndarray, int]:
    """Rows with standard normal loadings and unequal noise, and their number of factors."""
    n, d, q, missing = WORKLOADS[workload]
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, q)) @ rng.standard_normal((q, d))
    X += rng.uniform(0.5, 1.5, d) * rng.standard_normal((n, d))
    X[rng.random((n, d)) < missing] = np.nan
    return X, q


class FactorModels:
    params = (["FactorAnalysis", "PPCA"], list(WORKLOADS))
    param_names = ("model", "workload")

    def setup(self, model: str, workload: str) -> None:
        self.X, q = factor_data(workload)
        self.model = (PPCA if model == "PPCA" else FactorAnalysis)(q)
        self.model.fit_transform(self.X)  # compiles

    def time_fit(self, *_: str) -> None:
        self.model.fit(self.X)

    def time_transform(self, *_: str) -> None:
        self.model.transform(self.X)

    @unit("bytes")
    def track_memory(self, *_: str) -> int:
        return peak_bytes(lambda: self.model.fit(self.X))

    @unit(NEGATIVE_LOG_LIKELIHOOD)
    def track_negative_log_likelihood(self, *_: str) -> float:
        return -self.model.score(self.X)
