"""The hidden Markov estimators, as users meet them."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hmmlearn import hmm as hmmlearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import fastem
from fastem import CategoricalHMM, GaussianHMM, PoissonHMM
from tests import oracles

pytestmark = pytest.mark.filterwarnings("error", "ignore:Best performing initialization")

START = np.array([0.5, 0.3, 0.2])
TRANSITIONS = np.array([[0.9, 0.07, 0.03], [0.05, 0.85, 0.1], [0.1, 0.1, 0.8]])
FORWARD_ONLY = np.array([[0.9, 0.1, 0], [0, 0.9, 0.1], [0, 0, 1]])
EMISSIONS = {
    GaussianHMM: {
        "means_": np.array([[0.0, 0, 0], [2, 1, 0], [0, 3, 1]]),
        "covariances_": np.array([np.eye(3), 0.5 * np.eye(3) + 0.3, 2 * np.eye(3)]),
    },
    PoissonHMM: {"rates_": np.array([[0.5, 3], [4, 3], [8, 9]])},
    CategoricalHMM: {
        "probs_": [np.array([[0.7, 0.1, 0.1, 0.1], [0.1, 0.7, 0.1, 0.1], [0.05, 0.05, 0.4, 0.5]])],
        "categories_": [np.arange(4)],
    },
}
each_class = pytest.mark.parametrize("kind", EMISSIONS)


def truth(kind, **changes):
    model = kind(3)
    vars(model).update({"startprob_": START, "transmat_": TRANSITIONS} | EMISSIONS[kind] | changes)
    return model


def draw(model, lengths):
    rng = np.random.default_rng(0)
    return np.concatenate([model.sample(length, rng)[0] for length in lengths])


def oracle_model(case, **options):
    start, spec = oracles.arrays(case["start"]["params"]), case["model"]
    options |= {"startprob_init": start["initial"], "transmat_init": start["transitions"]}
    if spec["emission"] == "poisson":
        return PoissonHMM(spec["n_states"], rates_init=start["rates"], **options)
    if spec["emission"] == "categorical":
        return CategoricalHMM(spec["n_states"], probs_init=[start["probs"]], **options)
    precisions = np.linalg.inv(start["covariances"])
    return GaussianHMM(
        spec["n_states"],
        covariance_type=spec["covariance"],
        means_init=start["means"],
        precisions_init=precisions if spec["covariance"] == "full" else precisions[:, 0],
        **options,
    )


@oracles.parametrize("hmm")
def test_oracles(case):
    X, lengths, expected = oracles.load(case)[0], case["model"].get("lengths"), case["expected"]
    model = oracle_model(case, tol=1e-14, max_iter=5000).fit(X, lengths)
    path = expected["loglik_path"]
    assert_allclose(np.array(model.lower_bounds_[: len(path)]) * len(X), path, rtol=0, atol=1e-6)
    assert model.score(X, lengths) == pytest.approx(expected["loglik"], abs=1e-6)
    assert model.bic(X, lengths) == pytest.approx(expected["bic"], abs=1e-5)
    assert model.n_parameters_ == expected["n_params"]
    for name, value in oracles.arrays(expected["params"]).items():
        name = {"initial": "startprob", "transitions": "transmat"}.get(name, name)
        oracles.assert_parameters_close(np.reshape(getattr(model, f"{name}_"), value.shape), value)
    log_probability, states = model.decode(X, lengths)
    assert log_probability == pytest.approx(expected["viterbi_logprob"], abs=1e-3)
    assert_array_equal(states, expected["viterbi_path"])


@oracles.parametrize("hmm")
def test_acceleration_and_the_default_search_reach_the_oracles(case):
    X, lengths = oracles.load(case)[0], case["model"].get("lengths")
    given = oracle_model(case)
    for model in (given, type(given)(given.n_components, random_state=0)):
        assert model.fit(X, lengths).score(X, lengths) > case["expected"]["loglik"] - 0.02


@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag", "spherical"])
def test_iterates_are_hmmlearns(covariance_type):
    lengths = [150, 1, 90, 2]
    X = draw(truth(GaussianHMM), lengths)
    ones = {"full": [np.eye(3)] * 3, "tied": np.eye(3), "diag": np.ones((3, 3))}
    unit = np.array(ones.get(covariance_type, np.ones(3)))
    start = {"startprob_init": START, "transmat_init": TRANSITIONS, "precisions_init": unit}
    ours = GaussianHMM(3, covariance_type=covariance_type, tol=0, max_iter=5, **start)
    ours.set_params(means_init=X[[0, 100, 200]]).fit(X, lengths)
    theirs = hmmlearn.GaussianHMM(3, covariance_type, covars_prior=0, n_iter=5, init_params="")
    theirs.startprob_, theirs.transmat_ = START, TRANSITIONS
    theirs.means_, theirs.covars_ = X[[0, 100, 200]], unit
    theirs.fit(X, lengths)
    assert_allclose(np.array(ours.lower_bounds_) * len(X), theirs.monitor_.history, rtol=1e-10)
    assert_allclose(ours.transmat_, theirs.transmat_, atol=1e-9)
    assert_allclose(ours.predict_proba(X, lengths), theirs.predict_proba(X, lengths), atol=1e-9)
    for method in ("score", "aic", "bic", "predict"):
        assert_allclose(*(getattr(m, method)(X, lengths) for m in (ours, theirs)), rtol=1e-10)
    assert_array_equal(*(m.decode(X, lengths, algorithm="map")[1] for m in (ours, theirs)))
    assert_allclose(*(m.get_stationary_distribution() for m in (ours, theirs)), rtol=1e-8)


@each_class
@pytest.mark.parametrize("lengths", [[3000], [40] * 60, [60_000]], ids=["one", "many", "sampled"])
def test_a_default_fit_beats_the_truth_and_never_falls(kind, lengths):
    X = draw(truth(kind), lengths)
    model = kind(3, random_state=0).fit(X, lengths)
    assert model.converged_
    assert model.score(X, lengths) > truth(kind).score(X, lengths)
    assert np.diff(model.lower_bounds_).min() >= 0
    stays = np.sort(model.transmat_.diagonal())
    from_truth = truth(kind).set_params(warm_start=True).fit(X, lengths)
    assert_allclose(stays, np.sort(from_truth.transmat_.diagonal()), atol=0.005)
    if len(X) > 50_000:
        assert_allclose(stays, [0.8, 0.85, 0.9], atol=0.015)


def test_states_that_differ_only_in_spread_are_found():
    calm_and_wild = {"means_": np.zeros((3, 1)), "covariances_": np.c_[[1.0, 9, 100]][:, None]}
    true = truth(GaussianHMM, **calm_and_wild)
    X = draw(true, [4000])
    assert GaussianHMM(3, random_state=0).fit(X).score(X) > true.score(X)


def test_a_brief_state_in_a_long_sequence_is_found():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200_000, 1)) + 4 * (np.arange(200_000) // 50 % 2)[:, None]
    X[123_450:123_500] = rng.normal(20, 1, size=(50, 1))
    assert GaussianHMM(3, random_state=0).fit(X).means_.max() == pytest.approx(20, abs=0.5)


@each_class
def test_plain_baum_welch_never_falls_on_several_sequences(kind):
    lengths = [1, 30, 2, 1, 200, 7, 1]
    X = draw(truth(kind), lengths)
    model = kind(3, tol=0, max_iter=60, n_init=1, random_state=0).fit(X, lengths)
    assert np.diff(model.lower_bounds_).min() > -1e-12


@each_class
def test_sequences_of_one_step_are_a_mixture(kind):
    X, lengths = draw(truth(kind), [300]), np.ones(300, int)
    model = kind(3, random_state=0, transmat_init=TRANSITIONS).fit(X, lengths)
    assert_array_equal(model.transmat_, TRANSITIONS)
    mixture = model._emissions()
    mixture.weights_ = model.startprob_
    assert model.score(X, lengths) == pytest.approx(300 * mixture.score(X), rel=1e-12)


@pytest.mark.parametrize("algorithm", ["em", "accelerated"])
def test_a_state_without_observations_keeps_its_parameters(algorithm):
    X = draw(truth(GaussianHMM), [300])
    means = [[0, 0, 0], [1, 1, 1], [1e4, 1e4, 1e4]]
    model = GaussianHMM(3, transmat_init=TRANSITIONS, algorithm=algorithm, means_init=means)
    with pytest.warns(fastem.CollapseWarning, match=r"\[2\] are empty"):
        model.set_params(precisions_init=[np.eye(3)] * 3).fit(X)
    assert_array_equal(model.means_[2], means[2])
    assert_allclose(model.transmat_[2], TRANSITIONS[2])
    assert_allclose(model.transmat_.sum(axis=1), 1)
    assert np.isfinite(model.score(X))


def test_a_state_that_is_seen_only_at_the_last_step_keeps_its_row():
    X = np.r_[np.random.default_rng(0).poisson(3, 50), 5000][:, None]
    model = PoissonHMM(2, random_state=0).fit(X)
    assert_allclose(model.transmat_.sum(axis=1), 1)
    assert model.rates_.max() == pytest.approx(5000)


@each_class
@pytest.mark.parametrize("algorithm", ["em", "accelerated"])
def test_fixed_parameters_do_not_move(kind, algorithm):
    X, true = draw(truth(kind), [200, 200]), truth(kind)
    emission = next(iter(EMISSIONS[kind]))[:-1]
    names = ["startprob", "transmat", emission]
    start = {f"{name}_init": getattr(true, f"{name}_") for name in names}
    for held in names:
        model = kind(3, fixed=held, algorithm=algorithm, max_iter=8, **start).fit(X, [200, 200])
        for name in names:
            same = np.array_equal(getattr(model, f"{name}_"), start[f"{name}_init"])
            assert same == (name == held)


@each_class
@pytest.mark.parametrize("algorithm", ["em", "accelerated"])
def test_a_left_to_right_model_keeps_its_zeros_and_finds_its_order(kind, algorithm):
    true, lengths = truth(kind, startprob_=np.eye(3)[0], transmat_=FORWARD_ONLY), [40] * 30
    X, chain = draw(true, lengths), {"startprob_init": [1, 0, 0], "transmat_init": FORWARD_ONLY}
    model = kind(3, algorithm=algorithm, random_state=0, **chain).fit(X, lengths)
    assert_array_equal(model.transmat_ == 0, FORWARD_ONLY == 0)
    assert_array_equal(model.startprob_, [1, 0, 0])
    assert model.score(X, lengths) > true.score(X, lengths)
    assert model.n_parameters_ == kind(3, max_iter=0).fit(X).n_parameters_ - 6


@each_class
def test_missing_observations(kind):
    lengths = [100, 3, 200]
    X = draw(truth(kind), lengths).astype(float)
    X[np.random.default_rng(1).random(X.shape) < 0.2] = X[100:110] = np.nan
    model = kind(3, random_state=0).fit(X, lengths)
    assert model.score(X, lengths) > truth(kind).score(X, lengths)
    assert max(fastem.validate(model, X, lengths=lengths).values()) < 1e-9
    # A sequence with nothing observed tells nothing.
    assert_allclose(model.predict_proba(X, lengths)[101], model.startprob_ @ model.transmat_)
    assert model.bic(X, lengths) == pytest.approx(model.bic(np.r_[X[:100], X[103:]], [100, 200]))


@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag", "spherical"])
@pytest.mark.parametrize("missing", [False, True])
def test_validate(covariance_type, missing):
    X = draw(truth(GaussianHMM), [300])
    X[:: 7 if missing else 1000, 1] = np.nan if missing else 0
    model = GaussianHMM(3, covariance_type=covariance_type, max_iter=2, n_init=1, random_state=0)
    gaps = fastem.validate(model, X)
    assert {"transmat", "viterbi", "covariances"} < set(gaps)
    assert max(gaps.values()) < 1e-9


def test_a_start_far_from_the_data_loses_no_precision():
    X = np.random.default_rng(0).normal(1e8, 1, size=(200, 1))
    model = GaussianHMM(1, means_init=[[0]], precisions_init=[[[1]]], tol=0, max_iter=1).fit(X)
    assert model.covariances_.item() == pytest.approx(X.var(), rel=1e-7)


def test_a_collapsed_state_rests_on_the_floor_and_is_reported():
    X = np.random.default_rng(0).normal(size=(300, 1))
    X[100:150] = 10
    with pytest.warns(fastem.CollapseWarning):
        model = GaussianHMM(2, means_init=[[0], [10]]).fit(X)
    assert_array_equal(model.collapsed_, [False, True])
    assert np.isfinite(model.score(X))


@each_class
def test_warm_starts_continue_and_callbacks_stop(kind):
    X, seen = draw(truth(kind), [300]), []
    options = {"tol": 0, "n_init": 1, "random_state": 0}
    whole = kind(3, max_iter=6, **options).fit(X)
    halves = kind(3, max_iter=3, warm_start=True, **options).fit(X).fit(X)
    assert_allclose(halves.transmat_, whole.transmat_, rtol=1e-9)
    stopped = kind(3, **options).fit(X, callback=lambda m: seen.append(m.score(X)) or len(seen) > 5)
    assert_array_equal(stopped.transmat_, whole.transmat_)
    assert_allclose(np.array(seen[:5]) / 300, whole.lower_bounds_[1:], rtol=1e-12)
    with pytest.raises(ValueError, match="n_components"):
        halves.set_params(n_components=2).fit(X)


def test_plain_em_searches_without_acceleration(monkeypatch):
    monkeypatch.delattr("fastem.engine.acceleration.Secants")
    assert GaussianHMM(3, algorithm="em", random_state=0).fit(draw(truth(GaussianHMM), [300]))


def test_an_interrupted_fit_changes_nothing():
    def interrupt(_):
        raise KeyboardInterrupt

    X = draw(truth(CategoricalHMM), [100])
    model = CategoricalHMM(2, random_state=0).fit(X)
    before = pickle.dumps(model)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X + 1, callback=interrupt)
    assert pickle.dumps(model) == before


def test_restarts_keep_the_best_and_labels_start_a_fit():
    X, states = truth(PoissonHMM).sample(400, 0)
    bounds = [PoissonHMM(4, n_init=n, random_state=0).fit(X).lower_bound_ for n in (1, 2, 6)]
    assert bounds == sorted(bounds)
    assert (PoissonHMM(3).fit(X, init_labels=states).predict(X) == states).mean() > 0.9


@each_class
def test_select_finds_the_number_of_states(kind):
    lengths = [500] * 4
    X = draw(truth(kind), lengths)
    found = fastem.select(kind(random_state=0), X, n_components=[2, 3, 4], lengths=lengths)
    assert found.best_.n_components == 3
    assert found.table_.log_likelihood[1] == pytest.approx(found.best_.score(X, lengths))


def test_any_container_gives_the_same_fit(tmp_path):
    zarr = pytest.importorskip("zarr")
    X = draw(truth(PoissonHMM), [200])
    stored = zarr.create_array(tmp_path / "X", data=X, chunks=(64, 2))
    expected = PoissonHMM(3, random_state=0).fit(X, [150, 50])
    for other in (X.tolist(), np.asfortranarray(X, "f4"), X.astype(">i2"), pd.DataFrame(X), stored):
        model = PoissonHMM(3, random_state=0).fit(other, pd.Series([150.0, 50]))
        assert_array_equal(model.transmat_, expected.transmat_)
        assert_array_equal(model.predict(other), expected.predict(X))


def test_symbols_may_be_text():
    codes = draw(truth(CategoricalHMM), [500])
    frame = pd.DataFrame({"base": np.array(list("ACGT"))[codes[:, 0]]})
    model = CategoricalHMM(3, random_state=0).fit(frame)
    assert model.score(frame) == CategoricalHMM(3, random_state=0).fit(codes).score(codes)
    assert set(model.sample(200)[0].ravel()) == set("ACGT")
    assert not hasattr(model.fit(codes), "feature_names_in_")


@each_class
def test_pickles_and_clones(kind):
    X = draw(truth(kind), [200])
    model = kind(2, random_state=0).fit(X)
    data = pickle.dumps(model)
    assert b"fastem." not in data
    assert pickle.loads(data).score(X) == model.score(X) == clone(model).fit(X).score(X)


def test_samples_follow_the_chain():
    true = truth(PoissonHMM)
    X, states = true.sample(100_000, random_state=0, currstate=2)
    counts = np.bincount(3 * states[:-1] + states[1:]).reshape(3, 3)
    assert states[0] == 2
    assert_allclose(counts / counts.sum(axis=1, keepdims=True), TRANSITIONS, atol=0.01)
    assert_allclose(counts.sum(axis=1) / 1e5, true.get_stationary_distribution(), atol=0.02)
    assert_allclose(X[states == 1].mean(axis=0), true.rates_[1], atol=0.05)


@pytest.mark.parametrize(
    ("lengths", "message"),
    [
        ([60, 30], "lengths add up to 90, but X has 100 rows"),
        ([60, 50], "lengths add up to 110, but X has 100 rows"),
        ([101, -1], r"lengths\[1\] is -1"),
        ([100, 0], r"lengths\[1\] is 0"),
        ([49.5, 50.5], r"lengths\[0\] is 49.5"),
        ([np.nan, 100], r"lengths\[0\] is nan"),
        ([[50, 50]], "lengths"),
        ([], "lengths"),
    ],
)
def test_bad_lengths_are_named_and_change_nothing(lengths, message):
    X = draw(truth(PoissonHMM), [100])
    model = PoissonHMM(2, random_state=0).fit(X)
    before = pickle.dumps(model)
    for method in (model.fit, model.score, model.predict):
        with pytest.raises(ValueError, match=message):
            method(X, lengths)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize(
    ("kind", "cell"), [(GaussianHMM, np.inf), (PoissonHMM, -1), (CategoricalHMM, 9)]
)
def test_a_bad_cell_is_named(kind, cell):
    X = draw(truth(kind), [100_000]).astype(float)
    X[99_000, 0] = cell
    for method in ("score", "predict", "predict_proba"):
        with pytest.raises(ValueError, match="row 99000, column 0"):
            getattr(truth(kind), method)(X, [1000] * 100)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"transmat_": np.eye(2)}, "transmat_"),
        ({"transmat_": np.zeros((3, 3))}, "transmat_"),
        ({"startprob_": [0.5, 0.5, np.nan]}, "startprob_"),
        ({"means_": np.zeros((2, 3))}, "means_"),
        ({"means_": np.diag([0, 0, np.nan])}, "not finite"),
        ({"means_": np.eye(3)[:, :1], "covariances_": np.ones((3, 1, 1))}, "GaussianHMM"),
    ],
)
def test_bad_attributes_are_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        truth(GaussianHMM, **changes).score(np.zeros((5, 3)))


def test_bad_arguments_are_refused():
    X = draw(truth(GaussianHMM), [50])
    bad = {"transmat_init": np.ones((2, 2)), "startprob_init": [1], "fixed": "weights"}
    for name, value in (bad | {"algorithm": "online", "covariance_type": "round"}).items():
        with pytest.raises(ValueError, match=name):
            GaussianHMM(2, **{name: value}).fit(X)
    with pytest.raises(NotFittedError, match="GaussianHMM"):
        GaussianHMM().score(X)
    with pytest.raises(ValueError, match="GaussianHMM is expecting 3"):
        GaussianHMM().fit(X).score(X[:, :2])
    with pytest.raises(ValueError, match="currstate"):
        truth(GaussianHMM).sample(5, currstate=3)
