"""Default fits of many components, beside scikit-learn's and beside one dense pass."""

import copy
import time
import warnings
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score

from asv_benchmarks.many import FAMILIES, PATCH_FITS, clusters, patch_fit
from asv_benchmarks.measure import let_threads_idle, peak_bytes
from asv_benchmarks.real_data import photograph_patches

from .libraries import CLASSES, default_fit
from .report import Report, figures, progress, ratio

_MOST_RIVAL_COMPONENTS = 128  # beyond, scikit-learn would take most of an hour
_MILLION = 1_000_000
_MILLIONS = [(_MILLION, k, "diag") for k in (256, 4096)]


def _pass_seconds(fitted: Any, X: np.ndarray) -> float:
    """The time between two calls of a callback, in plain EM."""
    model, times = copy.deepcopy(fitted), []
    model.set_params(warm_start=True, tol=0, algorithm="em", max_iter=2)
    model.fit(X, callback=lambda *_: times.append(time.perf_counter()))
    return times[1] - times[0]


def _timed(name: str, model: Any, X: np.ndarray) -> dict[str, str]:
    progress(name := f"{name}, {len(X):,} x {X.shape[1]}, k={model.n_components}")
    clone(model).set_params(n_components=20).fit(X[:30_000])  # compiles
    let_threads_idle()
    began, memory = time.perf_counter(), ""
    if len(X) < _MILLION:
        model.fit(X)
    else:  # tracing the memory slows the fit a little
        memory = f"{peak_bytes(lambda: model.fit(X)) / 1e6:.0f}"
    seconds = time.perf_counter() - began
    passes = seconds / _pass_seconds(model, X)
    return {"Fit": name, "fastem, s": figures(seconds), "Passes": f"{passes:.1f}", "MB": memory}


def _patches(n: int, k: int, kind: str) -> dict[str, str]:
    (model, X), held_out = patch_fit(n, k, kind), photograph_patches(24_000, seed=1)
    row = _timed(f"Patches, {kind}", model, X) | {"Result": f"{model.score(held_out):.2f}"}
    if k <= _MOST_RIVAL_COMPONENTS:
        rival = default_fit(CLASSES["scikit-learn"], X, model.n_components, 0, covariance_type=kind)
        row |= {
            "scikit-learn, s": figures(rival.seconds),
            "Its result": f"{rival.model.score(held_out):.2f}",
            "Speed-up": ratio(rival.seconds / float(row["fastem, s"])),
        }
    return row


def _clusters(name: str, k: int) -> dict[str, str]:
    model, X, labels = clusters(name, k)
    row = _timed(name, model, X)
    return row | {"Result": f"{adjusted_rand_score(labels, model.predict(X)):.3f}"}


def run() -> Report:
    with warnings.catch_warnings(action="ignore"):
        rows = [_patches(*shape) for shape in (*PATCH_FITS.values(), *_MILLIONS)]
        rows += [_clusters(name, k) for name in FAMILIES for k in (64, 512)]
    caption = (
        "One fit each. Passes is its time over that of one dense float64 pass of fastem's. The "
        "patches are 8 x 8 pixels of eight grey photographs, and their result is the mean "
        "log-likelihood of other patches. That of the rest is the adjusted Rand index against the "
        "true labels. MB is the memory beyond the data."
    )
    return Report([dict.fromkeys(rows[0], "") | row for row in rows], caption)
