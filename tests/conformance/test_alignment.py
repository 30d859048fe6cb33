"""`align` carries along everything that a mixture keeps for each component."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from fastem import align, trees
from tests.conformance.cases import K

ORDER = [2, 0, 1]
_NOT_PERMUTED = ("gate_coef_", "weight_concentration_")  # these are worked out anew


def test_every_attribute_with_a_row_for_each_component_is_reordered(case):
    model = case.fit(case.data(500), n_components=4)  # no other axis has this length
    moved = align(model, [3, *ORDER])
    for name, value in vars(model).items():
        if name.endswith("_") and name not in ("categories_", *_NOT_PERMUTED):
            parts = (trees.leaves(each).values() for each in (value, getattr(moved, name)))
            for old, new in zip(*parts, strict=True):
                assert_array_equal(new, old[[3, *ORDER]] if np.shape(old)[:1] == (4,) else old)


def test_a_stream_goes_on_in_the_new_order(case):
    first, second, third = (case.data(3000, seed) for seed in range(3))
    model = case.make(K).partial_fit(first.X, **first.rows).partial_fit(second.X, **second.rows)
    moved = align(model, ORDER).partial_fit(third.X, **third.rows)
    model.partial_fit(third.X, **third.rows)
    # A gate's statistics are redrawn, and a Dirichlet process depends on the order.
    exact = not any(hasattr(model, name) for name in _NOT_PERMUTED)
    assert_allclose(
        case.parameters(moved), case.parameters(model)[ORDER], atol=1e-9 if exact else 0.05
    )
