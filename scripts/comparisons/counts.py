"""One EM pass over counts and categories, beside pomegranate, StepMix or the NumPy reference."""

import warnings
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
from scipy.special import gammaln

import fastem
from asv_benchmarks.discrete_workloads import N_LEVELS, PASSES, Workload
from asv_benchmarks.measure import let_threads_idle, seconds_once, seconds_per_pass
from asv_benchmarks.workloads import fit_passes
from fastem.reference import counts, mixture

from .report import Report, figures, progress, ratio

Fit = Callable[[int], Any]  # takes that many passes


def _pomegranate(family: str, X: np.ndarray, start: dict[str, Any]) -> Fit:
    """In float32, the precision that it is built for, and without its checks of the data."""
    import torch
    from pomegranate import distributions
    from pomegranate.gmm import GeneralMixtureModel

    parameters = start["rates_init" if family == "Poisson" else "probs_init"].astype(np.float32)
    if family == "Categorical":
        parameters = parameters.swapaxes(0, 1)
    rows = torch.from_numpy(X if family == "Categorical" else X.astype(np.float32))

    def fit(n_passes: int) -> Any:
        kind = getattr(distributions, family)
        components = [kind(one.copy(), check_data=False) for one in parameters]
        model = GeneralMixtureModel(components, max_iter=n_passes, tol=-np.inf, check_data=False)
        return model.fit(rows)

    return fit


def _stepmix(family: str, X: np.ndarray, start: dict[str, Any]) -> Fit:
    """It takes no start. Categories are one-hot encoded beforehand, which spares it the work."""
    from stepmix import StepMix

    options: dict[str, Any] = {"measurement": family.lower()}
    if family == "Categorical":
        X = np.eye(N_LEVELS)[X].reshape(len(X), -1)
        options["measurement_params"] = {
            "integer_codes": False,
            "max_n_outcomes": N_LEVELS,
            "total_outcomes": X.shape[1],
        }
    rows = X.astype(np.float64)

    def fit(n_passes: int) -> Any:
        model = StepMix(
            start["n_components"],
            max_iter=n_passes,
            abs_tol=0.0,
            rel_tol=0.0,
            random_state=0,
            progress_bar=0,
            **options,
        )
        with warnings.catch_warnings(action="ignore"):
            model.fit(rows)
        assert model.n_iter_ == n_passes
        return model

    return fit


def _numpy(family: str, X: np.ndarray, start: dict[str, Any]) -> Fit:
    """The reference's E- and M-step around a matrix product, with the constants found once."""
    rows, n = X.astype(np.float64), start["n_trials"]
    constants = (gammaln(n + 1) - gammaln(rows + 1) - gammaln(n - rows + 1)).sum(axis=1)[:, None]
    trials = np.full(len(rows), float(n))

    def fit(n_passes: int) -> Any:
        weights, probs = start["weights_init"], start["probs_init"]
        for _ in range(n_passes):
            failures = np.log1p(-probs)
            scores = rows @ (np.log(probs) - failures).T + n * failures.sum(axis=1) + constants
            _, responsibilities = mixture.e_step(scores, weights)
            weights = responsibilities.mean(axis=0)
            probs, _ = counts.means(rows, trials, responsibilities)
        return weights, probs

    return fit


# Each rival's module, its maker of fits and its families.
RIVALS = {
    "pomegranate, float32": ("pomegranate", _pomegranate, ("Poisson", "Bernoulli", "Categorical")),
    "StepMix": ("stepmix", _stepmix, ("Bernoulli", "Categorical")),
    "NumPy": ("numpy", _numpy, ("Binomial",)),
}
_INSTALLED = {name: rival for name, rival in RIVALS.items() if find_spec(rival[0])}


def _seconds_per_slow_pass(fit: Fit) -> float:
    """As `seconds_per_pass`, with fewer fits: a rival's pass takes about a second."""
    let_threads_idle()
    short = min(seconds_once(partial(fit, 1)) for _ in range(2))
    return (seconds_once(partial(fit, 4)) - short) / 3


def _measure(workload: Workload) -> dict[str, str]:
    progress(workload.name)
    X, start = workload.prepare()
    fit = partial(fit_passes, getattr(fastem, workload.class_name), X, start)
    own = {
        "fastem": seconds_per_pass(fit, repeats=2),
        "fastem, 1 thread": seconds_per_pass(partial(fit, n_jobs=1), repeats=1),
    }
    rivals = {
        name: _seconds_per_slow_pass(make(workload.family, X, start))
        for name, (_, make, families) in _INSTALLED.items()
        if workload.family in families
    }
    speed_up = ratio(min(rivals.values()) / own["fastem"]) if rivals else ""
    row = {"Workload": workload.name, "Speed-up": speed_up} | dict.fromkeys([*own, *_INSTALLED], "")
    return row | {name: figures(1e3 * seconds) for name, seconds in (own | rivals).items()}


def run() -> Report:
    caption = (
        "Milliseconds a pass, in float64 and on all cores unless marked. The speed-up is over the "
        "fastest library that has the model. None has the binomial mixture, so its rival is "
        "`fastem.reference`, with the log-densities as one matrix product."
    )
    packages = [module for module, _, _ in _INSTALLED.values() if module != "numpy"]
    return Report([_measure(workload) for workload in PASSES.values()], caption, None, packages)
