"""A pytest plugin that puts fastem's classes where scikit-learn's tests look for their own."""

import functools

import pytest

import fastem

SWAPPED = ["GaussianMixture", "BayesianGaussianMixture", "FactorAnalysis"]

# These compare stopping points or restarts, which is just what the "auto" defaults change.
NEED_SKLEARN_DEFAULTS = {"test_multiple_init", "test_gaussian_mixture_precisions_init_diag"}
SKLEARN_DEFAULTS = {"tol": 1e-3, "reg_covar": 1e-6, "max_iter": 100, "n_init": 1}


@pytest.fixture(autouse=True)
def swap_classes(request, monkeypatch):
    # Only the test module's names change: fastem's classes derive from scikit-learn's.
    for name in SWAPPED:
        replacement = getattr(fastem, name)
        if request.node.originalname in NEED_SKLEARN_DEFAULTS:
            replacement = functools.partial(replacement, **SKLEARN_DEFAULTS)
        monkeypatch.setitem(vars(request.module), name, replacement)
