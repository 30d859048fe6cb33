"""Choosing the number of components and the covariance structure."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import fastem
from fastem import BayesianGaussianMixture, GaussianMixture
from tests import oracles
from tests.gaussian.data import COVARIANCE_TYPES, clusters


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("criterion", ["bic", "icl", "heldout"])
def test_finds_the_model_that_made_the_data(criterion):
    X, _ = clusters(1500, 3, 3, spread=6)
    result = fastem.select(
        GaussianMixture(random_state=0),
        X,
        n_components=range(1, 5),
        covariance_types=COVARIANCE_TYPES,
        criterion=criterion,
    )
    best, table = result.best_, pd.DataFrame(result.table_)
    assert (best.n_components, best.covariance_type, len(table)) == (3, "full", 16)
    winner = table.loc[table[criterion].idxmin()]
    assert (winner.n_components, winner.n_parameters) == (3, best.n_parameters_)
    assert winner.log_likelihood == pytest.approx(best.score(X) * len(X))
    assert (winner.aic, winner.bic, winner.icl) == (best.aic(X), best.bic(X), best.icl(X))


@oracles.parametrize("gaussian_select")
def test_does_as_well_as_mclust(case):
    X, _ = oracles.load(case)
    best = fastem.select(GaussianMixture(random_state=0), X, covariance_types="all").best_
    assert not best.collapsed_.any()
    assert best.bic(X) <= case["expected"]["bic"] + 1e-6


def test_never_picks_a_collapsed_fit_over_a_sound_one():
    X = np.vstack([clusters(200, 1, 1)[0], np.full((100, 1), 30.0)])
    result = fastem.select(GaussianMixture(random_state=0), X, y=X[:, 0], n_components=[1, 2])
    assert_array_equal(result.table_.collapsed, [False, True])
    assert result.table_.bic[1] < result.table_.bic[0]
    assert result.best_.n_components == 1


def test_the_result_does_not_depend_on_the_threads():
    X, _ = clusters(3000, 2, 3)
    tables = [
        fastem.select(
            GaussianMixture(random_state=np.random.default_rng(0), n_jobs=n_jobs),
            X,
            n_components=[2, 3, 4],
            covariance_types=["EII", "VEV", "VVV"],
        ).table_
        for n_jobs in (1, None)
    ]
    assert_array_equal(tables[0].bic, tables[1].bic)


def test_weights_count_rows():
    X = np.rint(4 * clusters(3000, 1, 2, spread=5)[0])
    values, counts = np.unique(X, return_counts=True)
    model = GaussianMixture(random_state=0)
    weighted = fastem.select(model, values[:, None], sample_weight=counts, n_components=[1, 2])
    assert weighted.table_.bic == pytest.approx(
        fastem.select(model, X, n_components=[1, 2]).table_.bic
    )


def test_candidates_that_cannot_be_fitted_stay_in_the_table():
    result = fastem.select(GaussianMixture(), clusters(5, 1, 1)[0], n_components=[1, 8])
    assert_array_equal(np.isnan(result.table_.bic), [False, True])


def test_a_bayesian_mixture_is_chosen_by_held_out_rows_only():
    X, _ = clusters(400, 2, 2, spread=8)
    model = BayesianGaussianMixture(random_state=0)
    with pytest.raises(ValueError, match="criterion"):
        fastem.select(model, X)
    assert fastem.select(model, X, n_components=[1, 2], criterion="heldout").best_.n_components == 2
