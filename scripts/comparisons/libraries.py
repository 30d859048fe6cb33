"""The two classes that every comparison sets side by side."""

from typing import Any, NamedTuple

import numpy as np
import sklearn.mixture

import fastem
from asv_benchmarks.measure import let_threads_idle, seconds_once

CLASSES = {"fastem": fastem.GaussianMixture, "scikit-learn": sklearn.mixture.GaussianMixture}


class DefaultFit(NamedTuple):
    model: Any
    seconds: float
    log_likelihood: float


def default_fit(
    estimator_class: type, X: np.ndarray, k: int, seed: int, **options: Any
) -> DefaultFit:
    model = estimator_class(k, random_state=seed, **options)
    let_threads_idle()
    seconds = seconds_once(lambda: model.fit(X))
    return DefaultFit(model, seconds, model.score(X))
