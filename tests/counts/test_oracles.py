"""Answers that flexmix, mixtools and the textbooks reached."""

import numpy as np
import pytest

import fastem
from tests import oracles

KINDS = ("poisson", "binomial", "bernoulli", "categorical")

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def prepare(case, started=True, **options):
    """The estimator, X and the other arguments of its methods."""
    X, counts = oracles.load(case)
    rows = {"sample_weight": counts}
    if case["kind"] == "binomial":
        X, rows["trials"] = X[:, :1], X[:, 1]
    if started:
        options |= {f"{name}_init": value for name, value in case["start"]["params"].items()}
    if case["model"].get("fixed_weights"):
        options |= {"fixed": ["weights"], "weights_init": case["start"]["params"]["weights"]}
    estimator_class = getattr(fastem, f"{case['kind'].title()}Mixture")
    return estimator_class(case["model"]["n_components"], **options), X, rows


def log_likelihood(case, model, X, rows):
    return model.score(X, **rows) * case["n_obs"]


def find(name):
    return next(case for case in oracles.cases(*KINDS) if case["id"] == name)


@oracles.parametrize(*KINDS)
@pytest.mark.parametrize("algorithm", ["em", "accelerated"])
def test_reaches_the_answer_from_its_start(case, algorithm):
    plain = algorithm == "em"
    model, X, rows = prepare(
        case, algorithm=algorithm, tol=1e-15 if plain else 0, max_iter=20_000 if plain else 300
    )
    model.fit(X, **rows)
    expected = case["expected"]
    assert log_likelihood(case, model, X, rows) == pytest.approx(expected["loglik"], abs=1e-6)
    assert model.lower_bound_ * case["n_obs"] == pytest.approx(expected["loglik"], abs=1e-6)
    assert model.n_parameters_ == expected["n_params"]
    assert model.bic(X, **rows) == pytest.approx(expected["bic"], abs=1e-5)
    for name, wanted in expected["params"].items():
        found = getattr(model, f"{name}_")
        if isinstance(found, list):
            found, wanted = np.hstack(found), np.hstack(wanted)
        oracles.assert_parameters_close(found, np.reshape(wanted, found.shape))


@oracles.parametrize(*KINDS)
def test_a_default_fit_is_as_good(case):
    model, X, rows = prepare(case, started=False, random_state=0)
    assert model.fit(X, **rows).converged_
    assert model.score(X, **rows) > case["expected"]["loglik"] / case["n_obs"] - 2e-5


def test_death_notices_take_under_150_accelerated_passes():
    case = find("poisson_death_notices_k2")
    model, X, rows = prepare(case, algorithm="accelerated", tol=1e-13, max_iter=149)
    plain, *_ = prepare(case, algorithm="em", tol=0, max_iter=500)
    wanted = case["expected"]["loglik"]
    assert log_likelihood(case, model.fit(X, **rows), X, rows) == pytest.approx(wanted, abs=1e-6)
    assert log_likelihood(case, plain.fit(X, **rows), X, rows) < wanted - 1e-4


@pytest.mark.parametrize(("max_iter", "wanted"), [(1, [0.713, 0.581]), (1000, [0.797, 0.520])])
def test_two_coins(max_iter, wanted):
    coins = fastem.BinomialMixture(
        2, n_trials=10, probs_init=[0.6, 0.5], fixed=["weights"], max_iter=max_iter
    )
    coins.fit([[5], [9], [8], [4], [7]])
    np.testing.assert_allclose(coins.probs_[:, 0], wanted, atol=5e-4)
    np.testing.assert_array_equal(coins.weights_, 0.5)
