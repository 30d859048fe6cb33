"""Choosing the number of components and the covariance structure."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.exceptions import ConvergenceWarning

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


@pytest.mark.filterwarnings("ignore::fastem.CollapseWarning")
def test_a_point_mass_is_chosen_by_what_it_can_claim():
    X = np.vstack([clusters(200, 1, 1)[0], np.full((100, 1), 30.0)])
    result = fastem.select(GaussianMixture(random_state=0), X, y=X[:, 0], n_components=[1, 2, 3])
    table = result.table_
    assert_array_equal(table.collapsed, [False, True, True])
    assert result.best_.n_components == 2 == table.n_components[table.ranked_by.argmin()]
    spread = X[:200].var() / 101  # about that of the distinct values, as one row among a hundred
    claim = -100 * np.log(2 * np.pi * np.e * X[:200].var()) - 50 * np.log(2 * np.pi * spread)
    claim += 200 * np.log(2 / 3) + 100 * np.log(1 / 3)
    assert table.claimed_log_likelihood[1] == pytest.approx(claim, abs=15)
    assert table.log_likelihood[1] > claim + 500
    claim = table.claimed_log_likelihood[1]
    assert table.ranked_by[1] == pytest.approx(-2 * claim + 5 * np.log(300))
    assert table.ranked_by[0] == table.bic[0]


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


def test_a_candidate_too_large_for_memory_stays_in_the_table():
    X = np.random.default_rng(0).normal(size=(4, 100_000))
    options = {"X": X, "n_components": 1}
    result = fastem.select(GaussianMixture(), covariance_types=["full", "diag"], **options)
    assert_array_equal(np.isnan(result.table_.bic), [True, False])
    with pytest.raises(MemoryError, match=r"No candidate.*GB of memory"):
        fastem.select(GaussianMixture(), **options)


@pytest.mark.parametrize("criterion", ["bic", "heldout"])
@pytest.mark.parametrize("option", [{"prior": "conjugate"}, {"max_eigenvalue_ratio": 10}])
def test_structures_that_the_other_arguments_rule_out_stay_in_the_table(option, criterion):
    model, X = GaussianMixture(random_state=0, **option), clusters(200, 2, 2)[0]
    table = fastem.select(
        model, X, n_components=2, covariance_types="all", criterion=criterion
    ).table_
    fitted = table.covariance_type[~np.isnan(table[criterion])]
    assert (len(table), list(fitted)) == (14, ["EII", "VII", "EEI", "VVI", "EEE", "VVV"])


@pytest.mark.parametrize(
    ("option", "search", "message"),
    [
        ({}, {"covariance_types": ["full", "ful"]}, "'ful'"),
        ({}, {"n_components": [0, 1]}, "n_components"),
        ({"tol": -1}, {"covariance_types": "all"}, "tol"),
        ({"prior": "conjugate"}, {"covariance_types": ["VEV"]}, "prior is not supported"),
    ],
)
def test_mistakes_are_still_raised(option, search, message):
    with pytest.raises(ValueError, match=message):
        fastem.select(GaussianMixture(**option), clusters(50, 2, 1)[0], **search)


def test_a_frequency_table_may_have_fewer_rows_than_components():
    model, table = fastem.PoissonMixture(random_state=0), np.array([[0], [9]])
    result = fastem.select(model, table, sample_weight=[40, 60], n_components=[1, 3, 200])
    assert_array_equal(np.isnan(result.table_.bic), [False, False, True])


def test_more_factors_than_columns_stay_in_the_table():
    table = fastem.select(fastem.PPCA(), clusters(200, 4, 3)[0]).table_
    assert_array_equal(np.isnan(table.bic), table.n_components > 4)


def test_lengths_may_be_given_by_position_as_in_fit():
    model, X, lengths = fastem.GaussianHMM(random_state=0), clusters(200, 1, 2)[0], [5] * 40
    by_position = fastem.select(model, X, lengths, n_components=2)
    assert by_position.table_.bic[0] == by_position.best_.bic(X, lengths)


def test_the_winner_alone_is_warned_about():
    X = clusters(300, 2, 3, spread=1)[0]
    with pytest.warns(ConvergenceWarning, match="did not converge") as caught:
        fastem.select(GaussianMixture(max_iter=1, tol=0, random_state=0), X, n_components=[2, 3])
    assert [warning.filename for warning in caught] == [__file__]
    with pytest.warns(fastem.CollapseWarning):
        fastem.select(GaussianMixture(random_state=0), np.sign(X[:, :1] - X[0, 0]), n_components=3)


@pytest.mark.parametrize("as_frame", [False, True])
def test_dask_input_is_computed_once_for_all_candidates(as_frame):
    X, reads = clusters(400, 2, 2)[0], []

    def read(block):
        reads.append(len(block))
        return block

    rows = da.from_array(X, 200).map_blocks(read, meta=X[:0])
    weights = 1 + (rows[:, 0] > 0)
    rows = dd.from_dask_array(rows, columns=["a", "b"]) if as_frame else rows
    totals = []
    for counts in ([2], [1, 2, 3]):
        reads.clear()
        model = GaussianMixture(random_state=0)
        best = fastem.select(model, rows, sample_weight=weights, n_components=counts).best_
        totals.append(sum(reads))
    assert 0 < totals[0] == totals[1]
    assert list(getattr(best, "feature_names_in_", [])) == ["a", "b"] * as_frame


def test_a_bayesian_mixture_is_chosen_by_held_out_rows_only():
    X, _ = clusters(400, 2, 2, spread=8)
    model = BayesianGaussianMixture(random_state=0)
    with pytest.raises(ValueError, match="criterion"):
        fastem.select(model, X)
    assert fastem.select(model, X, n_components=[1, 2], criterion="heldout").best_.n_components == 2
