import numpy as np
from scipy.optimize import linear_sum_assignment


def assert_same_fit(case, model, other, tolerance=1e-9):
    np.testing.assert_allclose(
        case.parameters(model), case.parameters(other), rtol=tolerance, atol=tolerance
    )
    np.testing.assert_allclose(model.lower_bounds_, other.lower_bounds_, rtol=tolerance)


def assert_recovers(found, wanted, tolerance):
    """In any order of the components, and relative to any value above 1."""
    gaps = (np.abs(found[:, None] - wanted) / np.maximum(1, np.abs(wanted))).max(axis=2)
    assert gaps[linear_sum_assignment(gaps)].max() < tolerance
