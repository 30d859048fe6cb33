"""A sweep within neighbourhoods is the dense sweep with every other component ruled out."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastem
from fastem.models.many.grouping import Grouping, block_sums, cut, within
from fastem.models.mixture import SOFT
from fastem.sources import ArraySource

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

K, N = 11, 900


def gaussian(kind, d):
    return fastem.GaussianMixture(K, covariance_type=kind), lambda rng: rng.normal(size=(N, d))


CASES = {
    **{f"{kind}-{d}": gaussian(kind, d) for kind in ("full", "tied", "diag") for d in (2, 13)},
    "spherical": gaussian("spherical", 5),
    "poisson": (fastem.PoissonMixture(K), lambda rng: rng.poisson(4, (N, 5))),
    "huge-counts": (fastem.PoissonMixture(K), lambda rng: rng.poisson(1e6, (N, 3))),
    "binomial": (fastem.BinomialMixture(K, n_trials=9), lambda rng: rng.integers(10, size=(N, 6))),
    "categorical": (fastem.CategoricalMixture(K), lambda rng: rng.integers(4, size=(N, 7))),
}


def fitted(name, missing):
    estimator, draw = CASES[name]
    rng = np.random.default_rng(0)
    X = np.asfortranarray(draw(rng))
    if missing:
        X = np.where(rng.random(X.shape) < 0.1 * np.arange(X.shape[1]).clip(0, 1), np.nan, X)
    estimator = copy.deepcopy(estimator).set_params(max_iter=2, n_init=1, random_state=0).fit(X)
    source = ArraySource({"X": X, "sample_weight": rng.uniform(0.5, 2, N)})
    return *estimator._recorded(source), source


@pytest.mark.parametrize("missing", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_blocks_agree_with_the_dense_sweep(name, missing):
    model, params, source = fitted(name, missing)
    rng = np.random.default_rng(1)
    rows, spans = rng.permutation(N)[:700], cut(np.array([1, 299, 400]))[0]
    neighbours = np.array([rng.permutation(K)[:5] for _ in spans])
    local = within(model, rows, spans, neighbours)
    found, sums = local.gather(params, source, SOFT, model.precision)

    expected, objectives = None, []
    for (first, end), own in zip(spans, neighbours, strict=True):
        block = ArraySource(source.whole().take(rows[first:end]))
        only = params._replace(log_weights=params.log_weights - 1e5 * ~np.isin(range(K), own))
        part, dense = model.gather(only, block, SOFT, model.precision)
        expected = part if expected is None else model.blend(expected, 1, part, 1)
        objectives.append(dense["objective"].item())
    assert_allclose(block_sums(local, params, source)[:, 0], objectives, rtol=1e-10)
    assert_allclose(sums["objective"], sum(objectives), rtol=1e-8)
    assert_allclose(found.counts, expected.counts, atol=1e-5)
    live = expected.counts > 1
    for own, other in zip(found.averages, expected.averages, strict=True):
        which = live if len(own) == K else slice(None)
        assert_allclose(own[which], other[which], rtol=1e-5, atol=1e-5)


def chain_of_clusters(k=60, n=6000):
    rng = np.random.default_rng(0)
    means = np.c_[2.5 * np.arange(k), np.zeros(k)]
    X = means[rng.integers(k, size=n)] + rng.normal(size=(n, 2))
    source = ArraySource({"X": X})
    estimator = fastem.GaussianMixture(k, means_init=means, max_iter=1).fit(X)
    return *estimator._recorded(source), source


@pytest.mark.parametrize("left_out", [1e-3, 1e-7])
def test_a_grouping_gives_a_tight_lower_bound_from_few_neighbours(left_out):
    model, params, source = chain_of_clusters()
    grouping = Grouping.dense(model, source, np.arange(source.n_rows), left_out).renewed(params)
    for found in (grouping, grouping.renewed(params)):
        gap = model.e_step(params, source)[1] - found.model.e_step(params, source)[1]
        assert 0 <= gap < 3 * left_out
        assert max(blocks.neighbours.shape[1] for blocks in found.neighbourhoods.blocks) <= 10
        assert_array_equal(np.sort(found.neighbourhoods.rows), np.arange(source.n_rows))


def test_leaders_are_the_likeliest_components():
    model, params, source = chain_of_clusters()
    rows, sizes = Grouping.dense(model, source, np.arange(source.n_rows), 1e-3).by_leader(params)
    assert_array_equal(np.repeat(range(60), sizes), model.labels(params, source)[rows])
