"""A model with its data, and how good a fit to them is."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score

import fastem


class Problem:
    """``data`` are the arguments of ``fit``. ``labels`` are the true ones, if they are known."""

    def __init__(self, estimator: Any, X: Any, labels: Any = None, **data: Any) -> None:
        self.estimator, self.X, self.labels, self.data = estimator, X, labels, data

    def fit(self, seed: int, init_labels: np.ndarray | None = None, **options: Any) -> Any:
        start = {} if init_labels is None else {"init_labels": init_labels}
        model = clone(self.estimator).set_params(random_state=seed, **options)
        with warnings.catch_warnings(action="ignore"):
            return model.fit(self.X, **self.data, **start)

    def claim(self, model: Any) -> float:
        """The total that fits are ranked by."""
        if isinstance(model, fastem.BayesianGaussianMixture):
            return float(model.lower_bound_)
        total = model._assess(self.X, **self.data)["Log-likelihood"]
        return float(total - model._discount(self.X, **self.data))

    def adjusted_rand(self, model: Any) -> float:
        if "y" in self.data:
            found = model.responsibilities(self.X, self.data["y"]).argmax(axis=1)
        else:
            found = model.predict(
                self.X, **{name: v for name, v in self.data.items() if name != "sample_weight"}
            )
        return float(adjusted_rand_score(self.labels, found))


class Problems(dict[str, Callable[[], Problem]]):
    def add(self, make: Callable[[], Problem]) -> Callable[[], Problem]:
        self[make.__name__.replace("_", "-")] = make
        return make
