"""A little of every model and of every dependency, which `.ci/versions` runs on other versions.

Compiling takes most of the time, so the data keep to few shapes. Besides fastem's own dependencies
and extras, only the group `smoke` of pyproject.toml is installed.
"""

import os
import pickle

import dask.array as da
import matplotlib.figure
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastem
from tests.conformance.cases import CASES
from tests.guest.process import HOST_KERNEL, PRELUDE, run

RNG = np.random.default_rng(0)
X = RNG.standard_normal((1200, 3)) + 5 * (np.arange(1200) // 50 % 2)[:, None]
COUNTS = RNG.poisson(X * X / 4 + 1)


def mixture(**options):
    return fastem.GaussianMixture(2, random_state=0, **options)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_mixture_agrees_with_the_reference(case):
    data = case.data()
    model = pickle.loads(pickle.dumps(case.fit(data)))
    assert max(fastem.validate(model, data.X, **data.rows).values()) < 1e-8
    if hasattr(model, "standard_errors"):
        assert (case.errors(model, data.with_rows(sample_weight=1)) > 0).all()


@pytest.mark.parametrize(
    ("name", "rows"),
    [("GaussianHMM", X), ("PoissonHMM", COUNTS), ("FactorAnalysis", X), ("PPCA", X)],
)
def test_another_model_agrees_with_the_reference(name, rows):
    model = getattr(fastem, name)(2 if "HMM" in name else 1, random_state=0)
    assert max(fastem.validate(model, rows).values()) < 1e-8


def test_a_model_of_ones_own():
    class Mean:
        def e_step(self, mean, batch):
            return (batch.sum(), batch.size), -((batch - mean) ** 2).sum() / 2

        def m_step(self, sums, mean):
            return sums[0] / sums[1]

    assert fastem.em(Mean(), X, start=0.0).params == pytest.approx(X.mean())


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame], ids=["pandas", "polars"])
def test_frames(frame):
    columns = dict(zip("abc", X.T, strict=True))
    model = mixture().fit(frame(columns))
    assert_array_equal(model.means_, mixture().fit(X).means_)
    assert list(model.feature_names_in_) == list(columns)

    words = {name: np.where(x > 2.5, "high", "low").tolist() for name, x in columns.items()}
    words["a"][0] = None
    model = fastem.CategoricalMixture(2, random_state=0).fit(frame(words))
    assert_allclose(model.weights_, 0.5, atol=0.01)


def test_dask():
    lazy = da.from_array(X, chunks=(500, 3))
    assert mixture().fit(lazy).score(lazy) == pytest.approx(mixture().fit(X).score(X))


def test_selection_here_and_by_scikit_learn():
    assert fastem.select(mixture(), X, n_components=[1, 2, 3]).best_.n_components == 2
    grid = {"gaussianmixture__n_components": [1, 2]}
    search = GridSearchCV(make_pipeline(StandardScaler(), mixture()), grid, cv=2).fit(X)
    assert search.best_index_ == 1


def test_progress_and_a_plot(capsys):
    model = mixture(verbose=1).fit(X)
    assert "objective=" in capsys.readouterr().err
    axes = matplotlib.figure.Figure().subplots()
    fastem.plot.scatter(model, X, ax=axes)
    axes.figure.draw_without_rendering()
    assert axes.has_data()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="forks")
def test_threads_limits_forks_and_the_cache(tmp_path):
    mixture().fit(X)
    code = """
        from threadpoolctl import threadpool_limits
        from fastem.kernels import compiler
        print(fit() == fit(n_jobs=1) == in_child(fit), in_child(lambda: host_kernel(5)))
        with threadpool_limits(1):
            print(most_threads(), any(kernel.cache_hits for kernel in compiler._KEPT))
    """
    assert run(tmp_path, code, prelude=PRELUDE + HOST_KERNEL) == "True 10.0\n1 True"
