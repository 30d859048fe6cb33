"""Frames of every library, and lists, give what the clean array gives."""

import datetime
import decimal
import subprocess
import sys
import types

import dask.array as da
import dask.dataframe as dd
import matplotlib.figure
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.utils import estimator_checks, validation

import fastem
from fastem import CategoricalHMM, CategoricalMixture, GaussianMixture, MixtureOfExperts
from fastem.estimators import inputs

pytestmark = pytest.mark.filterwarnings("error")

LIBRARIES = {
    "pandas": lambda table: table.to_pandas(integer_object_nulls=True),
    "pandas on arrow": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.from_arrow,
    "pyarrow": lambda table: table,
}


@pytest.fixture(params=LIBRARIES)
def frame(request):
    """Makes a frame from lists or arrays."""
    return lambda **columns: LIBRARIES[request.param](pa.table(columns))


NUMBERS = {
    "float": ([1.5, None, 3], pa.float64()),
    "small": ([1, None, 3], pa.int8()),
    "large": ([2**60 + 1, None, 3], pa.int64()),
    "whole": ([1, 2, 3], pa.uint16()),
    "flag": ([True, False, True], pa.bool_()),
    "gappy flag": ([True, None, False], pa.bool_()),
    "decimal": ([decimal.Decimal("1.5"), None, decimal.Decimal(3)], pa.decimal128(5, 2)),
    "numerals": (["1.5", None, "3"], pa.string()),
    "blank": ([None] * 3, pa.null()),
}


@pytest.mark.parametrize("names", [*([name] for name in NUMBERS), list(NUMBERS)], ids=str)
def test_columns_are_read_as_numbers(frame, names):
    table = frame(**{name: pa.array(*NUMBERS[name]) for name in names})
    wanted = np.array([NUMBERS[name][0] for name in names], object).T.astype(float)
    found = inputs.as_numbers(table, "X", 2)
    assert_array_equal(found, wanted)
    assert found.dtype != np.float32
    assert_array_equal(inputs.as_numbers(table[names[0]], "y", 1), wanted[:, 0])


def test_a_frame_of_one_type_is_not_copied():
    X = np.ones((5, 3), np.float32)
    assert np.shares_memory(inputs.as_numbers(pd.DataFrame(X, copy=False), "X", 2), X)


def test_series_serve_as_per_row_arrays(frame):
    rng = np.random.default_rng(0)
    x, y, w = rng.normal(size=50), rng.normal(size=50), rng.integers(1, 4, 50)
    table = frame(x=x, y=y, w=w)
    found = MixtureOfExperts().fit(frame(x=x), table["y"], table["w"])
    assert_array_equal(found.coef_, MixtureOfExperts().fit(x[:, None], y, w).coef_)


DAY = datetime.date(2020, 1, 1)
LEVELS = {
    "text": pa.array(["ash", "birch", "cedar", None]),
    "dictionary": pa.array(["ash", "birch", "cedar", None]).dictionary_encode(),
    "identifiers": pa.array([2**60, 2**60 + 1, 2**60 + 2, None]),
    "unsigned": pa.array([1, 2**64 - 2, 2**64 - 1, None], pa.uint64()),
    "floats": pa.array([0.5, 1.5, 2.5, np.nan]),
    "dates": pa.array([*(DAY + datetime.timedelta(i) for i in range(3)), None]),
}


@pytest.mark.parametrize("kind", [CategoricalMixture, CategoricalHMM])
@pytest.mark.parametrize("levels", LEVELS.values(), ids=LEVELS)
def test_levels_stay_distinct_beside_a_null(frame, levels, kind):
    codes = np.random.default_rng(0).choice(4, (60, 2), p=[0.1, 0.2, 0.4, 0.3])
    wanted = kind(1).fit(clean := np.where(codes == 3, np.nan, codes))
    for other in (levels, pa.array([0, 1, 2, None])):
        table = frame(a=levels.take(codes[:, 0]), b=other.take(codes[:, 1]))
        model = kind(1).fit(table)
        assert model.categories_[0].tolist() == levels.to_pylist()[:3]
        assert_allclose(model.probs_, wanted.probs_)
        assert model.score(table) == pytest.approx(wanted.score(clean))


@pytest.mark.parametrize(
    "column",
    [
        pd.cut([1, 5, 9, np.nan], 3),
        pd.period_range("2020", periods=3).append(pd.PeriodIndex([None], freq="D")),
        pd.Series(["a"] * 200 + [2**60, 2**60 + 1, None], dtype=object),
        pd.array([2**60, 2**60 + 1, 2**60 + 2, None], "Int64"),
        pd.Categorical([2**60, 2**60 + 1, 2**60 + 2, None]),
        pd.Categorical(["c", "a", "b", None], categories=list("dcab")),
    ],
    ids=lambda column: str(column.dtype),
)
def test_the_types_that_only_pandas_has(column):
    found = CategoricalMixture().fit(pd.DataFrame({("a", 1): column})).categories_[0]
    assert len(found) == 3
    assert set(found.tolist()) == set(pd.Series(column).dropna().tolist())


IDS = np.array([[2**60, 0], [2**60 + 1, 1], [7, 1], [2**60 + 2, 0]])


@pytest.mark.parametrize(
    "rows",
    [
        np.ma.masked_equal(IDS, 7),
        list(np.ma.masked_equal(IDS, 7)),
        [[np.nan if a == 7 else a, b] for a, b in IDS.tolist()],
        [[a, b / 2] for a, b in IDS.tolist() if a != 7],
        pl.DataFrame({"a": pl.Series([2**60, 2**60 + 1, None, 2**60 + 2], dtype=pl.Int128)}),
    ],
)
def test_large_identifiers_are_never_rounded(rows):
    assert CategoricalMixture().fit(rows).categories_[0].tolist() == [2**60 + i for i in range(3)]


@pytest.mark.parametrize("kind", [pa.string(), pa.int64(), pa.float64()])
def test_a_column_of_nulls_is_missing(frame, kind):
    model = CategoricalMixture().fit(frame(a=["x", "y"], b=pa.array([1, 2]).cast(kind)))
    blank = frame(a=["x"], b=pa.array([None], kind))
    assert model.score(blank) == pytest.approx(np.log(0.5))


def test_large_identifiers_stay_distinct_beside_a_fraction():
    levels = [0.5, 2**60, 2**60 + 1]
    assert CategoricalMixture().fit([[v] for v in levels]).categories_[0].tolist() == levels


def test_large_identifiers_in_dask_are_refused_by_column():
    lazy = dd.from_pandas(pd.DataFrame(IDS, columns=["id", "flag"]))
    with pytest.raises(ValueError, match=r"2\*\*53.*column 'id'"):
        CategoricalMixture().fit(lazy)


def batch_of(data):
    """What `em` hands to a model."""
    seen = []
    model = types.SimpleNamespace(
        e_step=lambda _, batch: (seen.append(batch) or 0.0, 0.0), m_step=lambda *_: 0.0
    )
    fastem.em(model, data, 0.0)
    return seen[-1]


@pytest.mark.parametrize("wrap", [list, tuple])
def test_masks_survive_a_list_of_rows(wrap):
    codes = np.random.default_rng(0).integers(4, size=(200, 2))
    masked, clean = np.ma.masked_equal(codes, 3), np.where(codes == 3, np.nan, codes)
    assert_array_equal(*(GaussianMixture().fit(X).means_ for X in (wrap(masked), clean)))
    for rows in (masked, masked.astype(str), masked.astype(object)):
        assert_allclose(*(CategoricalMixture().fit(X).probs_ for X in (wrap(rows), clean)))
        assert_array_equal(inputs.as_numbers(wrap(rows), "X", 2), clean)
    assert_array_equal(inputs.as_numbers(wrap(masked[:, 0]), "y", 1), clean[:, 0])
    assert_array_equal(batch_of(list(masked)).mask, masked.mask)


def test_em_takes_a_frame_as_a_dict(frame):
    batch = batch_of(frame(n=[1, 2], name=["a", "b"]))
    assert {key: values.tolist() for key, values in batch.items()} == {
        "n": [1, 2],
        "name": ["a", "b"],
    }


def test_names_are_read_without_scikit_learn(frame, monkeypatch):
    """Its older releases see no names in some frames."""
    monkeypatch.setattr(validation, "_get_feature_names", lambda _: None)
    a, b = np.random.default_rng(0).integers(5, size=(2, 50))
    for kind in (GaussianMixture, CategoricalMixture, fastem.PPCA, fastem.PoissonHMM):
        model = kind(1).fit(frame(a=a, b=b))
        assert model.feature_names_in_.tolist() == ["a", "b"]
        with pytest.raises(ValueError, match="same order"):
            model.score(frame(b=b, a=a))


def test_names_are_compared_as_in_scikit_learn():
    estimator_checks.check_dataframe_column_names_consistency("PPCA", fastem.PPCA(1))
    X = np.random.default_rng(0).normal(size=(20, 2))
    named = pd.DataFrame(X, columns=["a", "b"])
    with pytest.warns(UserWarning, match="X does not have valid feature names"):
        GaussianMixture().fit(named).predict(X)
    with pytest.warns(UserWarning, match="X has feature names"):
        GaussianMixture().fit(X).predict(named)
    with pytest.raises(TypeError, match="string names"):
        GaussianMixture().fit(named.rename(columns={"a": 0}))


@pytest.mark.parametrize(
    "column",
    [
        [datetime.datetime(2020, 1, day) for day in (1, 2)],
        [datetime.datetime(2020, 1, day, tzinfo=datetime.UTC) for day in (1, 2)],
        [DAY, DAY],
        [datetime.timedelta(1)] * 2,
        [[1, 2], [3, 4]],
        ["one", "two"],
    ],
    ids=lambda column: type(column[0]).__name__,
)
def test_a_column_of_something_else_is_named(frame, column):
    with pytest.raises((TypeError, ValueError), match=r"Invalid X.*olumn 'when'"):
        GaussianMixture().fit(frame(a=[1.0, 2.0], when=column))


def test_other_frames_that_cannot_be_read_say_why():
    times = pd.DataFrame({"a": [1.0, 2], "when": pd.to_datetime(["2020", "2021"])})
    for X, message in [
        (dd.from_pandas(times), "Column 'when' should hold real numbers.*datetime"),
        (times.assign(when=1j), "Column 'when' should hold real numbers.*complex"),
        (pl.from_pandas(times).lazy(), "X is a lazy polars frame. Collect it"),
        (times[["a"]][:0], "0 sample"),
        (times[[]], "0 feature"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            GaussianMixture().fit(X)


@pytest.mark.parametrize("declared", [object, float])
def test_chunks_of_objects_are_read_as_numbers(declared):
    X = np.random.default_rng(0).normal(size=(40, 2))
    cells = X.astype(object)
    cells[[3, 25], 1], X[[3, 25], 1] = [None, pd.NA], np.nan

    def lazy():
        return da.from_array(cells, (20, 2)).map_blocks(np.copy, meta=np.empty((0, 0), declared))

    model = GaussianMixture().fit(X)
    assert_allclose(GaussianMixture().fit(lazy()).means_, model.means_)
    assert_allclose(model.score_samples(lazy()).compute(), model.score_samples(X))
    cells[22, 1] = "n/a"
    with pytest.raises(ValueError, match="chunk of X: text 'n/a' at row 2, column 1"):
        model.fit(lazy())


def test_a_dask_frame_may_hold_objects_and_give_its_index():
    table = pd.DataFrame({"flag": [1, 0, 1]}, index=[1, 2, 4])
    lazy = dd.from_pandas(table, 2).map_partitions(lambda part: part.astype(object))
    found = GaussianMixture().fit(lazy, sample_weight=lazy.index)
    assert found.means_.item() == pytest.approx(5 / 7)


def test_plots_read_frames(frame):
    a, b = np.random.default_rng(0).normal(size=(2, 100))
    model, pictures = GaussianMixture().fit(frame(a=a, b=b)), []
    for X in (frame(a=a, b=b), pd.DataFrame({"a": a, "b": b})):
        ax = matplotlib.figure.Figure().subplots()
        fastem.plot.histogram(model, X, column="b", ax=ax)
        pictures.append((ax.get_xlabel(), ax.get_xlim(), ax.get_ylim()))
    assert pictures[0] == pictures[1]
    with pytest.raises(ValueError, match="same order"):
        fastem.plot.histogram(model, frame(b=b, a=a), ax=ax)


def test_a_bare_import_leaves_narwhals_alone():
    code = "import sys, fastem; assert 'narwhals' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
