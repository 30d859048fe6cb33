"""Latent classes: levels of any kind, incomplete tables, and the kernels at every size."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastem
from fastem import CategoricalMixture

pytestmark = pytest.mark.filterwarnings("error", "ignore::fastem.IdentifiabilityWarning")

WORDS = np.array(["ash", "birch", "cedar"])
NAMES = list("abcd")


@pytest.fixture(scope="module")
def codes():
    rng = np.random.default_rng(0)
    probs = np.array([[0.7, 0.2, 0.1], [0.1, 0.2, 0.7]])[rng.integers(2, size=(300, 1))]
    return rng.multinomial(1, probs, (300, 4)).argmax(axis=2)


def fitted(X, **options):
    return CategoricalMixture(2, random_state=0, **options).fit(X)


@given(st.integers(2, 400), st.integers(1, 19), st.sampled_from([0, 0.2]), st.booleans())
def test_any_shape_agrees_with_the_reference(n, k, missing, consecutive):
    rng = np.random.default_rng(n)
    sizes = rng.choice([1, 2, 3, 8, 150], rng.integers(1, 7))
    model = CategoricalMixture()
    model.categories_ = [
        np.arange(size) - 2 if consecutive else np.sort(rng.normal(size=size)) for size in sizes
    ]
    model.weights_ = rng.dirichlet(np.full(k, 5))
    model.probs_ = [rng.dirichlet(np.ones(size), k) for size in sizes]
    X = np.column_stack([rng.choice(column, n) for column in model.categories_]).astype(float)
    X[1:][rng.random(X[1:].shape) < missing] = np.nan
    gaps = fastem.validate(model, X, sample_weight=rng.exponential(size=n))
    assert np.max(list(gaps.values())) < 1e-9, gaps


def mixed_frame(codes):
    frame = pd.DataFrame(codes, columns=NAMES)
    return frame.assign(a=WORDS[codes[:, 0]], b=frame.b.astype("Int64"), c=frame.c / 2)


FORMS = {
    "shifted": lambda codes: codes - 1,
    "gaps": lambda codes: codes**2 * 1000,
    "float32": lambda codes: (codes / 10).astype(np.float32),
    "beyond floats": lambda codes: codes + 2**60,
    "text": lambda codes: WORDS[codes],
    "bytes": lambda codes: WORDS.astype("S")[codes],
    "list": lambda codes: WORDS[codes].tolist(),
    "pandas": lambda codes: pd.DataFrame(WORDS[codes], columns=NAMES),
    "categorical": lambda codes: pd.DataFrame(WORDS[codes], columns=NAMES, dtype="category"),
    "mixed": mixed_frame,
    "wide and float": lambda codes: pd.DataFrame(codes + 2**60, columns=NAMES).assign(
        d=codes[:, 3] / 2
    ),
    "mixed list": lambda codes: mixed_frame(codes).to_numpy().tolist(),
    "dates": lambda codes: pd.DataFrame(np.datetime64("2020-01-01") + codes),
    "polars": lambda codes: pl.DataFrame(WORDS[codes], schema=NAMES),
    "polars numbers": lambda codes: pl.DataFrame(codes, schema=NAMES),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_any_form_of_the_levels_gives_the_same_fit(codes, form):
    X, wanted = form(codes), fitted(codes)
    model = fitted(X)
    np.testing.assert_allclose(model.probs_, wanted.probs_, atol=1e-12)
    np.testing.assert_allclose(model.predict_proba(X[:7]), wanted.predict_proba(codes[:7]))
    drawn, drawn_codes = model.sample(50)[0], wanted.sample(50)[0]
    for j, categories in enumerate(model.categories_):
        assert list(drawn[:, j]) == list(categories[drawn_codes[:, j]])


@pytest.mark.parametrize("blank", [None, np.nan, pd.NA])
@pytest.mark.parametrize("wrap", [np.asarray, np.ndarray.tolist, pd.DataFrame])
def test_any_blank_is_missing(codes, blank, wrap):
    holes = np.random.default_rng(1).random(codes.shape) < 0.2
    cells = WORDS.astype(object)[codes]
    cells[holes] = blank
    wanted = fitted(np.where(holes, np.nan, codes))
    np.testing.assert_allclose(fitted(wrap(cells)).probs_, wanted.probs_, atol=1e-12)


def test_masked_cells_are_missing(codes):
    holes = np.random.default_rng(1).random(codes.shape) < 0.2
    wanted = fitted(np.where(holes, np.nan, codes)).probs_
    for cells in (codes, WORDS[codes]):
        np.testing.assert_allclose(
            fitted(np.ma.array(cells, mask=holes)).probs_, wanted, atol=1e-12
        )


@pytest.mark.parametrize("order", [["low", "mid", "high"], [3, 1, 2]])
def test_a_pandas_categorical_keeps_its_order(codes, order):
    frame = pd.DataFrame({j: pd.Categorical.from_codes(codes[:, j], order) for j in range(4)})
    model = fitted(frame)
    assert list(model.categories_[0]) == order
    np.testing.assert_allclose(model.probs_, fitted(codes).probs_, atol=1e-12)
    np.testing.assert_array_equal(model.predict(np.array(order)[codes]), model.predict(frame))


def test_a_rare_level_is_found_among_many_rows():
    X = np.random.default_rng(0).integers(3, size=(50_000, 2))
    X[12_345, 1] = 40
    model = CategoricalMixture().fit(X)
    assert [list(column) for column in model.categories_] == [[0, 1, 2], [0, 1, 2, 40]]
    assert model.probs_[1][0, 3] == pytest.approx(1 / 50_000)


@pytest.mark.parametrize(
    ("form", "level", "message"),
    [
        ("shifted", 2, "2 at row 5, column 3"),
        ("shifted", -2, "-2 at row 5, column 3"),
        ("gaps", 2000, "2000 at row 5, column 3"),
        ("text", "elm", "'elm' at row 5, column 3"),
        ("pandas", "elm", "'elm' at row 5, column 'd'"),
    ],
)
def test_an_unseen_level_is_named(codes, form, level, message):
    X = FORMS[form](codes)
    model = fitted(X)
    getattr(X, "iloc", X)[5, 3] = level
    for method in (model.predict, model.score, model.partial_fit):
        with pytest.raises(ValueError, match=f"unknown level.*{message}"):
            method(X)


def test_given_categories_leave_room_for_later_levels(codes):
    model = fitted(np.minimum(codes, 1), categories=[[0, 1, 2]] * 4)
    np.testing.assert_array_equal(model.probs_[0][:, 2], 0)
    model.partial_fit(codes)
    assert model.weights_ @ model.probs_[0][:, 2] > 0.1
    with pytest.raises(ValueError, match="unknown level"):
        fitted(codes, categories=[[0, 1]] * 4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"categories": [[0, 1, 2]]}, "categories"),
        ({"categories": [[0, 1, 1, 2]] * 4}, "distinct"),
        ({"probs_init": [np.full((2, 3), 1 / 3)] * 3}, "probs_init"),
        ({"probs_init": [np.full((2, 2), 1 / 2)] * 4}, r"probs_init\[0\].*shape"),
        ({"probs_init": [np.full((2, 3), 1 / 2)] * 4}, r"probs_init\[0\].*normalized"),
    ],
)
def test_bad_arguments_are_named(codes, options, message):
    with pytest.raises(ValueError, match=message):
        fitted(codes, **options)


def test_a_column_with_nothing_observed_is_named():
    with pytest.raises(ValueError, match="Column 1"):
        fitted([["a", None], ["b", None]])


def test_an_incomplete_table_has_its_closed_form():
    """Two classes saturate a 2 × 2 table. With only b ever missing, p(a, b) = p(a) p(b | a)."""
    cells = np.array([[0, 0], [0, 1], [1, 0], [1, 1], [0, np.nan], [1, np.nan]])
    model = CategoricalMixture(2, tol=1e-14, algorithm="accelerated", random_state=0)
    model.fit(cells, sample_weight=[100, 50, 75, 75, 30, 60])
    wanted = np.array([180 * 2 / 3, 180 / 3, 210 / 2, 210 / 2]) / 390
    np.testing.assert_allclose(np.exp(model.score_samples(cells[:4])), wanted, atol=1e-6)


def test_a_table_may_have_fewer_cells_than_classes():
    cells, counts = [["a", "x"], ["b", "y"]], [30, 10]
    with pytest.warns(fastem.CollapseWarning, match="empty|identical"):
        model = CategoricalMixture(3, random_state=0).fit(cells, sample_weight=counts)
    np.testing.assert_allclose(np.exp(model.score_samples(cells)), [0.75, 0.25], atol=1e-4)
