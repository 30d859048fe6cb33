"""Data for models of many components: image patches, and clusters of each other family."""

from typing import Any

import numpy as np

import fastem

from .real_data import photograph_patches
from .sizes import SCALE, scaled

# Rows, components and covariance type.
PATCH_FITS = {
    "128-diag": (100_000, 128, "diag"),
    "40-full": (100_000, 40, "full"),
    "1024-diag": (200_000, 1024, "diag"),
}
FAMILIES = ("PoissonMixture", "BernoulliMixture", "CategoricalMixture", "GaussianHMM", "PoissonHMM")

_STAY = 5  # steps in a state


def _shrunk(k: int) -> int:
    return max(20, round(k * SCALE))


def patch_fit(n: int, k: int, covariance_type: str) -> tuple[Any, np.ndarray]:
    model = fastem.GaussianMixture(_shrunk(k), covariance_type=covariance_type, random_state=0)
    return model, photograph_patches(scaled(n))


def clusters(name: str, k: int) -> tuple[Any, np.ndarray, np.ndarray]:
    """An estimator, rows from clusters of unequal sizes, and their labels."""
    is_chain, k, rng = name.endswith("HMM"), _shrunk(k), np.random.default_rng(1)
    n, stay = (scaled(20_000), _STAY) if is_chain else (scaled(150_000), 1)
    labels = rng.choice(k, n // stay, p=rng.dirichlet(np.full(k, 5))).repeat(stay)
    if name.startswith("Poisson"):
        X = rng.poisson(rng.gamma(1.5, 3, (k, 40))[labels])
    elif name.startswith("Bernoulli"):
        X = rng.random((n, 128)) < rng.beta(0.6, 1.2, (k, 128))[labels]
    elif name.startswith("Categorical"):
        edges = rng.dirichlet(np.full(4, 0.4), (k, 36)).cumsum(axis=2)[:, :, :-1]
        X = (rng.random((n, 36, 1)) > edges[labels]).sum(axis=2, dtype=np.int8)
    else:
        X = rng.normal(rng.normal(0, 1.5, (k, 20))[labels])
    options = {"covariance_type": "diag"} if name.startswith("Gaussian") else {}
    return getattr(fastem, name)(k, random_state=0, **options), X, labels
