"""Fit thousands of random, awkward problems, and report any crash, NaN or falling objective."""

import argparse
import sys
import traceback
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from tqdm import tqdm

from fastem import GaussianMixture

Rng = np.random.Generator

SPOILERS: dict[str, Callable[[np.ndarray, Rng], np.ndarray]] = {
    "constant column": lambda X, rng: np.column_stack([X, np.full(len(X), rng.normal() * 1e3)]),
    "copied column": lambda X, rng: np.column_stack([X, X[:, 0] * rng.choice([1, -0.3])]),
    "repeated rows": lambda X, rng: X[rng.integers(rng.integers(1, len(X) + 1), size=len(X))],
    "outliers": lambda X, rng: (
        X * np.where(rng.random((len(X), 1)) < 0.03, 10 ** rng.uniform(2, 7), 1)
    ),
    "rounded": lambda X, rng: np.round(X),
    "clipped": lambda X, rng: np.minimum(X, np.quantile(X, 0.7, axis=0)),
    "skewed": lambda X, rng: np.sinh(np.clip(X, -8, 8)),
    "shifted": lambda X, rng: X + 10 ** rng.uniform(0, 4),
    "mixed units": lambda X, rng: X * 10 ** rng.uniform(-6, 6, X.shape[1]),
}


def problem(seed: int) -> tuple[np.ndarray, np.ndarray | None, dict[str, Any], list[str]]:
    """Rows, weights, the estimator's arguments, and what is awkward about them."""
    rng = np.random.default_rng(seed)
    n, d, true_k = int(2 * 300 ** rng.random()), int(20 ** rng.random()), rng.integers(1, 5)
    centres = rng.standard_normal((true_k, d)) * 10 ** rng.uniform(-1, 3)
    X = centres[rng.integers(true_k, size=n)] + rng.standard_normal((n, d))
    spoilt = [name for name in SPOILERS if rng.random() < 0.2]
    for name in spoilt:
        X = SPOILERS[name](X, rng)
    weights = rng.integers(0, 4, n) * 10 ** rng.uniform(-3, 3) if rng.random() < 0.2 else None
    if weights is not None:
        weights[0] = 1
    if rng.random() < 0.1:
        X[1:][rng.random(X[1:].shape) < 0.15] = np.nan
        spoilt.append("missing cells")
    arguments = {
        "n_components": int(rng.integers(1, min(n, 8) + 1)),
        "covariance_type": str(rng.choice(["full", "tied", "diag", "spherical"])),
        "init_params": str(rng.choice(["kmeans", "k-means++", "random", "random_from_data"])),
        "random_state": seed,
    }
    if rng.random() < 0.5:
        arguments |= {"n_init": 1, "tol": 0, "max_iter": 25}
    return X.astype(rng.choice([np.float64, np.float32])), weights, arguments, spoilt


def rounding(model: GaussianMixture, X: np.ndarray) -> float:
    """The error of the objective, which grows with the covariances' condition number."""
    condition = 1.0
    if model.covariance_type in ("full", "tied"):
        precisions = (model.precisions_cholesky_.astype(float) ** 2).sum(axis=-1)
        condition = (model.covariances_.diagonal(0, -2, -1) * precisions).max()
    size = 1 + abs(model.lower_bound_) + X.shape[1]
    return 100 * (np.finfo(X.dtype).eps * size + np.finfo(float).eps * condition)


def rests_on_rounding(model: GaussianMixture) -> bool:
    """Whether a direction is as thin as float64 resolves. That ridge moves with the diagonal."""
    if model.covariance_type not in ("full", "tied"):
        return False
    precisions = (model.precisions_cholesky_.astype(float) ** 2).sum(axis=-1)
    return bool((model.covariances_.diagonal(0, -2, -1) * precisions).sum(axis=-1).max() > 0.5e12)


def check(seed: int) -> None:
    X, weights, arguments, _ = problem(seed)
    steps: list[GaussianMixture] = []
    model = GaussianMixture(**arguments).fit(X, sample_weight=weights, callback=steps.append)
    outputs = model.covariances_, model.precisions_, model.predict_proba(X), model.sample(5)[0]
    assert all(np.isfinite(values).all() for values in (*outputs, model.lower_bounds_)), (
        "not finite"
    )
    assert not np.isnan(model.score_samples(X)).any(), "NaN scores"
    assert model.weights_.min() > 0, "a weight of zero"
    assert abs(model.weights_.sum() - 1) < 1e-6, "weights do not sum to 1"
    # The objective of a pass belongs to the parameters that the pass before it left.
    for step, fall in zip(steps, -np.diff(model.lower_bounds_), strict=False):
        allowed = max(rounding(step, X), rounding(model, X))
        assert fall <= allowed or rests_on_rounding(step), f"the objective fell by {fall:.3g}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fits", type=int, default=5000)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("error")
    warnings.simplefilter("ignore", ConvergenceWarning)
    n_failed = 0
    for seed in tqdm(range(options.first_seed, options.first_seed + options.fits), disable=None):
        try:
            check(seed)
        except Exception:
            X, _, arguments, spoilt = problem(seed)
            reason = traceback.format_exc(limit=-1).splitlines()
            print(
                f"seed {seed}: {reason[-1]} |{reason[1]} | {X.shape} {X.dtype} {spoilt} {arguments}"
            )
            n_failed += 1
    print(f"{options.fits - n_failed} passed, {n_failed} failed")
    return int(n_failed > 0)


if __name__ == "__main__":
    sys.exit(main())
