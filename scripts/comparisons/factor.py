"""Default fits of factor analysis."""

from functools import partial

import numpy as np
from sklearn import decomposition

import fastem
from asv_benchmarks.bench_factor import WORKLOADS, factor_data
from asv_benchmarks.measure import best_seconds, let_threads_idle, seconds_once

from .report import Report, figures, progress, ratio


def _row(workload: str) -> dict[str, str]:
    progress(workload)
    X, q = factor_data(workload)
    ours = fastem.FactorAnalysis(q)
    seconds = best_seconds(partial(ours.fit, X))
    row = {"Data": f"{workload}, {q} factors", "fastem": figures(seconds)}
    if np.isnan(X).any():
        return row | {"scikit-learn": "refuses NaN", "Speed-up": "", "Gain": ""}
    theirs = decomposition.FactorAnalysis(q)
    let_threads_idle()
    their_seconds = seconds_once(partial(theirs.fit, X))
    return row | {
        "scikit-learn": figures(their_seconds),
        "Speed-up": ratio(their_seconds / seconds),
        # Its score method would form the d × d precision.
        "Gain": f"{ours.score(X) - theirs.loglike_[-1] / len(X):+.1e}",
    }


def run() -> Report:
    return Report(
        [_row(workload) for workload in WORKLOADS],
        "Seconds for a default `FactorAnalysis.fit`. The gain is fastem's mean log-likelihood"
        " minus scikit-learn's.",
    )
