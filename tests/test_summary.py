from xml.etree import ElementTree

import dask.array as da
import numpy as np
import pandas as pd
import pytest

import fastem
from fastem import GaussianMixture

pytestmark = pytest.mark.filterwarnings("error")

RNG = np.random.default_rng(0)
X = RNG.normal(size=(400, 2)) + 6 * (np.arange(400) < 100)[:, None]
FRAME = pd.DataFrame(X, columns=["height", "mass"])


def rows(summary):
    return {row.label: row for row in summary.rows}


def test_it_holds_the_fit():
    model = fastem.align(GaussianMixture(2, random_state=0).fit(FRAME), "weight")
    summary, errors = model.summary(FRAME), model.standard_errors(FRAME)
    for name in ("aic", "bic", "icl"):
        assert summary.facts[name.upper()] == getattr(model, name)(FRAME)
    assert summary.facts["Convergence rate"] == model.convergence_rate(FRAME)
    table = rows(summary)
    assert table["size"].values.tolist() == [300, 100]
    assert "covariances[mass, height]" not in table
    row = table["covariances[height, mass]"]
    np.testing.assert_array_equal(row.values, model.covariances_[:, 0, 1])
    np.testing.assert_array_equal(row.errors, errors.covariances[:, 0, 1])
    assert "0.750 (0.022)  " in str(summary)
    assert f"yes, in {model.n_iter_} passes" in str(summary)


@pytest.mark.parametrize(
    ("name", "label"),
    [("tied", "covariances[x0, x1]"), ("diag", "covariances[x1]"), ("spherical", "covariances")],
)
def test_other_structures_with_weights_in_dask(name, label):
    model = GaussianMixture(2, covariance_type=name, random_state=0).fit(X)
    summary = model.summary(da.from_array(X, 150), sample_weight=2.0, errors=False)
    expected = {"tied": np.s_[[0, 0], 1], "diag": np.s_[:, 1], "spherical": np.s_[:]}[name]
    np.testing.assert_array_equal(rows(summary)[label].values, model.covariances_[expected])
    assert sorted(rows(summary)["size"].values) == [200, 600]
    assert (summary.facts["Rows"], summary.facts["Total weight"]) == (400, 800)
    assert rows(summary)[label].errors is None


def test_names_and_levels_stay_text():
    name, level = "<b>a & b</b>", "<i>\nno"
    frame = pd.DataFrame({name: ["yes", level, level] * 20})
    summary = fastem.CategoricalMixture().fit(frame).summary(frame)
    page = ElementTree.fromstring(summary._repr_html_())
    assert f"probs[{name} = {level}]" in [cell.text for cell in page.iter("th")]
    assert not {"b", "i"} & {element.tag for element in page.iter()}
    assert f"probs[{name} = <i>\\nno]  0.667 (0.061)" in str(summary)


def test_the_bayesian_mixture_has_no_criteria_or_errors():
    summary = fastem.BayesianGaussianMixture(2, random_state=0).fit(FRAME).summary(FRAME)
    assert list(summary.facts) == ["Rows", "Log-likelihood", "Converged"]
    assert rows(summary)["means[mass]"].errors is None


def test_experts_and_censored_values():
    x, y = FRAME[["height"]], X[:, 1]
    summary = fastem.MixtureOfExperts(2, random_state=0).fit(x, y).summary(x, y)
    assert list(rows(summary))[1:] == [
        *("coef[height]", "intercept", "sigmas", "gate_coef[intercept]", "gate_coef[height]")
    ]
    ends = X[:, [0, 0]]
    summary = fastem.CensoredMixture(2, random_state=0).fit(ends).summary(ends)
    assert list(rows(summary)) == ["size", "weights", "means", "sigmas"]


def test_collapse_is_shown():
    spiked = np.vstack([X[100:], np.full((50, 2), 9.0)])
    with pytest.warns(fastem.CollapseWarning):
        model = GaussianMixture(2, means_init=[[0, 0], [9, 9]]).fit(spiked)
    summary = model.summary(spiked)
    assert summary.facts["Collapsed components"] == "1"
    assert "9 (none)" in str(summary)
    assert "on a boundary" in str(summary)


def test_given_errors_must_be_this_models():
    model = GaussianMixture(2, random_state=0).fit(X)
    errors = model.standard_errors(X, method="bootstrap", n_resamples=5)
    summary = model.summary(X, errors=errors)
    np.testing.assert_array_equal(rows(summary)["weights"].errors, errors.weights)
    assert "from the bootstrap" in str(summary)
    with pytest.raises(ValueError, match="other parameters"):
        fastem.align(model, [1, 0]).summary(X, errors=errors)


def test_a_large_model_stays_readable():
    wide = RNG.normal(size=(200, 150))
    model = GaussianMixture.from_parameters([0.05] * 20, wide[:20], np.ones((20, 150)), "diag")
    text = str(model.summary(wide))
    assert max(map(len, text.splitlines())) <= 100
    assert "102 more rows" in text
    assert "limited to 400 free parameters" in text
