"""The steps of EM: right, uphill, and the same however the rows are presented."""

import numpy as np
import pytest

import fastem
from tests.conformance.cases import K
from tests.conformance.checks import assert_same_fit


def shuffled_labels(data):
    """A poor partition, from which EM has far to go."""
    rng = np.random.default_rng(1)
    n = len(data.X)
    return data._replace(labels=np.where(rng.random(n) < 0.8, rng.integers(K, size=n), data.labels))


@pytest.mark.parametrize("n_steps", [1, 20])
def test_agrees_with_the_reference(case, data, n_steps):
    data = data.with_rows(sample_weight=np.random.default_rng(0).exponential(size=len(data.X)))
    gaps = fastem.validate(case.steps(shuffled_labels(data), n_steps), data.X, **data.rows)
    assert len(gaps) > 3
    assert np.max(list(gaps.values())) < 1e-9, gaps


@pytest.mark.parametrize("algorithm", ["em", "accelerated"])
def test_the_objective_never_falls(case, data, algorithm):
    objectives = np.array(case.steps(shuffled_labels(data), 40, algorithm).lower_bounds_)
    assert (np.diff(objectives) >= -1e-12 * np.abs(objectives[1:])).all()
    assert objectives[-1] - objectives[0] > 0.01 * abs(objectives[0])


def test_acceleration_ends_where_plain_em_does(case, data):
    plain, fast = case.steps(data, 150), case.steps(data, 50, "accelerated")
    np.testing.assert_allclose(case.parameters(fast), case.parameters(plain), atol=1e-5)


def test_a_weight_counts_as_repeats_of_the_row(case, data):
    repeats = np.random.default_rng(0).integers(4, size=len(data.X))
    weighted = data.with_rows(sample_weight=repeats)
    repeated = data.take(np.repeat(np.arange(len(repeats)), repeats))
    model = case.steps(weighted)
    assert_same_fit(case, model, case.steps(repeated))
    expected = case.mean_log_likelihood(model, repeated)
    assert case.mean_log_likelihood(model, weighted) == pytest.approx(expected, rel=1e-12)
    for name in ("aic", "bic", "icl") if case.criterion == "bic" else ():
        criterion = getattr(model, name)
        expected = criterion(repeated.X, **repeated.rows)
        assert criterion(weighted.X, **weighted.rows) == pytest.approx(expected, rel=1e-12)


def test_the_order_of_the_rows_does_not_matter(case, data):
    assert_same_fit(case, case.steps(data), case.steps(data.take(np.argsort(data.labels))))


def test_threads_do_not_change_one_bit(case):
    data = case.data(40_000)
    one, many = (case.steps(data, 3, n_jobs=n_jobs) for n_jobs in (1, 4))
    assert_same_fit(case, one, many, tolerance=0)
    np.testing.assert_array_equal(*(case.responsibilities(model, data) for model in (one, many)))


def test_a_row_scores_the_same_alone(case, data):
    model = case.steps(data)
    together = case.responsibilities(model, data)
    np.testing.assert_allclose(together.sum(axis=1), 1, rtol=1e-12)
    for rows in (slice(0, 1), slice(700, 737)):
        alone = case.responsibilities(model, data.take(rows))
        np.testing.assert_allclose(alone, together[rows], atol=1e-12)
