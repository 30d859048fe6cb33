"""Every estimator and method beside its rival, over shapes that no kernel was tuned on."""

import copy
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import hmmlearn.hmm
import numpy as np
import pandas as pd
import sklearn.decomposition
import sklearn.mixture
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

import fastem
from asv_benchmarks.measure import let_threads_idle, seconds_once
from asv_benchmarks.synthetic import gaussian_mixture
from asv_benchmarks.workloads import Workload

from .passes import multiply_adds_per_second
from .report import Report, progress

SHAPES = [
    *[(100, 1, 1), (100, 4, 3), (1000, 64, 2), (2000, 2, 128), (3000, 512, 2), (5000, 7, 1024)],
    *[(10_000, 100, 5), (100_000, 5, 1), (50_000, 21, 7), (300_000, 3, 4), (10_000_000, 1, 2)],
]
OPTIONS = {
    "--shapes": {
        "nargs": "+",
        "type": int,
        "default": range(1, len(SHAPES) + 1),
        "help": "columns of the map to measure, from 1 (default: all)",
    },
    "--match": {"default": "", "help": "measure only the rows whose name contains this"},
}

_PASSES = 3
_PLAIN = {"tol": 0, "max_iter": _PASSES}
_MANY_ROWS = 1_000_000  # beyond this, only the main rows: the rivals would take many minutes
_SCORING = ("predict", "predict_proba", "score_samples")

Call = Callable[[], Any]
Cell = tuple[
    str, Callable[[], tuple[Call, Call]]
]  # a row's name; makes fastem's call and a rival's


def _gaussians(X: np.ndarray, k: int) -> Iterator[Cell]:
    d, classes = X.shape[1], (fastem.GaussianMixture, sklearn.mixture.GaussianMixture)
    units = {"full": np.tile(np.eye(d), (k, 1, 1)), "tied": np.eye(d)}
    units |= {"diag": np.ones((k, d)), "spherical": np.ones(k)}

    def fits(rows: Any = X, kind: str = "full", **weights: Any) -> tuple[Call, Call]:
        start = {"weights_init": np.full(k, 1 / k), "means_init": X[:k], "reg_covar": 1e-3}
        start |= {"covariance_type": kind, "precisions_init": units[kind], **_PLAIN}
        ours, theirs = (cls(k, **start) for cls in classes)
        return partial(ours.fit, rows, **weights), partial(theirs.fit, rows)

    def methods(name: str, argument: Any) -> tuple[Call, Call]:
        ours = fits()[0]()
        theirs = classes[1](k)
        vars(theirs).update({key: value for key, value in vars(ours).items() if key[-1] == "_"})
        return partial(getattr(ours, name), argument), partial(getattr(theirs, name), argument)

    yield "Gaussian: fit", fits
    for name in _SCORING:
        yield f"Gaussian: {name}", partial(methods, name, X)
    if len(X) > _MANY_ROWS:
        return
    for kind in ("tied", "diag", "spherical"):
        yield f"Gaussian: fit, {kind}", partial(fits, kind=kind)
    yield "Gaussian: fit, float32", lambda: fits(X.astype(np.float32))
    yield "Gaussian: fit, Fortran order", lambda: fits(np.asfortranarray(X))
    yield "Gaussian: fit, data frame", lambda: fits(pd.DataFrame(X))
    yield "Gaussian: fit, weights", lambda: fits(sample_weight=1 + np.abs(X[:, 0]))
    yield "Gaussian: bic", partial(methods, "bic", X)
    yield "Gaussian: sample", partial(methods, "sample", len(X))
    yield (
        "Gaussian: default fit",
        lambda: tuple(partial(c(k, random_state=0).fit, X) for c in classes),
    )
    options = {"n_components": k, "n_init": 1, "random_state": 0, **_PLAIN}
    bayesians = fastem.BayesianGaussianMixture, sklearn.mixture.BayesianGaussianMixture
    yield "Bayesian: fit", lambda: tuple(partial(cls(**options).fit, X) for cls in bayesians)


def _others(X: np.ndarray, k: int) -> Iterator[Cell]:
    """Mixtures that scikit-learn lacks. The rival is `fastem.reference`, without any set-up."""
    counts = np.minimum(np.abs(2 * X).astype(np.int64), 5)
    censored = np.column_stack([X[:, 0], np.where(X[:, 0] > 1, np.inf, X[:, 0])])
    models = {
        "Poisson": (fastem.PoissonMixture(k), counts, None),
        "Bernoulli": (fastem.BernoulliMixture(k), X > 0, None),
        "Binomial": (fastem.BinomialMixture(k, n_trials=5), counts, None),
        "Categorical": (fastem.CategoricalMixture(k), counts, None),
        "Censored": (fastem.CensoredMixture(k), censored, None),
        "Experts": (fastem.MixtureOfExperts(k), X, np.abs(X[:, 0]) + np.sin(99 * X[:, 0])),
    }

    def calls(name: str, fitting: bool) -> tuple[Call, Call]:
        model, rows, y = models[name]
        model.set_params(n_init=1, random_state=0, **_PLAIN).fit(rows, y)
        _, params, source = model._scorer(rows, y)
        components, batch = model._import(whole=True)[1].components, source.whole()

        def reference() -> None:
            for _ in range(_PASSES if fitting else 1):
                log_densities, averages = model._reference_e_step(components, batch)
                responsibilities = fastem.reference.mixture.e_step(log_densities, params.weights)[1]
                if fitting:
                    averages(responsibilities + 1e-300)

        if fitting:
            warm = copy.copy(model).set_params(warm_start=True)
            return lambda: copy.copy(warm).fit(rows, y), reference
        own = (
            partial(model.predict_proba, rows)
            if y is None
            else partial(model.responsibilities, rows, y)
        )
        return own, reference

    for name in models if len(X) <= _MANY_ROWS and k <= 128 else ():
        yield f"{name}: fit", partial(calls, name, True)
        yield f"{name}: probabilities", partial(calls, name, False)


def _sequences(X: np.ndarray, k: int) -> Iterator[Cell]:
    def calls(method: str) -> tuple[Call, Call]:
        chain = {"startprob": np.full(k, 1 / k), "transmat": (np.eye(k) + 1 / k) / 2}
        units = np.tile(np.eye(X.shape[1]), (k, 1, 1))
        start = {f"{name}_init": value for name, value in chain.items()}
        ours = fastem.GaussianHMM(k, means_init=X[:k], precisions_init=units, **start, **_PLAIN)
        theirs = hmmlearn.hmm.GaussianHMM(
            k,
            "full",
            n_iter=_PASSES,
            tol=-np.inf,
            init_params="",
            implementation="log" if X.shape[1] > 50 else "scaling",
        )
        theirs.startprob_, theirs.transmat_ = chain.values()
        theirs.means_, theirs.covars_ = X[:k], units
        return partial(getattr(ours.fit(X), method), X), lambda: getattr(
            copy.deepcopy(theirs), method
        )(X)

    for method in ("fit", "decode", "predict_proba") if len(X) <= _MANY_ROWS and k <= 128 else ():
        yield f"Gaussian HMM: {method}", partial(calls, method)


def _factors(X: np.ndarray, k: int) -> Iterator[Cell]:
    pairs = {
        "Factor analysis": (
            fastem.FactorAnalysis,
            partial(sklearn.decomposition.FactorAnalysis, max_iter=100),
        ),
        "PPCA": (fastem.PPCA, sklearn.decomposition.PCA),
    }

    def calls(name: str, method: str) -> tuple[Call, ...]:
        models = [cls(k) for cls in pairs[name]]
        return tuple(
            partial(getattr(m if method == "fit" else m.fit(X), method), X) for m in models
        )

    for name in pairs if 2 * k < X.shape[1] else ():
        for method in ("fit", "transform", "score_samples"):
            yield f"{name}: {method}", partial(calls, name, method)


def _seconds(call: Call) -> float:
    """The best of as many calls as fit in a tenth of a second, and at least one."""
    best = spent = seconds_once(call)
    while spent < 0.1:
        spent += (seconds := seconds_once(call))
        best = min(best, seconds)
    return best


def _column(n: int, d: int, k: int, match: str, rate: float) -> dict[str, float]:
    progress(f"{n:,} x {d}, k={k}")
    X, ratios = gaussian_mixture(n, d, k, spread=4), {}
    for group in (_gaussians, _others, _sequences, _factors):
        cells = {name: prepare() for name, prepare in group(X, k) if match in name}
        for ours, _ in cells.values():
            ours()  # compiles
        let_threads_idle()
        seconds = {name: _seconds(ours) for name, (ours, _) in cells.items()}
        ratios |= {name: _seconds(theirs) / seconds[name] for name, (_, theirs) in cells.items()}
        if "Gaussian: fit" in seconds:
            limit = _PASSES * len(X) * Workload(n, d, k).multiply_adds_per_row / rate
            ratios[_LIMIT] = 100 * limit / seconds["Gaussian: fit"]
    return ratios


_LIMIT = "Gaussian: fit, % of the limit"


def _text(value: float) -> str:
    return "" if np.isnan(value) else f"{value:.1f}" if value < 9.95 else f"{value:.0f}"


def _chart(table: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(11, 1.6 + 0.25 * len(table)), layout="constrained")
    axes = figure.subplots()
    ratios = table.mask(np.broadcast_to((table.index == _LIMIT)[:, None], table.shape))
    image = axes.imshow(ratios, "RdYlBu", LogNorm(1 / 100, 100), aspect="auto")
    for (row, column), value in np.ndenumerate(table):
        colour = "white" if ratios.iloc[row, column] > 12 else "black"
        axes.text(column, row, _text(value), ha="center", va="center", color=colour, size=8)
    axes.set_xticks(range(table.shape[1]), [name.replace(", k", "\nk") for name in table], size=8)
    axes.set_yticks(range(len(table)), table.index, size=8)
    axes.xaxis.tick_top()
    figure.colorbar(image, label="The rival's time over fastem's", shrink=0.5, format="{x:g}")
    return figure


def run(shapes: list[int], match: str) -> Report:
    rate = multiply_adds_per_second()
    with warnings.catch_warnings(action="ignore"):
        columns = {
            f"{n:,} x {d}, k={k}": _column(n, d, k, match, rate)
            for n, d, k in (SHAPES[number - 1] for number in shapes)
        }
    names = list(
        dict.fromkeys(name for column in sorted(columns.values(), key=len)[::-1] for name in column)
    )
    table = pd.DataFrame(columns).loc[names]
    rows = [{"Call": name, **row.map(_text)} for name, row in table.iterrows()]
    ratios = table.drop(_LIMIT, errors="ignore").stack().dropna()
    caption = (
        f"The rival's time over fastem's, for whole calls. A fit is {_PASSES} plain passes, except"
        " the default fit and the factor models. The rivals are scikit-learn (without weights, and"
        " at most 100 iterations of factor analysis), hmmlearn, and for other mixtures"
        f" `fastem.reference`. Median: **{_text(ratios.median())}×**; least:"
        f" {_text(ratios.min())}× ({'; '.join(ratios.idxmin())})."
    )
    return Report(rows, caption, _chart(table), ["hmmlearn"])
