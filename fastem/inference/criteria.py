"""Information criteria. Lower is better."""

import math


def aic(log_likelihood: float, n_parameters: int) -> float:
    return -2 * log_likelihood + 2 * n_parameters


def bic(log_likelihood: float, n_parameters: int, n_rows: float) -> float:
    """With the log-likelihood of the rows and their likeliest labels, this is the ICL."""
    return -2 * log_likelihood + n_parameters * math.log(n_rows)


def facts(log_likelihood: float, n_parameters: int, n_rows: float) -> dict[str, float]:
    """The criteria and their ingredients, by their printed names."""
    return {
        "Log-likelihood": log_likelihood,
        "Free parameters": n_parameters,
        "AIC": aic(log_likelihood, n_parameters),
        "BIC": bic(log_likelihood, n_parameters, n_rows),
    }
