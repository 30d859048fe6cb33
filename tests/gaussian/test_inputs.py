"""Data as users hold it, and errors that name their cause."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from fastem import GaussianMixture
from fastem.kernels.compiler import compile_callback, compile_routine

from .data import assert_same_fit, clusters


def whole_numbers(d):
    return np.clip(np.rint(60 + 5 * clusters(203, d, 2)[0]), 0, 127)


def read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


def unaligned(X):
    return np.frombuffer(b"\0" + X.tobytes(), X.dtype, offset=1).reshape(X.shape)


HOLDERS = {
    **{code: lambda X, code=code: X.astype(code) for code in "bhiqBHIQ"},
    **{code: lambda X, code=code: X.astype(code) for code in ("f2", ">f8", ">i4", "g", "O")},
    "list": np.ndarray.tolist,
    "Fortran": np.asfortranarray,
    "Fortran bytes": lambda X: np.asfortranarray(X, np.uint8),
    "strided": lambda X: X.repeat(2, axis=0).repeat(3, axis=1)[::2, ::3],
    "reversed": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "column slice": lambda X: np.hstack([X, X])[:, : X.shape[1]],
    "read-only": read_only,
    "unaligned": unaligned,
    "masked": np.ma.masked_invalid,
    "pandas": pd.DataFrame,
    "pandas nullable": lambda X: pd.DataFrame(X).astype("Int64"),
    "polars": pl.DataFrame,
    "pyarrow": lambda X: pl.DataFrame(X).to_arrow(),
}


@pytest.mark.parametrize("d", [1, 3, 6])
@pytest.mark.parametrize("holder", HOLDERS)
def test_any_container_gives_the_clean_result_without_compiling(holder, d):
    X = whole_numbers(d)
    clean = GaussianMixture(2, random_state=0).fit(X)
    expected = clean.predict_proba(X)
    compiled = compile_callback.cache_info().misses, compile_routine.cache_info().misses
    held = HOLDERS[holder](X)
    model = GaussianMixture(2, random_state=0).fit(held)
    assert_same_fit(model, clean, 1e-12)
    assert_allclose(model.predict_proba(held), expected, atol=1e-12)
    assert (compile_callback.cache_info().misses, compile_routine.cache_info().misses) == compiled


def test_booleans_count_as_zero_and_one():
    X = whole_numbers(3) > 60
    assert_array_equal(GaussianMixture().fit(X).means_, GaussianMixture().fit(X * 1.0).means_)


@pytest.mark.parametrize(
    "gap",
    [
        lambda X: np.ma.masked_array(np.nan_to_num(X), np.isnan(X)),
        pl.DataFrame,
        lambda X: pd.DataFrame(X).astype("Int64"),
    ],
)
def test_every_kind_of_blank_is_a_missing_cell(gap):
    X = whole_numbers(3)
    X[::5, 1] = np.nan
    assert_same_fit(GaussianMixture().fit(gap(X)), GaussianMixture().fit(X), 1e-12)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_column_names_are_checked_at_predict(frame):
    columns = dict(zip("abc", whole_numbers(3).T, strict=True))
    model = GaussianMixture(2, random_state=0).fit(frame(columns))
    assert_array_equal(model.feature_names_in_, ["a", "b", "c"])
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame(dict(reversed(columns.items()))))
    assert not hasattr(model.fit(whole_numbers(3)), "feature_names_in_")


def spoilt(values, index, value):
    values = np.array(values, dtype=object if isinstance(value, str) else float)
    values[index] = value
    return values


X = whole_numbers(3)
BAD_DATA = {
    "X contains infinity.* row 17, column 2": spoilt(X, (17, 2), -np.inf),
    "X contains .*too large.* row 0, column 1": spoilt(X, (0, 1), 1e200),
    "X: text 'n/a' at row 5, column 1": spoilt(X, (5, 1), "n/a"),
    "X: text 'x' at row 0, column 'b'": pd.DataFrame({"a": [1, 2], "b": ["x", "y"], "c": [1, 2]}),
    "X: text 'n/a' at row 6, column 1": spoilt(X, (6, 1), "n/a").astype(str),
    "X: text 'n/a' at row 7, column 1": spoilt(X, (7, 1), "n/a").tolist(),
    "X. Complex data": X + 1j,
    "(?s)X.*[Ss]parse": scipy.sparse.csr_array(X),
    "(?s)X. Expected 2D array.*Reshape": X[:, 0],
    "X. Found array with dim 3": X[:, :, None],
    "X. Found array with 0 sample": X[:0],
    "X should hold real numbers": X.astype("datetime64[D]"),
}


@pytest.mark.parametrize("message", BAD_DATA)
@pytest.mark.parametrize("method", ["fit", "partial_fit", "predict", "predict_proba", "score"])
@pytest.mark.filterwarnings("ignore:X has feature names")
def test_bad_data_are_named(message, method):
    model = GaussianMixture(2, random_state=0).fit(X)
    with pytest.raises((ValueError, TypeError), match=message):
        getattr(model, method)(BAD_DATA[message])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sample_weight": spoilt(np.ones(203), 9, -1)}, "sample_weight.* row 9"),
        ({"sample_weight": spoilt(np.ones(203), 9, np.nan)}, "sample_weight.* row 9"),
        ({"sample_weight": spoilt(np.ones(203), 9, np.inf)}, "sample_weight.* row 9"),
        ({"sample_weight": np.zeros(203)}, "sample_weight must contain at least one non-zero"),
        ({"sample_weight": np.ones(5)}, "sample_weight has shape"),
        ({"sample_weight": np.ones((203, 2))}, "sample_weight should be"),
        ({"init_labels": spoilt(np.ones(203), 4, 2)}, "init_labels.* row 4"),
        ({"init_labels": spoilt(np.ones(203), 4, 0.5)}, "init_labels.* row 4"),
        ({"init_labels": [0, 1]}, "init_labels has shape"),
        ({"callback": 3}, "'callback'"),
    ],
)
def test_bad_fit_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        GaussianMixture(2).fit(X, **options)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("n_components", value) for value in (0, 2.5, "2", 204)],
        *[("tol", value) for value in (-1, np.nan, "fast", None)],
        *[("weights_init", value) for value in ([0.5, 0.6], [1.5, -0.5], [1], ["a", "b"])],
        *[("means_init", value) for value in (np.zeros((2, 2)), np.full((2, 3), np.nan))],
        ("precisions_init", np.ones((2, 3, 3))),
        ("precisions_init", np.tile(np.triu(np.ones((3, 3))) + np.eye(3), (2, 1, 1))),
        ("covariance_type", "banded"),
        ("reg_covar", -1e-6),
        ("max_iter", -1),
        ("n_init", 0),
        ("init_params", "best"),
        ("algorithm", "newton"),
        ("fixed", ["mean"]),
        ("prior", "flat"),
        ("max_eigenvalue_ratio", 0.5),
        ("warm_start", "yes"),
        ("random_state", "seed"),
        ("n_jobs", 0),
    ],
)
def test_bad_constructor_arguments_are_named(name, value):
    with pytest.raises(ValueError, match=name):
        GaussianMixture(**{"n_components": 2, name: value}).fit(X)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("means_", np.zeros((3, 3))),
        ("precisions_cholesky_", np.ones((2, 2, 2))),
        ("weights_", [-1, 2]),
    ],
)
def test_attributes_of_the_wrong_shape_never_reach_a_kernel(name, value):
    model = GaussianMixture(2, random_state=0).fit(X)
    setattr(model, name, value)
    with pytest.raises(ValueError, match=name):
        model.predict(X)


def test_a_model_too_large_for_memory_is_refused_with_a_way_out():
    wide = np.broadcast_to(np.arange(10.0)[:, None], (10, 100_000))
    with pytest.raises(MemoryError, match=r"100,000 columns needs about [\d,.]+ GB.*'diag'"):
        GaussianMixture(2).fit(wide)
