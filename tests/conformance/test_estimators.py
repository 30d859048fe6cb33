"""The life of an estimator: seeds, pickles, warm starts, callbacks and bad input."""

import io
import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from tests.conformance.checks import assert_same_fit


class Recorder(pickle.Unpickler):
    def find_class(self, module, name):
        self.modules = {*getattr(self, "modules", ()), module}
        return super().find_class(module, name)


def test_a_pickle_holds_plain_values_and_goes_on_alike(case, data):
    model = case.fit(data)
    reader = Recorder(io.BytesIO(pickle.dumps(model)))
    twin = reader.load()
    assert {module for module in reader.modules if not module.startswith("numpy")} == {"fastem"}
    np.testing.assert_array_equal(*(case.responsibilities(one, data) for one in (model, twin)))
    more = case.data(seed=1)
    assert_same_fit(case, *(one.partial_fit(more.X, **more.rows) for one in (model, twin)), 0)


def test_a_seed_repeats_the_fit_and_the_data_are_left_alone(case, data):
    model = case.fit(data)
    assert_same_fit(case, model, clone(model).fit(data.X, **data.rows), tolerance=0)
    np.testing.assert_array_equal(data.X, case.data().X, strict=True)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_warm_start_takes_the_next_steps(case, data):
    resumed = case.steps(data, 2, warm_start=True).fit(data.X, **data.rows)
    np.testing.assert_allclose(
        case.parameters(resumed), case.parameters(case.steps(data, 4)), atol=1e-9
    )


def test_a_callback_sees_each_pass_and_can_stop(case, data):
    seen = []

    def callback(snapshot):
        seen.append(snapshot.lower_bound_)
        return len(seen) == 3

    model = case.make(tol=0).fit(data.X, **data.rows, init_labels=data.labels, callback=callback)
    assert model.lower_bounds_ == seen
    assert model.n_iter_ == 3


def test_a_bad_cell_is_named_and_leaves_the_model_as_it_was(case, data):
    model = case.steps(data)
    before = pickle.dumps(model)
    bad = data._replace(X=data.X.astype(float))
    bad.X[1234, 0] = case.bad_cell
    for call in (
        lambda: model.fit(bad.X, **bad.rows),
        lambda: model.partial_fit(bad.X, **bad.rows),
        lambda: case.responsibilities(model, bad),
        lambda: case.mean_log_likelihood(model, bad),
    ):
        with pytest.raises(ValueError, match="row 1234, column 0"):
            call()
        assert pickle.dumps(model) == before


def test_bad_weights_and_shapes_are_refused(case, data):
    weights = np.ones(len(data.X))
    weights[7] = -1
    with pytest.raises(ValueError, match=r"sample_weight.*row 7"):
        case.fit(data.with_rows(sample_weight=weights))
    with pytest.raises(ValueError, match="feature"):
        case.responsibilities(case.steps(data), data._replace(X=data.X[:, :1]))
    with pytest.raises(NotFittedError):
        case.responsibilities(case.make(), data)


def test_attributes_of_the_wrong_shape_never_reach_a_kernel(case, data):
    model, name = case.steps(data), next(iter(case.truth))
    setattr(model, name, getattr(model, name)[:-1])
    with pytest.raises(ValueError, match=name):
        case.responsibilities(model, data)
