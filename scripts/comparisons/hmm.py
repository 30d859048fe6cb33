"""A Baum-Welch pass, `score` and `decode`, beside hmmlearn."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from hmmlearn.hmm import GaussianHMM
from threadpoolctl import threadpool_limits

from asv_benchmarks.measure import best_seconds, seconds_once, seconds_per_pass
from asv_benchmarks.sequences import WORKLOADS, Workload, fit_passes

from .report import Report, figures, progress, ratio

_METHODS = ("score", "decode")


def _hmmlearn(start: dict[str, np.ndarray], n_passes: int) -> GaussianHMM:
    options = {"tol": -math.inf, "init_params": "", "implementation": "scaling"}
    model = GaussianHMM(len(start["means"]), "full", n_iter=n_passes, covars_prior=0, **options)
    model.startprob_, model.transmat_ = start["startprob"], start["transmat"]
    model.means_, model.covars_ = start["means"], np.linalg.inv(start["precisions"])
    return model


def _best_of_two(call: Callable[[], object]) -> float:
    return min(seconds_once(call), seconds_once(call))


def _hmmlearn_seconds(
    X: np.ndarray, lengths: np.ndarray, start: dict[str, np.ndarray]
) -> dict[str, float]:
    """From a given start its fit has no other cost than its passes, so one pass is timed."""
    fresh = partial(_hmmlearn, start, 1)
    fitted = fresh()
    first_fit = seconds_once(partial(fitted.fit, X, lengths))
    seconds = {"pass": min(first_fit, seconds_once(partial(fresh().fit, X, lengths)))}
    return seconds | {m: _best_of_two(partial(getattr(fitted, m), X, lengths)) for m in _METHODS}


def _rows(name: str, workload: Workload) -> list[dict[str, str]]:
    progress(name)
    X, lengths, start = data = workload.prepare()
    model = fit_passes(*data, 1)
    ours = {"pass": seconds_per_pass(partial(fit_passes, *data))}
    ours |= {m: best_seconds(partial(getattr(model, m), X, lengths)) for m in _METHODS}
    theirs = [_hmmlearn_seconds(X, lengths, start)]
    with threadpool_limits(1, user_api="blas"):
        theirs.append(_hmmlearn_seconds(X, lengths, start))
    fastest = {call: min(seconds[call] for seconds in theirs) for call in ours}
    return [
        {
            "Workload": name,
            "Call": "Baum-Welch pass" if call == "pass" else f"`{call}`",
            "fastem": figures(1e3 * ours[call]),
            "hmmlearn": figures(1e3 * fastest[call]),
            "Speed-up": ratio(fastest[call] / ours[call]),
        }
        for call in ours
    ]


def run() -> Report:
    rows = [row for name, workload in WORKLOADS.items() for row in _rows(name, workload)]
    caption = (
        "Milliseconds, with 8 states, 4 columns and full covariances. hmmlearn has the better of "
        'one and all BLAS threads, and its faster `implementation="scaling"`. On the '
        "left-to-right chain fastem works on logarithms, which cannot underflow."
    )
    return Report(rows, caption, other_packages=["hmmlearn"])
