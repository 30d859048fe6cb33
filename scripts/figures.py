"""Draw the manual's figures into docs/figures."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from matplotlib import pyplot
from matplotlib.axes import Axes
from sklearn.datasets import load_iris

import fastem
from fastem import plot

FOLDER = Path(__file__).resolve().parents[1] / "docs" / "figures"
IRIS = load_iris(as_frame=True).data


def overlapping(n_rows: int) -> np.ndarray:
    weights = [0.3, 0.25, 0.2, 0.15, 0.1]
    means = [[-3, 0], [0.5, 2], [3.5, -0.5], [0, -2.2], [5, 3]]
    covariances = [
        [[1.0, 0.7], [0.7, 1.4]],
        [[1.8, -0.5], [-0.5, 0.6]],
        [[0.7, 0.3], [0.3, 1.3]],
        [[1.5, -0.2], [-0.2, 0.35]],
        [[0.4, 0.15], [0.15, 0.3]],
    ]
    truth = fastem.GaussianMixture.from_parameters(weights, means, covariances, random_state=0)
    return truth.sample(n_rows)[0]


def fit() -> Axes:
    X = overlapping(10_000_000)
    model = fastem.GaussianMixture(5, random_state=0).fit(X)
    _, (left, right) = pyplot.subplots(1, 2, figsize=(9, 3.8), layout="constrained")
    plot.scatter(model, X, ax=left)
    plot.histogram(model, X, ax=right)
    left.figure.suptitle("Five Gaussians fitted to ten million rows")
    return left


def iris_model() -> fastem.GaussianMixture:
    return fastem.GaussianMixture(3, random_state=0).fit(IRIS)


def objective() -> Axes:
    X, ax = overlapping(5_000), None
    for algorithm in ("em", "accelerated"):
        model = fastem.GaussianMixture(5, algorithm=algorithm, means_init=X[::1000] * [1, 0]).fit(X)
        ax = plot.objective(model, gap=True, label=algorithm, ax=ax)
    return ax


def criterion() -> Axes:
    estimator = fastem.GaussianMixture(random_state=0)
    kinds = ["full", "tied", "diag", "spherical"]
    return plot.criterion(fastem.select(estimator, overlapping(2_000), covariance_types=kinds))


def states() -> Axes:
    rng = np.random.default_rng(0)
    levels = np.repeat(rng.choice([0.0, 2.5, 5.0], 24), rng.integers(8, 35, 24))
    X = rng.normal(levels)[:, None]
    return plot.states(fastem.GaussianHMM(3, random_state=0).fit(X), X)


FIGURES: dict[str, Callable[[], Axes]] = {
    "fit": fit,
    "histogram": lambda: plot.histogram(iris_model(), IRIS, "petal length (cm)"),
    "scatter": lambda: plot.scatter(iris_model(), IRIS, (0, 2)),
    "pairs": lambda: plot.pairs(iris_model(), IRIS)[0, 0],
    "objective": objective,
    "criterion": criterion,
    "states": states,
}


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    pyplot.switch_backend("agg")
    pyplot.rcParams.update(
        {"figure.figsize": (6, 3.8), "axes.spines.top": False, "axes.spines.right": False}
    )
    for name, draw in FIGURES.items():
        draw().figure.savefig(FOLDER / f"{name}.png", dpi=100, pil_kwargs={"optimize": True})


if __name__ == "__main__":
    main()
