"""A default Bayesian fit beside scikit-learn's, and a BIC search beside mclust's (needs R)."""

import subprocess
import tempfile
import warnings
from pathlib import Path

import numpy as np
import sklearn.mixture
from sklearn.exceptions import ConvergenceWarning

import fastem
from asv_benchmarks.measure import best_seconds, seconds_once
from asv_benchmarks.real_data import flights
from asv_benchmarks.variants import selection_rows, skewed_column

from .report import Report, figures, progress, ratio

_MCLUST = """
suppressMessages(library(mclust))
X <- as.matrix(read.csv(commandArgs(TRUE)[1], header = FALSE))
set.seed(0)
seconds <- system.time(found <- mclustBIC(X, G = 1:9, verbose = FALSE))[[3]]
cat(seconds, sprintf("%.3f", -max(found, na.rm = TRUE)), as.character(packageVersion("mclust")))
"""


def _row(work: str, rival: str, seconds: tuple[float, float], values: str) -> dict[str, str]:
    own, other = seconds
    times = {"fastem, s": figures(own), "Rival, s": figures(other), "Speed-up": ratio(other / own)}
    return {"Work": work, "Rival": rival} | times | {"Result: fastem, rival": values}


def _bayesian(name: str, X: np.ndarray, arguments: dict) -> dict[str, str]:
    model = fastem.BayesianGaussianMixture(**arguments)
    rival = sklearn.mixture.BayesianGaussianMixture(**arguments)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        seconds = best_seconds(lambda: model.fit(X)), seconds_once(lambda: rival.fit(X))
    bounds = f"bound {model.lower_bound_:.1f}, {rival.lower_bound_:.1f}"
    return _row(f"Bayesian fit, {len(X):,} x 1, {name}, k=10", "scikit-learn", seconds, bounds)


def _selection() -> dict[str, str]:
    X = selection_rows()

    def search() -> float:
        found = fastem.select(fastem.GaussianMixture(random_state=0), X, covariance_types="all")
        return found.best_.bic(X)

    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(data := Path(folder) / "X.csv", X, delimiter=",")
        (script := Path(folder) / "search.R").write_text(_MCLUST)
        seconds, bic, version = subprocess.check_output(
            ["Rscript", script, data], text=True
        ).split()
    work = f"BIC search, 14 structures x k=1..9, {len(X):,} x 4"
    times = best_seconds(search), float(seconds)
    return _row(work, f"mclust {version}", times, f"BIC {search():.1f}, {float(bic):.1f}")


def run() -> Report:
    progress("the Bayesian fits and the search")
    X, arguments = skewed_column()
    real = np.random.default_rng(0).permutation(flights())[:150_000]
    columns = {"log-normal": X, "departure delays": real[:, :1], "air times": real[:, 2:]}
    rows = [_bayesian(name, np.ascontiguousarray(X), arguments) for name, X in columns.items()]
    return Report([*rows, _selection()], "A higher bound and a lower BIC are better.")
