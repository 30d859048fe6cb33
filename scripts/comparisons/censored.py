"""One EM pass of a censored mixture of three components."""

from functools import partial

from asv_benchmarks.bench_censored import OBSERVATIONS, STARTS, WEIGHTS, fit_passes, lifetimes
from fastem.reference import censored as reference

from . import twins
from .report import Report


def _row(distribution: str, observation: str) -> dict[str, str]:
    X, parameters = lifetimes(observation), tuple(STARTS[distribution].values())
    limits = X[:, 2:] if X.shape[1] == 4 else reference.UNTRUNCATED
    return twins.row(
        f"{len(X):,} rows, {distribution}, {observation}",
        partial(fit_passes, distribution, X),
        partial(reference.em_step, X[:, :2], distribution, WEIGHTS, parameters, limits),
    )


def run() -> Report:
    return Report([_row(name, kind) for name in STARTS for kind in OBSERVATIONS], twins.CAPTION)
