"""scikit-learn's own tests of its public interface, run against fastem's classes."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

# Left out: tests of private helpers and of the array API.
PUBLIC_TESTS = {
    "mixture.tests.test_gaussian_mixture": [
        "test_gaussian_mixture_attributes",
        "test_check_weights",
        "test_check_means",
        "test_check_precisions",
        "test_gaussian_mixture_estimate_log_prob_resp",
        "test_gaussian_mixture_predict_predict_proba",
        "test_gaussian_mixture_fit_predict",
        "test_gaussian_mixture_fit_predict_n_init",
        "test_gaussian_mixture_fit",
        "test_gaussian_mixture_fit_best_params",
        "test_gaussian_mixture_fit_convergence_warning",
        "test_multiple_init",
        "test_bic_1d_1component",
        "test_gaussian_mixture_verbose",
        "test_warm_start",
        "test_convergence_detected_with_warm_start",
        "test_score",
        "test_score_samples",
        "test_monotonic_likelihood",
        "test_regularisation",
        "test_fitted_precision_covariance_concistency",
        "test_sample",
        "test_init",
        "test_gaussian_mixture_setting_best_params",
        "test_init_means_not_duplicated",
        "test_means_for_all_inits",
        "test_max_iter_zero",
        "test_gaussian_mixture_single_component_stable",
        "test_gaussian_mixture_precisions_init_diag",
    ],
    "mixture.tests.test_bayesian_mixture": [
        "test_bayesian_mixture_weights_prior_initialisation",
        "test_bayesian_mixture_mean_prior_initialisation",
        "test_bayesian_mixture_precisions_prior_initialisation",
        "test_bayesian_mixture_check_is_fitted",
        "test_bayesian_mixture_weights",
        "test_monotonic_likelihood",
        "test_check_covariance_precision",
        "test_invariant_translation",
        "test_bayesian_mixture_fit_predict",
        "test_bayesian_mixture_fit_predict_n_init",
        "test_bayesian_mixture_predict_predict_proba",
    ],
    "decomposition.tests.test_factor_analysis": ["test_factor_analysis"],
}


@pytest.mark.parametrize("module", PUBLIC_TESTS)
def test_scikit_learns_tests_pass(module):
    tests = [f"sklearn.{module}::{name}" for name in PUBLIC_TESTS[module]]
    plugins = ["-p", "tests.sklearn_swap", "-p", "no:cacheprovider"]
    # A process of its own, because scikit-learn's conftest changes global settings.
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "--tb=short", *plugins, "--pyargs", *tests],
        cwd=Path(__file__).parents[1],
        env=os.environ
        | {"SKLEARN_RUN_FLOAT32_TESTS": "1", "SKLEARN_TESTS_GLOBAL_RANDOM_SEED": "42"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert "skipped" not in result.stdout.splitlines()[-1], result.stdout
