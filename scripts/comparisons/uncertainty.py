"""What standard errors cost, in passes over the same rows."""

import warnings
from functools import partial

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from asv_benchmarks.measure import peak_bytes, seconds_once, seconds_per_pass
from asv_benchmarks.synthetic import gaussian_mixture
from fastem import GaussianMixture

from .report import Report, figures, progress

_SPREADS = {"Heavy overlap": 2.0, "Moderate overlap": 5.0}
_PARAMETERS = ("weights", "means", "precisions")


def _passes(fitted: GaussianMixture, X: np.ndarray, n_passes: int) -> None:
    start = {f"{name}_init": getattr(fitted, f"{name}_") for name in _PARAMETERS}
    model = GaussianMixture(len(fitted.weights_), tol=0, max_iter=n_passes, **start)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model.fit(X)


def run() -> Report:
    rows = []
    for name, spread in _SPREADS.items():
        progress(name)
        X = gaussian_mixture(1_000_000, 4, 5, spread=spread)
        model = GaussianMixture(5, random_state=0).fit(X)
        one_pass = seconds_per_pass(partial(_passes, model, X))
        errors = partial(model.standard_errors, X)
        seconds = min(seconds_once(errors) for _ in range(3))
        rows.append(
            {
                "Data": name,
                "Convergence rate": f"{model.convergence_rate(X):.4f}",
                "One pass, ms": figures(1e3 * one_pass),
                "Standard errors, ms": figures(1e3 * seconds),
                "In passes": figures(seconds / one_pass),
                "Peak MB": figures(peak_bytes(errors) / 1e6),
            }
        )
    caption = (
        f"`standard_errors` after a default fit of {len(X):,} × 4, k=5, full covariance, which has"
        f" {model.n_parameters_} free parameters."
    )
    return Report(rows, caption)
