"""The E-step that every mixture shares, whatever its components are."""

import numpy as np
from scipy.special import logsumexp


def e_step(log_densities: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Apply Bayes' rule to each row: r[i, j] = w[j] p(x[i] | j) / p(x[i]).

    Parameters
    ----------
    log_densities : ndarray of shape (n, k)
        log p(x[i] | j), for row i and component j.
    weights : ndarray of shape (k,)
        The mixing proportions w.

    Returns
    -------
    log_likelihood_per_row : ndarray of shape (n,)
        log p(x[i]).
    responsibilities : ndarray of shape (n, k)
        r; each row sums to 1.
    """
    with np.errstate(divide="ignore"):  # a weight of 0 is valid, and its logarithm is -inf
        log_joint = log_densities + np.log(weights)
    log_likelihood_per_row = logsumexp(log_joint, axis=1)
    responsibilities = np.exp(log_joint - log_likelihood_per_row[:, None])
    return log_likelihood_per_row, responsibilities
