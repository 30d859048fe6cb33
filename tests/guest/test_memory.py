"""Under a cap on its address space, a process is refused what cannot fit, before it allocates."""

import json
import sys

import pytest

from tests.guest.process import run

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")

PRELUDE = """
import json, resource, tracemalloc
import numpy as np
import fastem

resource.setrlimit(resource.RLIMIT_AS, (5 * 10**9, 5 * 10**9))

def rows(n, d=1):
    return np.broadcast_to(np.arange(n)[:, None] % 2, (n, d))

def refusal(model, *data):
    tracemalloc.start()
    try:
        model.fit(*data)
    except MemoryError as error:
        return str(error), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
"""
# The model, its data, and the part that the message names. Most would fit in 16 GB.
TOO_LARGE = [
    ("GaussianHMM(3000)", "rows(6000)", "3,000 × 3,000 transitions"),
    ("PoissonHMM(3000)", "rows(6000)", "3,000 × 3,000 transitions"),
    ("CategoricalHMM(3000)", "rows(6000)", "3,000 × 3,000 transitions"),
    ("PoissonHMM(100)", "rows(10**7)", "sequence of 10,000,000 steps"),
    ("GaussianHMM(2)", "rows(10, 2500)", "2,500 columns"),
    ("GaussianMixture(2)", "rows(10, 2500)", "2,500 columns"),
    ("GaussianMixture(30_000, covariance_type='diag')", "rows(60_000)", "30,000 components"),
    ("BayesianGaussianMixture(2)", "rows(10, 2500)", "2,500 columns"),
    ("PoissonMixture(100)", "rows(200, 10**5)", "100,000 columns"),
    ("BernoulliMixture(100)", "rows(200, 10**5)", "100,000 columns"),
    ("BinomialMixture(100, n_trials=3)", "rows(200, 10**5)", "100,000 columns"),
    ("CategoricalMixture(100)", "np.arange(10**5)[:, None]", "100,000 levels"),
    ("CensoredMixture(30_000)", "rows(60_000, 2)", "30,000 components"),
    ("MixtureOfExperts(10)", "rows(20, 700), np.ones(20)", "700 features"),
    ("FactorAnalysis()", "rows(10, 6000)", "6,000 factors"),
    ("PPCA()", "rows(10, 6000)", "6,000 factors"),
]


def test_what_cannot_fit_is_refused_by_name_before_it_allocates(tmp_path):
    calls = ", ".join(f"refusal(fastem.{model}, {data})" for model, data, _ in TOO_LARGE)
    code = f"""
        fastem.CategoricalMixture().fit(rows(10**4))  # fits, and loads the kernels that find levels
        print(json.dumps([{calls}]))
    """
    found = json.loads(run(tmp_path, code, prelude=PRELUDE, OMP_NUM_THREADS=1))
    for (model, _, part), (message, peak) in zip(TOO_LARGE, found, strict=True):
        assert message.startswith(f"Fitting {model.partition('(')[0]} with ")
        assert part in message
        assert peak < 50e6, model
