import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastem
from fastem import CollapseWarning, MixtureOfExperts
from fastem.reference import experts as reference
from tests import oracles

pytestmark = pytest.mark.filterwarnings("ignore:Best performing initialization")
each_gate = pytest.mark.parametrize("gate", ["constant", "softmax"])


def lines(n=500, p=2, k=3, sharpness=1.0, noise=0.3, seed=0):
    """X, y, the labels, and the true experts as starting values."""
    rng = np.random.default_rng(seed)
    X, coef, intercept = rng.normal(size=(n, p)), rng.normal(size=(k, p)), rng.normal(size=k)
    labels = (sharpness * X @ rng.normal(size=(p, k)) + rng.gumbel(size=(n, k))).argmax(axis=1)
    y = intercept[labels] + (X * coef[labels]).sum(axis=1) + noise * rng.normal(size=n)
    start = {"coef_init": coef, "intercept_init": intercept, "sigmas_init": np.full(k, noise)}
    return X, y, labels, start | {"n_components": k, "weights_init": np.full(k, 1 / k)}


def parameters(model):
    names = ("coef_", "intercept_", "sigmas_", "weights_", "gate_coef_")
    return np.concatenate([getattr(model, name, []) for name in names], axis=None)


def joint_scores(X, y, coef, intercept, sigmas, gate):
    log_gate = special.log_softmax(gate[:, 0] + X @ gate[:, 1:].T, axis=1)
    return log_gate + stats.norm.logpdf(y[:, None], intercept + X @ coef.T, sigmas)


@oracles.parametrize("regression", "regression_gated")
def test_oracles(case):
    data, _ = oracles.load(case)
    X, y, expected = data[:, 1:], data[:, 0], case["expected"]
    start = oracles.arrays(case["start"]["params"])
    model = MixtureOfExperts(
        2,
        gate="softmax" if "gate_coef" in start else "constant",
        tied_variance=case["model"].get("shared_sigma", False),
        random_state=0,
    )
    assert model.fit(X, y).log_likelihood(X, y) > expected["loglik"] - 2e-3
    model.set_params(coef_init=start["coef"][:, 1:], intercept_init=start["coef"][:, 0])
    model.set_params(sigmas_init=start["sigmas"], weights_init=[0.5, 0.5], tol=1e-14).fit(X, y)
    assert model.log_likelihood(X, y) == pytest.approx(expected["loglik"], abs=1e-6)
    assert model.bic(X, y) == pytest.approx(expected["bic"], abs=2e-6)
    found = vars(model) | {"coef_": np.column_stack([model.intercept_, model.coef_])}
    for name, values in oracles.arrays(expected["params"]).items():
        oracles.assert_parameters_close(found[f"{name}_"], values)


@each_gate
@pytest.mark.parametrize(("p", "k"), [(1, 2), (3, 3), (4, 5), (9, 2)])
def test_a_step_matches_the_reference(gate, p, k):
    X, y, _, start = lines(p=p, k=k, sharpness=3)
    model = MixtureOfExperts(**start, gate=gate, tol=0, max_iter=3).fit(X, y)
    experts = reference.Experts(*list(start.values())[:3])
    mixing = start["weights_init"] if gate == "constant" else np.zeros((k, p + 1))
    for bound in model.lower_bounds_:
        score, experts, mixing = reference.em_step(X, y, experts, mixing)
        assert bound == pytest.approx(score, abs=1e-10)
    assert_allclose(getattr(model, "gate_coef_", model.weights_), mixing, atol=1e-9)
    for name, values in experts._asdict().items():
        assert_allclose(getattr(model, f"{name}_"), values, atol=1e-10)
    weights = np.random.default_rng(0).random(len(X))
    model.fit(X, y, weights)
    assert max(fastem.validate(model, X, y, weights).values()) < 1e-9


def test_methods_follow_their_formulas():
    X, y, _, start = lines()
    model = MixtureOfExperts(**start).fit(X, y)
    for name in ("coef_", "intercept_", "sigmas_", "gate_coef_"):  # attributes may be edited
        getattr(model, name)[:] = 1.1 * getattr(model, name)[::-1]
    scores = joint_scores(X, y, model.coef_, model.intercept_, model.sigmas_, model.gate_coef_)
    gate = special.softmax(reference.with_ones(X) @ model.gate_coef_.T, axis=1)
    mean, rows = (
        (gate * (model.intercept_ + X @ model.coef_.T)).sum(1),
        special.logsumexp(scores, 1),
    )
    assert_allclose(model.gate_probabilities(X), gate, atol=1e-13)
    assert_allclose(model.predict(X), mean, atol=1e-13)
    assert_allclose(model.responsibilities(X, y), special.softmax(scores, axis=1), atol=1e-13)
    assert_allclose(model.log_densities(X, y), rows, atol=1e-12)
    assert model.score(X, y) == pytest.approx(1 - np.mean((y - mean) ** 2) / y.var())
    assert model.aic(X, y) == pytest.approx(2 * 18 - 2 * rows.sum())
    assert model.icl(X, y) == pytest.approx(18 * np.log(len(y)) - 2 * scores.max(axis=1).sum())
    assert not hasattr(model, "predict_proba")


@pytest.mark.parametrize(
    "fixed", [(), ("coef",), ("intercept",), ("sigmas",), ("gate_coef",), ("coef", "intercept")]
)
def test_fits_match_a_direct_maximisation(fixed):
    X, y, _, start = lines(n=200, p=1, k=2)
    X += 0.2
    model = MixtureOfExperts(**start, fixed=fixed).fit(X, y)
    given = dict(zip(("coef", "intercept", "sigmas"), start.values(), strict=False))
    given["gate_coef"] = np.zeros((2, 2))
    free = [name for name in given if name not in fixed]

    def loss(vector):
        parts = np.split(vector, np.cumsum([given[name].size for name in free]))
        trial = given | {n: v.reshape(given[n].shape) for n, v in zip(free, parts, strict=False)}
        trial["sigmas"] = np.abs(trial["sigmas"])
        return -special.logsumexp(joint_scores(X, y, *trial.values()), axis=1).mean()

    best = optimize.minimize(loss, np.concatenate([given[name] for name in free], axis=None))
    assert model.log_likelihood(X, y) / len(y) == pytest.approx(-best.fun, abs=1e-5)
    assert model.n_parameters_ == 2 * len(free)
    for name in fixed:
        assert_array_equal(getattr(model, f"{name}_"), given[name])


@pytest.mark.filterwarnings("ignore::fastem.CollapseWarning")
@given(st.integers(0, 10**6), st.sampled_from([0, 3, 100]), st.booleans(), st.booleans())
def test_plain_steps_never_fall(seed, sharpness, heavy_tails, tied):
    X, y, *_ = lines(n=200, sharpness=sharpness, seed=seed)
    model = MixtureOfExperts(3, tied_variance=tied, tol=0, max_iter=30, n_init=1, random_state=0)
    with np.errstate(all="raise", under="ignore"):
        model.fit(np.exp(2 * X) if heavy_tails else X, y)
    assert np.diff(model.lower_bounds_).min() > -1e-9


def test_q_is_right_to_second_order():
    X, y, _, start = lines()
    model = MixtureOfExperts(**start, tol=0, max_iter=2).fit(X, y)
    scorer, params, source = model._scorer(X, y)
    statistics, r = scorer.e_step(params, source)[0], model.responsibilities(X, y)
    rng, here = np.random.default_rng(0), params.components
    moved = {
        n: getattr(here, n) + 0.1 * rng.random(getattr(here, n).shape) for n in here._fields[:3]
    }
    there = here._replace(**moved, gate=here.gate + 1e-3 * rng.normal(size=here.gate.shape))
    found = [scorer.family.expected_log_density(c, *statistics) for c in (here, there)]
    exact = [(r * joint_scores(X, y, *c[:4])).sum() for c in (here, there)]
    assert_allclose(np.diff(found), np.diff(exact), rtol=0, atol=1e-6)


@each_gate
@pytest.mark.parametrize(("n", "p", "k"), [(150, 2, 3), (1000, 1, 3), (30_000, 5, 3)])
def test_default_fits_are_as_good_as_from_the_truth(gate, n, p, k):
    X, y, _, start = lines(n, p, k, sharpness=gate == "softmax")
    best = MixtureOfExperts(**start, gate=gate).fit(X, y).lower_bound_
    assert MixtureOfExperts(k, gate=gate, random_state=0).fit(X, y).lower_bound_ > best - 1e-4


@pytest.mark.filterwarnings("error")
def test_a_gate_that_separates_converges():
    X, y, labels, _ = lines(n=1000, p=5, k=4, sharpness=1e6)
    model = MixtureOfExperts(4).fit(X, y, init_labels=labels)
    assert model.converged_
    assert np.mean(model.gate_probabilities(X).argmax(axis=1) == labels) > 0.99


@each_gate
@given(st.lists(st.integers(-60, 60), min_size=3, max_size=3), st.integers(0, 8))
def test_units_and_origin_do_not_matter(gate, powers, shift):
    X, y, *_ = lines(n=200, k=2)
    scales, model = 10.0 ** np.array(powers), MixtureOfExperts(2, gate=gate, random_state=0)
    score, mean = model.fit(X, y).lower_bound_, model.predict(X)
    X, y = (X + 10.0**shift) * scales[:2], (y - 10.0**shift) * scales[2]
    assert model.fit(X, y).lower_bound_ + np.log(scales[2]) == pytest.approx(score, abs=2e-5)
    assert_allclose(model.predict(X) / scales[2] + 10.0**shift, mean, atol=1e-2)


@each_gate
def test_constant_and_repeated_columns_do_no_harm(gate):
    X, y, labels, _ = lines()
    wide = np.column_stack([X, np.full(len(X), 0.1), 3 * X[:, 0] - X[:, 1], X[:, 0]])
    narrow, wide = (MixtureOfExperts(3, gate=gate).fit(x, y, init_labels=labels) for x in (X, wide))
    assert wide.lower_bound_ == pytest.approx(narrow.lower_bound_, abs=1e-5)
    assert np.abs(parameters(wide)).max() < 10


@each_gate
@pytest.mark.filterwarnings("error")
def test_a_small_residual_is_resolved(gate):
    X, y, labels, _ = lines(noise=1e-5, k=2)
    model = MixtureOfExperts(2, gate=gate, random_state=0).fit(X, y)
    exact = reference.least_squares(X, y, np.eye(2)[labels]).sigmas
    assert_allclose(np.sort(model.sigmas_), np.sort(exact), rtol=1e-3)


@each_gate
def test_an_exact_line_is_floored_and_reported(gate):
    X, y, labels, start = lines(k=2)
    y[labels == 0] = X[labels == 0] @ start["coef_init"][0] + 5
    with pytest.warns(CollapseWarning):
        model = MixtureOfExperts(2, gate=gate).fit(X, y, init_labels=labels)
    assert model.collapsed_.tolist() == [True, False]
    assert 0 < model.sigmas_[0] < 1e-4


@each_gate
def test_weights_threads_sources_and_types_agree(gate):
    X, y, _, start = lines(n=20_000, sharpness=4)
    X, counts = X.astype(np.float32).astype(float), np.arange(len(X)) % 3

    def fit(X, y=y, counts=counts, **options):
        model = MixtureOfExperts(**start, gate=gate, tol=0, max_iter=3, **options)
        return parameters(model.fit(X, y, counts))

    expected = fit(X, n_jobs=1)
    for same in (X, pd.DataFrame(X), X.astype(np.float32)):
        assert_array_equal(fit(same, n_jobs=2), expected)
    assert_allclose(fit(X.repeat(counts, axis=0), y.repeat(counts), None), expected, rtol=1e-8)
    assert_allclose(fit(zarr.array(X), zarr.array(y)), expected, rtol=1e-8)
    assert_allclose(fit(X[::-1], y[::-1], counts[::-1]), expected, rtol=1e-8)
    assert_allclose(fit(da.from_array(X, chunks=7000), da.from_array(y)), expected, rtol=1e-8)


@each_gate
@pytest.mark.parametrize("algorithm", ["hard", "stochastic", "online"])
def test_other_algorithms_come_close(gate, algorithm):
    X, y, _, start = lines(n=5000)
    model = MixtureOfExperts(**start, gate=gate, random_state=0)
    best = model.fit(X, y).log_likelihood(X, y)
    gap = (best - model.set_params(algorithm=algorithm).fit(X, y).log_likelihood(X, y)) / len(y)
    assert -1e-4 < gap < (0.05 if algorithm == "hard" else 2e-3)


@each_gate
def test_partial_fit_and_pickling(gate):
    X, y, _, start = lines(n=10_000)
    model = MixtureOfExperts(**start, gate=gate)
    edges = [200, *range(201, 230), *range(500, len(X), 500)]
    for i, rows in enumerate(np.split(np.arange(len(X)), edges)):
        model = pickle.loads(pickle.dumps(model.partial_fit(X[rows], y[rows])))
        if i == 35:
            model.intercept_ += 1e-3
    best = MixtureOfExperts(**start, gate=gate).fit(X, y).lower_bound_
    assert model.log_likelihood(X, y) / len(y) > best - 6e-3


@pytest.mark.filterwarnings("ignore::fastem.StreamWarning")
@pytest.mark.parametrize(("seed", "outlying"), [(0, 50), (1, 50), (2, 1000), (4, 10)])
def test_a_stream_outlives_a_batch_of_outlying_inputs(seed, outlying):
    X, y, _, start = lines(seed=seed)
    model = MixtureOfExperts(**start).fit(X, y)
    before = model.gate_probabilities(X).argmax(axis=1)
    for scale in (outlying, *[1] * 10):
        assert np.abs(model.partial_fit(scale * X, scale * y).gate_coef_).max() < 30
        assert np.mean(model.gate_probabilities(X).argmax(axis=1) == before) > 0.96


def test_one_far_input_does_not_freeze_a_streamed_gate():
    rng = np.random.default_rng(0)
    x = rng.normal(size=15_000)
    x[700] = 1e5
    y = np.where(rng.random(len(x)) < special.expit(3 * x), 3 + 2 * x, -x) + rng.normal(size=len(x))
    model = MixtureOfExperts(2, coef_init=[[-1], [2]], intercept_init=[0, 3], sigmas_init=[1, 1])
    for rows in np.split(np.arange(len(x)), 30):
        model.partial_fit(x[rows, None], y[rows])
    assert model.gate_coef_[1, 1] == pytest.approx(3, abs=0.4)


@each_gate
@pytest.mark.filterwarnings("ignore::fastem.CollapseWarning")
def test_no_step_loses_as_an_expert_collapses(gate):
    X, y = np.random.default_rng(0).normal(size=(2, 300))
    X[:2], y[:2] = [-1, 1], [400, 0]
    start = {"coef_init": [[0], [-200]], "intercept_init": [0, 200], "sigmas_init": [1, 1e-5]}
    model = MixtureOfExperts(2, **start, weights_init=[0.99, 0.01], gate=gate, tol=0, max_iter=20)
    assert model.fit(X[:, None], y).collapsed_[1]
    assert np.diff(model.lower_bounds_).min() > -1e-9


def test_a_fixed_gate_takes_no_newton_step(monkeypatch):
    X, y, _, start = lines()
    model = MixtureOfExperts(**start, fixed=["gate_coef"])
    with monkeypatch.context() as patch:
        patch.delattr("fastem.families.experts.gate.factorise")
        model.fit(X, y).partial_fit(X, y)
        assert max(fastem.validate(model, X, y).values()) < 1e-9
    assert not model.gate_coef_.any()
    held = model.log_likelihood(X, y)
    assert model.set_params(fixed=()).partial_fit(X, y).log_likelihood(X, y) > held


@each_gate
def test_sample_then_recover(gate):
    X, y, _, start = lines(n=20_000)
    model = MixtureOfExperts(**start, gate=gate, random_state=0).fit(X, y)
    drawn, labels = model.sample(X)
    again = MixtureOfExperts(3, gate=gate).fit(X, drawn, init_labels=labels)
    assert_allclose(parameters(again), parameters(model), atol=0.12)


@each_gate
@pytest.mark.parametrize("names", [["coef"], ["coef", "intercept"], ["coef", "sigmas", "weights"]])
def test_a_partial_start_keeps_its_order(gate, names):
    X, y, _, start = lines(k=2)
    given = {f"{name}_init": start[f"{name}_init"] for name in names}
    assert_allclose(
        MixtureOfExperts(2, gate=gate, **given).fit(X, y).coef_, start["coef_init"], atol=0.15
    )


def test_select_finds_the_experts():
    X, y, *_ = lines(k=2)
    found = fastem.select(MixtureOfExperts(random_state=0), X, y=y, n_components=[1, 2, 3])
    assert found.best_.n_components == 2


@each_gate
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_bad_cells_are_named_and_change_nothing(gate, bad):
    X, y, _, start = lines()
    model = MixtureOfExperts(**start, gate=gate).fit(X, y)
    before, bad_X, bad_y = parameters(model), X.copy(), y.copy()
    bad_X[7, 1] = bad_y[9] = bad
    for method in (model.fit, model.partial_fit, model.log_likelihood, model.responsibilities):
        with pytest.raises(ValueError, match=r"Input X .* row 7, column 1"):
            method(bad_X, y)
        with pytest.raises(ValueError, match=r"Input y .* row 9"):
            method(X, bad_y)
        with pytest.raises(ValueError, match="y has shape"):
            method(X, y[1:])
    with pytest.raises(ValueError, match="row 7, column 1"):
        model.predict(bad_X)
    assert_array_equal(parameters(model), before)
    model.coef_ = model.coef_[1:]
    with pytest.raises(ValueError, match="coef_"):
        model.predict(X)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gate": "tree"}, "'gate'"),
        ({"tied_variance": "yes"}, "'tied_variance'"),
        ({"fixed": ["weights"]}, "can name 'gate_coef'"),
        ({"fixed": ["gate_coef"], "gate": "constant"}, "can name 'weights'"),
        ({"coef_init": np.zeros((2, 3))}, "coef_init"),
        ({"sigmas_init": [1, -1]}, "'sigmas_init'"),
        ({"sigmas_init": [1, 2], "tied_variance": True}, "all equal"),
        ({"weights_init": [1, 0]}, "'weights_init'"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        MixtureOfExperts(2, **options).fit(*lines()[:2])


@pytest.mark.filterwarnings("ignore::fastem.CollapseWarning")
@parametrize_with_checks([MixtureOfExperts()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)
