"""scikit-learn's own estimator checks. `CensoredMixture` is out: its X has a fixed layout."""

import unittest

import numpy as np
import pytest
from sklearn.utils.estimator_checks import estimator_checks_generator

import fastem


class Counting:
    """The checks draw real numbers. This turns valid ones into counts, and lets the rest by."""

    LARGEST = np.inf

    def _source(self, X, *args, **options):
        source = super()._source(X, *args, **options)
        cells = np.array(source.columns["X"], float)
        valid = np.isfinite(cells) & (cells >= 0)
        cells[valid] = np.minimum(cells[valid].round(), self.LARGEST)
        return source.attach(X=cells)


class Poisson(Counting, fastem.PoissonMixture):
    pass


class Bernoulli(Counting, fastem.BernoulliMixture):
    LARGEST = 1


class Binomial(Counting, fastem.BinomialMixture):
    LARGEST = 5


ESTIMATORS = [
    fastem.GaussianMixture(),
    fastem.BayesianGaussianMixture(),
    Poisson(),
    Bernoulli(),
    Binomial(n_trials=Binomial.LARGEST),
    fastem.CategoricalMixture(),
    fastem.MixtureOfExperts(),
]
INAPPLICABLE = {
    "CategoricalMixture": {
        "check_sample_weight_equivalence_on_dense_data": "it scores levels that no fit has seen",
    },
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda one: type(one).__name__)
def test_estimator_checks(estimator):
    failures, n_checks = {}, 0
    for instance, check in estimator_checks_generator(estimator):
        n_checks += 1
        try:
            check(instance)
        except unittest.SkipTest:
            pass
        except Exception as error:
            failures[check.func.__name__] = f"{error!r:.300} from {error.__cause__!r:.300}"
    assert n_checks > 35
    assert failures.keys() == INAPPLICABLE.get(type(estimator).__name__, {}).keys(), failures
