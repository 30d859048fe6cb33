"""Checks the compiled path against `fastem.reference`, on the user's own data and CPU."""

from typing import Any

import numpy as np
from sklearn.base import clone

from fastem import reference
from fastem.estimators import gaps
from fastem.estimators.mixture.state import MixtureState
from fastem.sources import ArraySource

_MAX_SCORES = 4_000_000  # the reference holds n × k arrays


def validate(
    estimator: Any, X: Any, y: Any = None, sample_weight: Any = None, **row_arguments: Any
) -> dict[str, float]:
    """Take one E-step both ways, from the fitted parameters, and return the largest gaps.

    Expect gaps under 1e-9 for float64 data and under 1e-3 for float32. Large data are sampled.

    Parameters
    ----------
    estimator : a fastem estimator
        If it is not fitted, a clone is fitted first.
    X, y, sample_weight, **row_arguments
        As for its ``fit``.

    Returns
    -------
    dict
        ``"log_likelihood"`` is the gap in a row's log-likelihood, relative where that is beyond 1.
        ``"responsibilities"`` and ``"weights"`` are absolute. Each further entry is a statistic
        that the M-step reads, with its gap in standard deviations of one row.
    """
    if not hasattr(estimator, estimator._FITTED):
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        estimator = clone(estimator).fit(X, *([] if y is None else [y]), **weights, **row_arguments)
    with estimator._team():
        measure = _mixture_gaps if isinstance(estimator, MixtureState) else type(estimator)._gaps
        found = measure(estimator, X, y, sample_weight, **row_arguments)
    return {name: float(np.abs(gap).max(initial=0)) for name, gap in found.items()}


def _mixture_gaps(
    estimator: MixtureState, X: Any, y: Any, sample_weight: Any, **row_arguments: Any
) -> gaps.Gaps:
    model, _, source = estimator._scorer(X, y, sample_weight, **row_arguments)
    params = estimator._import(whole=True)[1]
    size = _MAX_SCORES // (len(params.weights) + source.n_columns)
    batch = source.sample(size, np.random.default_rng(0))
    source, model = ArraySource(batch.columns), model.on_checked(batch)
    (counts, averages), sums = model.gather(params, source, model.rule, model.precision)
    counts = sums.get("seen_counts", counts)  # without the rows that truncation hides

    log_densities, averages_of = estimator._reference_e_step(params.components, batch)
    scores, responsibilities = reference.mixture.e_step(log_densities, params.weights)
    weighted = gaps.counted(responsibilities, batch)
    return {
        "log_likelihood": gaps.relative(model.row_scores(params, source), scores),
        "responsibilities": model.responsibilities(params, source) - responsibilities,
        "weights": counts / counts.sum() - weighted.sum(axis=0) / weighted.sum(),
        **gaps.of_averages(model.family, params.components, averages, averages_of, weighted),
    }
