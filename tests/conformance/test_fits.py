"""Whole fits find the parameters that made the data."""

import numpy as np
import pytest

import fastem
from tests.conformance.cases import WEIGHTS, K
from tests.conformance.checks import assert_recovers


@pytest.mark.filterwarnings("error")
def test_a_default_fit_recovers_the_truth(case):
    data = case.data(30_000)
    model = case.fit(data)
    assert model.converged_
    assert not model.collapsed_.any()
    assert_recovers(case.parameters(model), case.true_parameters, 0.08)


def test_sample_then_recover(case, data):
    model = case.steps(data)
    drawn = case.sample(model, case.data(30_000))
    shares = case.responsibilities(model, drawn).mean(axis=0)
    np.testing.assert_allclose(np.bincount(drawn.labels) / len(drawn.X), shares, atol=0.01)
    assert_recovers(case.parameters(case.fit(drawn)), case.parameters(model), 0.08)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("algorithm", ["em", "online", "hard", "stochastic"])
def test_every_algorithm_comes_close_or_is_refused_by_name(case, algorithm):
    data = case.data(6000)
    if algorithm not in case.make()._ALGORITHMS:
        with pytest.raises(ValueError, match=algorithm):
            case.fit(data, algorithm=algorithm)
        return
    best = case.mean_log_likelihood(case.steps(data, 20), data)
    model = case.fit(data, algorithm=algorithm, max_iter=40)
    assert case.mean_log_likelihood(model, data) > best - 0.03


def test_partial_fit_approaches_the_batch_fit(case):
    data, model = case.data(20_000), case.make()
    best = case.mean_log_likelihood(case.steps(data, 20), data)
    gaps = []
    for rows in np.split(np.arange(20_000), [300, 301, *range(1000, 20_000, 1000)]):
        batch = data.take(rows)
        model.partial_fit(batch.X, **batch.rows)
        gaps.append(best - case.mean_log_likelihood(model, data))
    assert gaps[-1] < min(0.005, gaps[0] / 3)


def test_partial_fit_goes_on_from_edited_attributes(case, data):
    model = case.steps(data)
    before = case.mean_log_likelihood(model, data)
    name = "gate_coef_" if hasattr(model, "gate_coef_") else "weights_"
    setattr(model, name, getattr(model, name).round(2))
    model.partial_fit(data.X, **data.rows)
    assert case.mean_log_likelihood(model, data) == pytest.approx(before, abs=0.01)


def test_fixed_parameters_stay_and_are_not_counted(case, data):
    if case.fixable is None:
        with pytest.raises(ValueError, match="fixed"):
            case.fit(data, fixed=["weights"])
        return
    free, truth = case.steps(data), case.truth[f"{case.fixable}_"]
    held = case.fit(data, fixed=[case.fixable], **{f"{case.fixable}_init": truth})
    np.testing.assert_equal(getattr(held, f"{case.fixable}_"), truth)
    np.testing.assert_allclose(held.weights_, WEIGHTS, atol=0.05)
    assert held.n_parameters_ < free.n_parameters_

    if hasattr(free, "gate_coef_"):  # the weights are then no parameters
        return
    held = case.steps(data, fixed=["weights"], weights_init=WEIGHTS)
    np.testing.assert_array_equal(held.weights_, WEIGHTS)
    assert held.n_parameters_ == free.n_parameters_ - (K - 1)


def test_select_finds_the_number_of_components(case, data):
    counts = [1, 2, 3, 4] if case.criterion == "bic" else [1, 2, 3]
    chosen = fastem.select(
        case.make(), data.X, **data.rows, n_components=counts, criterion=case.criterion
    )
    assert chosen.best_.n_components == K
    assert (np.diff(chosen.table_.log_likelihood) > 0).all()


def test_standard_errors_cover_the_truth_and_shrink_with_more_rows(case, data):
    model = case.steps(data, 30, "accelerated")
    if not hasattr(model, "standard_errors"):
        pytest.skip(f"{case.class_name} has no standard errors")
    errors, quadrupled = (
        case.errors(model, data.with_rows(sample_weight=weight)) for weight in (1, 4)
    )
    np.testing.assert_allclose(quadrupled, errors / 2, rtol=1e-3)
    scores = (case.parameters(model) - case.true_parameters) / errors
    assert 0.5 < np.sqrt(np.mean(scores**2)) < 2


def test_the_expected_log_density_has_the_slope_of_the_likelihood(case, data):
    """Fisher's identity, on which standard errors rest."""
    if not hasattr(case.make(), "standard_errors"):
        pytest.skip(f"{case.class_name} has no standard errors")
    other = case.data(300, seed=1)
    tilt = 1e-5 * np.random.default_rng(0).random(len(other.X))
    here, near = (case.steps(other.with_rows(sample_weight=1 + t), 1) for t in (0 * tilt, tilt))
    model, _, source = here._scorer(data.X, **data.rows)
    model, params = model.on_checked(source.whole()), here._import(whole=True)[1]
    moved = params._replace(components=near._import(whole=True)[1].components)
    statistics, _ = model.e_step(params, source)
    q = [model.family.expected_log_density(p.components, *statistics) for p in (params, moved)]
    totals = [model.log_likelihood(p, source)[0] for p in (params, moved)]
    np.testing.assert_allclose(np.diff(q), np.diff(totals), rtol=1e-3)
