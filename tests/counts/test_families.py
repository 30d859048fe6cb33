"""What standard errors ask of a family."""

import numpy as np
import pytest

from tests.conformance.cases import CASES

DISCRETE = [case for case in CASES if case.fixable in ("rates", "probs") and case.missing]


@pytest.mark.parametrize("case", DISCRETE, ids=lambda case: case.name)
def test_expected_log_density_is_the_weighted_sum_of_log_densities(case):
    data = case.data()
    fits = [case.steps(one, 2) for one in (data, case.data(seed=1))]
    model, params, source = fits[0]._scorer(data.X, **data.rows)
    model = model.on_checked(source.whole())
    statistics, _ = model.e_step(params, source)
    responsibilities = case.responsibilities(fits[0], data)

    found, wanted = [], []
    for fit in fits:
        components = fit._import()[1].components
        found.append(model.family.expected_log_density(components, *statistics))
        log_densities, _ = fit._reference_e_step(components, source.whole())
        wanted.append((responsibilities * log_densities).sum())
        named = {case.fixable: getattr(fit, f"{case.fixable}_")}
        np.testing.assert_equal(model.family.named(components), named)
    assert found[0] - found[1] == pytest.approx(wanted[0] - wanted[1], rel=1e-9)
