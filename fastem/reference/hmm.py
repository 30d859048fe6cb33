"""Forward-backward and Viterbi on one sequence, in logarithms and a step at a time.

Each takes ``log_densities`` (n, k), which is log p(x[t] | state j); the ``initial`` probabilities
(k,); and the ``transitions`` (k, k), from a row's state to a column's.
"""

import numpy as np

log_sum = np.logaddexp.reduce


def _log(probabilities: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):  # a probability of 0 is valid, and its logarithm is -inf
        return np.asarray(np.log(probabilities))


def e_step(
    log_densities: np.ndarray, initial: np.ndarray, transitions: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray]:
    """Return the log-likelihood, the posteriors (n, k) and the expected transitions (k, k).

    α[t, j] is log p(x[:t + 1], state j at t), and β[t, i] is log p(x[t + 1:] | state i at t).
    """
    n, log_transitions = len(log_densities), _log(transitions)
    alpha, beta = np.zeros((2, *log_densities.shape))
    alpha[0] = _log(initial) + log_densities[0]
    for t in range(1, n):
        alpha[t] = log_sum(alpha[t - 1, :, None] + log_transitions, axis=0) + log_densities[t]
    log_likelihood = log_sum(alpha[-1])

    counts = np.zeros(transitions.shape)
    for t in reversed(range(n - 1)):
        onward = log_transitions + log_densities[t + 1] + beta[t + 1]
        beta[t] = log_sum(onward, axis=1)
        pair = alpha[t, :, None] + onward
        counts += np.exp(pair - log_sum(pair, axis=None))
    joint = alpha + beta
    return float(log_likelihood), np.exp(joint - log_sum(joint, axis=1, keepdims=True)), counts


def viterbi(
    log_densities: np.ndarray, initial: np.ndarray, transitions: np.ndarray
) -> tuple[float, np.ndarray]:
    """Return the log-probability of the steps with their likeliest states, and those states."""
    best, choices = _log(initial) + log_densities[0], []
    for log_density in log_densities[1:]:
        candidates = best[:, None] + _log(transitions)
        choices.append(candidates.argmax(axis=0))
        best = candidates.max(axis=0) + log_density
    path = [best.argmax()]
    for choice in reversed(choices):
        path.append(choice[path[-1]])
    return float(best.max()), np.array(path[::-1])
