"""Structures, priors, eigenvalue bounds, fixed parameters and other assignment rules."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats
from sklearn.cluster import KMeans

from fastem import ConjugatePrior, GaussianMixture
from fastem.families.gaussian.structures import MCLUST_NAMES

from .data import COVARIANCE_TYPES, assert_same_fit, clusters, matrices, quiet_fit, start, steps

every_kind = pytest.mark.parametrize("kind", COVARIANCE_TYPES)


def from_labels(X, labels, **arguments):
    model = GaussianMixture(labels.max() + 1, **{"max_iter": 0, "reg_covar": 0} | arguments)
    return quiet_fit(model, X, init_labels=labels)


def uneven(d=3):
    X, labels = clusters(450, d, 3, spread=4)
    return X * np.array([0.5, 1, 3])[labels, None] * np.arange(1, d + 1), labels


@pytest.mark.parametrize("name", MCLUST_NAMES)
def test_a_structure_shares_just_what_its_name_says(name):
    X, labels = uneven()
    model = from_labels(X, labels, covariance_type=name, tol=0, max_iter=20)
    assert np.diff(model.lower_bounds_).min() > -1e-12
    shape = (3,) if name[1] == "I" else (3, 3) if name[2] == "I" or name == "EEE" else (3, 3, 3)
    assert model.covariances_.shape == model.precisions_cholesky_.shape == shape

    covariances = matrices(model)
    volumes = np.linalg.det(covariances) ** (1 / 3)
    shapes = np.linalg.eigvalsh(covariances) / volumes[:, None]
    commute = np.allclose(covariances[0] @ covariances[1], covariances[1] @ covariances[0])
    found = (
        "E" if np.allclose(volumes, volumes[0]) else "V",
        "I" if np.allclose(shapes, 1) else "E" if np.allclose(shapes, shapes[0]) else "V",
        "I" if not np.triu(covariances, 1).any() else "E" if commute else "V",
    )
    assert "".join(found) == name


def test_a_wider_structure_fits_a_partition_at_least_as_well():
    X, labels = uneven()
    order, fits = {"I": 0, "E": 1, "V": 2}, {}
    for name in MCLUST_NAMES:
        model = from_labels(X, labels, covariance_type=name)
        fits[name] = sum(
            stats.multivariate_normal(mean, covariance).logpdf(X[labels == c]).sum()
            for c, (mean, covariance) in enumerate(zip(model.means_, matrices(model), strict=True))
        )
    for narrow, wide in itertools.permutations(MCLUST_NAMES, 2):
        if all(order[a] <= order[b] for a, b in zip(narrow, wide, strict=True)):
            assert fits[narrow] < fits[wide], (narrow, wide)


@pytest.mark.parametrize("name", MCLUST_NAMES)
@pytest.mark.parametrize("d", [1, 3])
def test_every_structure_survives_repeated_rows(name, d):
    X = np.vstack([clusters(60, d, 2)[0], np.full((20, d), 30.0)])
    model = quiet_fit(GaussianMixture(3, covariance_type=name, random_state=0), X)
    assert np.isfinite(model.score_samples(X)).all()
    assert (
        model.collapsed_.any() == (matrices(model).diagonal(0, 1, 2).min() < 1e-4)
        or name[:2] == "EV"
    )


def test_map_maximises_the_posterior_density():
    X = clusters(12, 2, 1)[0]
    prior = ConjugatePrior(shrinkage=2.0, mean=[1, -1], dof=5, scale=[[2, 0.5], [0.5, 1]])

    def loss(vector):
        root = np.array([[vector[2], 0], vector[3:]])
        mean, covariance = vector[:2], root @ root.T
        density = stats.multivariate_normal(mean, covariance).logpdf(X).sum()
        density += stats.multivariate_normal(prior.mean, covariance / 2).logpdf(mean)
        return -density - stats.invwishart(5, prior.scale).logpdf(covariance)

    model = GaussianMixture(prior=prior).fit(X)
    best = optimize.minimize(loss, [0, 0, 1, 0, 1]).x
    root = np.array([[best[2], 0], best[3:]])
    assert_allclose(model.means_[0], best[:2], atol=1e-4)
    assert_allclose(model.covariances_[0], root @ root.T, atol=1e-4)


@pytest.mark.parametrize("kind", [*COVARIANCE_TYPES, "EII", "EEI"])
def test_the_penalised_objective_rises_and_nothing_collapses(kind):
    X = np.vstack([clusters(60, 2, 2)[0], np.full((5, 2), 9.0)])
    labels = np.repeat([0, 1, 2], [30, 30, 5])
    model = from_labels(X, labels, covariance_type=kind, prior="conjugate", tol=0, max_iter=40)
    assert np.diff(model.lower_bounds_).min() > -1e-13
    assert not model.collapsed_.any()


@every_kind
@pytest.mark.parametrize("ratio", [1, 2.5, 20, 1e6])
def test_the_eigenvalue_bound_is_the_best_truncation(kind, ratio):
    X, labels = uneven()
    X, labels = (
        X[(labels > 0) | (np.arange(450) < 99)],
        labels[(labels > 0) | (np.arange(450) < 99)],
    )
    free = from_labels(X, labels, covariance_type=kind)
    values = np.linalg.eigvalsh(matrices(free))

    def loss(clipped):
        return (free.weights_[:, None] * (np.log(clipped) + values / clipped)).sum()

    bounded = from_labels(X, labels, covariance_type=kind, max_eigenvalue_ratio=ratio)
    found = np.linalg.eigvalsh(matrices(bounded))
    assert found.max() <= ratio * found.min() * (1 + 1e-12)
    tried = [loss(np.clip(values, m, ratio * m)) for m in np.geomspace(1e-3, 1e2, 5000)]
    assert min(tried) - 1e-5 < loss(found) <= min(tried) + 1e-12


def test_the_eigenvalue_bound_keeps_a_point_mass_from_collapsing():
    X = np.vstack([clusters(100, 2, 1)[0], np.full((50, 2), 20.0)])
    model = GaussianMixture(2, max_eigenvalue_ratio=10, reg_covar=0, random_state=0).fit(X)
    values = np.linalg.eigvalsh(model.covariances_)
    assert values.max() / values.min() == pytest.approx(10)


@pytest.mark.parametrize("option", [{"prior": "conjugate"}, {"max_eigenvalue_ratio": 5}])
def test_unsupported_combinations_are_refused_by_name(option):
    with pytest.raises(ValueError, match=f"{next(iter(option))} is not supported with .*'VEV'"):
        GaussianMixture(2, covariance_type="VEV", **option).fit(uneven()[0])


@every_kind
@pytest.mark.parametrize("algorithm", ["auto", "em", "hard", "stochastic", "online"])
@pytest.mark.parametrize("name", ["weights", "means", "covariances"])
def test_fixed_parameters_keep_their_bits(kind, algorithm, name):
    X, _ = clusters(300, 3, 3)
    arguments = start(X, 3, kind) | {"weights_init": [0.1, 0.2, 0.7], "random_state": 0}
    arguments["precisions_init"] = arguments["precisions_init"] / 3
    initial = GaussianMixture(**arguments, max_iter=0).fit(X)
    model = quiet_fit(
        GaussianMixture(**arguments, algorithm=algorithm, fixed=[name], max_iter=30), X
    )
    for other in ("weights", "means", "covariances"):
        same = np.array_equal(getattr(model, f"{other}_"), getattr(initial, f"{other}_"))
        assert same == (other == name)
    covariances = {"full": 18, "tied": 6, "diag": 9, "spherical": 3}[kind]
    held = {"weights": 2, "means": 9, "covariances": covariances}[name]
    assert model.n_parameters_ == initial.n_parameters_ - held


def test_covariances_are_taken_about_fixed_means():
    X, _ = clusters(100, 2, 1)
    model = GaussianMixture(means_init=[[5, 5]], fixed=["means"]).fit(X)
    assert_allclose(model.covariances_[0], (X - 5).T @ (X - 5) / 100)


@pytest.mark.parametrize("tol", ["auto", 1e-14])
def test_hard_em_is_lloyds_k_means(tol):
    X, _ = clusters(2000, 3, 5, spread=1.5)
    lloyd = KMeans(5, init=X[:5], n_init=1, tol=0).fit(X)
    arguments = start(X, 5, "spherical") | {"covariance_type": "EII", "tol": tol}
    model = GaussianMixture(**arguments, algorithm="hard", fixed=["weights"]).fit(X)
    assert_allclose(model.means_, lloyd.cluster_centers_, atol=1e-12)
    assert_array_equal(model.predict(X), lloyd.labels_)


def test_stochastic_em_averages_to_near_the_maximum():
    X, _ = clusters(3000, 2, 2, spread=1.5)
    exact = steps(X, 500, start(X, 2))
    fits = [
        GaussianMixture(**start(X, 2), algorithm="stochastic", random_state=seed).fit(X)
        for seed in (0, 0, 1)
    ]
    assert_array_equal(fits[0].means_, fits[1].means_)
    assert not np.array_equal(fits[0].means_, fits[2].means_)
    assert_same_fit(fits[0], exact, 0.05)
    assert fits[0].score(X) > exact.score(X) - 1e-4
