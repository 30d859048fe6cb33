"""What plots read from a model and its data."""

from typing import Any

import numpy as np
from scipy import stats
from sklearn.utils.validation import check_is_fitted

from fastem.estimators import arguments, gaussian_attributes, inputs
from fastem.families.survey import refuse_huge_values
from fastem.plot.style import literal
from fastem.sources import Batch, Source

Limits = tuple[float, float]

_VISIBLE_WEIGHT = 1e-3  # a lighter component does not widen the view
_SAMPLE_CELLS = 2**24
_QUANTILE_ROWS = 20_000
_TAIL = 0.005  # of the weight, at each end: the view reaches at most one span beyond the rest


def read(model: Any, X: Any, sample_weight: Any = None) -> Source:
    check_is_fitted(model, model._FITTED)
    numbers = inputs.as_numbers(X, "X", 2)
    inputs.check_columns(model, X, numbers.shape[1], reset=False)
    source = inputs.make_source(numbers, sample_weight)
    inputs.check_weights(source)
    return source


def sample(source: Source, max_rows: int) -> Batch:
    """Rows of positive weight, from all over the source, and the same ones at every call."""
    arguments.check_integer("max_rows", max_rows, 1)
    size = min(max_rows, max(1000, _SAMPLE_CELLS // source.n_columns))
    batch = source.sample(size, np.random.default_rng(0))
    if not np.isfinite(batch.X).all():
        list(source.map(refuse_huge_values))  # which knows the row's number in the source
    return batch if batch.weights.all() else Batch(batch.take(batch.weights > 0))


def label(model: Any, column: int) -> str:
    names = getattr(model, "feature_names_in_", None)
    return f"column {column}" if names is None else literal(names[column])


def responsibilities(model: Any, rows: np.ndarray) -> np.ndarray:
    nameless = model._copy()  # `read` has checked the names, which these rows no longer carry
    vars(nameless).pop("feature_names_in_", None)
    return np.asarray(nameless.predict_proba(rows))


def is_gaussian(model: Any) -> bool:
    return hasattr(model, "weights_") and hasattr(model, "covariance_type")


def gaussians(model: Any, columns: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """The means (k, m) and covariances (k, m, m) of m columns."""
    (means, inner, *_), m = gaussian_attributes.of(model), len(columns)
    if inner.ndim == 3:
        matrices = inner[:, columns][:, :, columns]
    else:
        matrices = np.broadcast_to(inner, means.shape)[:, columns, None] * np.eye(m)
    return means[:, columns], np.broadcast_to(matrices, (len(means), m, m))


def marginals(model: Any, column: int) -> Any:
    """The components' distributions of one column: SciPy's, with parameters of shape (k, 1)."""
    if is_gaussian(model):
        means, covariances = gaussians(model, [column])
        return stats.norm(means, np.sqrt(covariances[:, 0]))
    if hasattr(model, "weights_") and hasattr(model, "_n_trials"):
        if hasattr(model, "rates_"):
            return stats.poisson(np.asarray(model.rates_, float)[:, [column]])
        if (n_trials := model._n_trials()) is not None:
            return stats.binom(n_trials, np.asarray(model.probs_, float)[:, [column]])
    raise TypeError(
        "This plot needs a Gaussian, Poisson or Bernoulli mixture, or a binomial one with"
        f" n_trials. Got {type(model).__name__}."
    )


def bulk(values: np.ndarray, weights: np.ndarray) -> Limits:
    """The range of the values, short of outliers that would squeeze the rest into a corner."""
    seen = ~np.isnan(values)
    if not seen.any():
        raise ValueError("A column to be drawn has no observed value: every cell is NaN.")
    values, weights = values[seen].astype(float), weights[seen]
    some: Any = slice(None)
    if len(values) > _QUANTILE_ROWS:
        some = np.random.default_rng(0).integers(len(values), size=_QUANTILE_ROWS)
    low, high = np.quantile(
        values[some], [_TAIL, 1 - _TAIL], weights=weights[some], method="inverted_cdf"
    )
    if high > low:
        values = values[np.abs(values - (low + high) / 2) <= 1.5 * (high - low)]
    return float(values.min()), float(values.max())


def padded(limits: Limits, share: float = 0.04) -> Limits:
    low, high = limits
    margin = share * (high - low) or 0.5 * (abs(low) or 1)
    return low - margin, high + margin


def shares(model: Any) -> np.ndarray:
    return np.asarray(model._weights())


def view(model: Any, j: int, rows: Batch, radius: float) -> Limits:
    """The bulk of the rows, and ``radius`` standard deviations of each component, within reason."""
    components, shown = marginals(model, j), shares(model) > _VISIBLE_WEIGHT
    low, high = bulk(rows.X[:, j], rows.weights)
    means, reaches = components.mean()[shown], radius * components.std()[shown]
    low, high = min(low, means.min(initial=low)), max(high, means.max(initial=high))
    slack = (high - low) / 4
    return (
        max(low - slack, (means - reaches).min(initial=low)),
        min(high + slack, (means + reaches).max(initial=high)),
    )
