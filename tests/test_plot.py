import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import pyplot
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.spatial.distance import pdist
from skimage.color import rgb2lab
from sklearn.exceptions import NotFittedError

import fastem
from fastem import GaussianMixture, plot

WEIGHTS = np.array([0.7, 0.3])
MEANS = np.array([[0.0, 0.0, 1.0], [3.0, 2.0, -1.0]])
COVARIANCES = np.array([[[1, 0.6, 0], [0.6, 2, -0.5], [0, -0.5, 1]], np.diag([0.5, 0.3, 2])])


@pytest.fixture(autouse=True)
def _without_windows():
    pyplot.switch_backend("agg")
    yield
    pyplot.close("all")


@pytest.fixture
def model():
    return GaussianMixture.from_parameters(WEIGHTS, MEANS, COVARIANCES, random_state=0)


def squared_radii(patch, mean, covariance):
    z = patch.get_xy() - mean
    return (z * np.linalg.solve(covariance, z.T).T).sum(axis=1)


def area(line):
    return np.trapezoid(line.get_ydata(), line.get_xdata())


@given(st.floats(-0.999, 0.999), st.integers(-12, 12), st.floats(0.05, 0.999))
def test_an_ellipse_holds_its_level_in_any_units(correlation, exponent, level):
    units, shape = np.array([1, 10.0**exponent]), np.array([[1, correlation], [correlation, 1]])
    covariance = shape * units * units[:, None]
    model = GaussianMixture.from_parameters([1.0], [2 * units], [covariance], random_state=0)
    (patch,) = plot.scatter(model, model.sample(20)[0], level=level, ax=Figure().gca()).patches
    patch.set_xy(patch.get_xy() / units)
    limit = stats.chi2.ppf(level, 2)
    assert_allclose(squared_radii(patch, 2, shape), limit)
    x, y = patch.get_xy().T
    enclosed = abs(x[:-1] @ y[1:] - x[1:] @ y[:-1]) / 2
    assert enclosed == pytest.approx(np.pi * limit * np.sqrt(1 - correlation**2), rel=1e-3)


@pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])
@pytest.mark.parametrize("cls", [GaussianMixture, fastem.BayesianGaussianMixture])
def test_ellipses_of_each_covariance_type(model, cls, kind):
    X = model.sample(300)[0]
    fitted = cls(n_components=2, covariance_type=kind, random_state=0).fit(X)
    for c, patch in enumerate(plot.scatter(fitted, X, (2, 0)).patches):
        own = fitted.covariances_ if kind == "tied" else fitted.covariances_[c]
        matrix = (own if own.ndim == 2 else own * np.eye(3))[np.ix_([2, 0], [2, 0])]
        assert_allclose(squared_radii(patch, fitted.means_[c, [2, 0]], matrix), 5.991465)
    assert c == 1


def test_markers_blend_the_responsibilities(model):
    X = model.sample(200)[0]
    X[0, 1] = X[1, 2] = np.nan
    ax = Figure().gca()
    assert plot.scatter(model, X, ax=ax) is ax
    (markers,) = ax.collections
    assert_array_equal(markers.get_offsets(), X[1:, :2])
    assert_allclose(markers.get_facecolors()[:, :3], model.predict_proba(X)[1:] @ plot.colours(2))


def test_many_rows_become_an_image(model):
    ax = plot.scatter(model, model.sample(100_000)[0])
    (image,) = ax.images
    pixels, (left, right, bottom, top) = image.get_array(), image.get_extent()
    assert not ax.collections
    for (x, y, _), colour in zip(MEANS, plot.colours(2), strict=True):
        place = np.array([(y - bottom) / (top - bottom), (x - left) / (right - left)])
        pixel = pixels[tuple((place * pixels.shape[:2]).astype(int))]
        assert_allclose(pixel[:3], colour, atol=0.1)
        assert pixel[3] > 0.7
    assert pixels[0, -1, 3] == 0


def test_curves_have_the_areas_of_their_weights(model):
    X = model.sample(50_000)[0]
    ax = plot.histogram(model, X, 1)
    assert_allclose([area(line) for line in ax.lines], [*WEIGHTS, 1], atol=2e-3)
    x, y = ax.lines[0].get_data()
    assert_allclose(y, 0.7 * stats.norm.pdf(x, 0, np.sqrt(2)))
    heights, edges, _ = ax.patches[0].get_data()
    assert_allclose(heights * np.diff(edges), np.histogram(X[:, 1], edges)[0] / len(X))


def test_a_narrow_component_and_an_outlier_spoil_nothing(model):
    X = model.sample(5000)[0]
    X[0] = 1e6
    model.covariances_[1] *= 1e-10
    ax = plot.histogram(model, X)
    assert area(ax.lines[1]) == pytest.approx(0.3, abs=1e-3)
    assert ax.get_xlim()[1] < 10
    assert ax.get_ylim()[1] < 1


def test_weights_count_rows_and_nan_does_not(model):
    X, weights = model.sample(500)[0], np.arange(500) % 3
    X[::7, 0] = np.nan
    edges, seen = np.linspace(-6, 8, 15), ~np.isnan(X[:, 0])
    heights = plot.histogram(model, X, sample_weight=weights, bins=edges).patches[0].get_data()[0]
    assert_allclose(
        heights, np.histogram(X[seen, 0], edges, weights=weights[seen], density=True)[0]
    )
    markers = plot.scatter(model, X, sample_weight=weights).collections[0]
    assert len(markers.get_offsets()) == (seen & (weights > 0)).sum()


def test_bins_follow_the_grid_of_rounded_values(model):
    edges = plot.histogram(model, model.sample(3000)[0].round(1)).patches[0].get_data()[1]
    assert_allclose(edges * 10 % 1, 0.5)


@pytest.mark.parametrize("kind", ["poisson", "binomial", "bernoulli"])
def test_counts_get_probabilities(kind):
    rng = np.random.default_rng(0)
    p = rng.choice([0.2, 0.7], (1000, 1))
    estimator, X = {
        "poisson": (fastem.PoissonMixture(2), rng.poisson(12 * p)),
        "binomial": (fastem.BinomialMixture(2, n_trials=9), rng.binomial(9, p)),
        "bernoulli": (fastem.BernoulliMixture(2), rng.binomial(1, p, (1000, 4))),
    }[kind]
    ax = plot.histogram(estimator.set_params(random_state=0).fit(X), X)
    totals = [line.get_ydata().sum() for line in ax.lines]
    assert_allclose(totals, [*estimator.weights_, 1], atol=3e-3)
    shares = np.bincount(X[:, 0]) / len(X)
    assert_allclose(ax.patches[0].get_data()[0][: len(shares)], shares)


@pytest.mark.filterwarnings("error")
def test_pairs_with_column_names(model):
    frame = pd.DataFrame(model.sample(300)[0], columns=["a", "$ per $_", "c"])
    fitted = GaussianMixture(2, random_state=0).fit(frame)
    axes = plot.pairs(fitted, frame, ["c", "a", 1])
    axes[0, 0].figure.canvas.draw()
    assert [[ax.get_visible() for ax in row] for row in axes] == np.tri(3, dtype=bool).tolist()
    assert [ax.get_xlabel() for ax in axes[-1]] == ["c", "a", r"\$ per \$_"]
    assert_array_equal(axes[1, 0].collections[0].get_offsets(), frame[["c", "a"]])
    assert axes[0, 0].get_xlim() == axes[2, 0].get_xlim()
    assert area(axes[1, 1].lines[-1]) == pytest.approx(1, abs=0.01)
    given_axes = Figure().subplots(3, 3)
    assert plot.pairs(fitted, frame, axes=given_axes) is given_axes


def test_a_memory_map_is_not_loaded(model, tmp_path):
    np.save(tmp_path / "X.npy", np.tile(model.sample(1000)[0], (2000, 1)))
    X = np.load(tmp_path / "X.npy", mmap_mode="r")
    plot.pairs(model, X[:100])  # compiles
    tracemalloc.start()
    plot.pairs(model, X, max_rows=30_000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 3


def test_dask_gives_the_same_picture(model):
    X = model.sample(30_000)[0]
    lazy = pytest.importorskip("dask.array").from_array(X, chunks=(7000, 3))
    ours, expected = (plot.pairs(model, rows, (0, 1)) for rows in (lazy, X))
    assert_allclose(ours[0, 0].patches[0].get_data()[0], expected[0, 0].patches[0].get_data()[0])
    assert_allclose(ours[1, 0].images[0].get_array(), expected[1, 0].images[0].get_array())


def test_objective(model):
    fitted = GaussianMixture(2, algorithm="em", random_state=0).fit(model.sample(300)[0])
    values = np.array(fitted.lower_bounds_)
    x, y = plot.objective(fitted).lines[0].get_data()
    assert_array_equal([x, y], [np.arange(fitted.n_iter_) + 1, values])
    ax = plot.objective(fitted, gap=True, ax=plot.objective(fitted, gap=True), label="again")
    assert ax.get_yscale() == "log"
    assert_allclose(ax.lines[1].get_ydata()[:-1], values[-1] - values[:-1])
    assert not np.array_equal(*(line.get_color() for line in ax.lines))


def test_criterion(model):
    found = fastem.select(
        GaussianMixture(random_state=0),
        model.sample(400)[0],
        n_components=[3, 1, 2],
        covariance_types=["diag", "full"],
    )
    table = found.table_
    lines = {line.get_label(): line.get_xydata() for line in plot.criterion(found).lines}
    for row in table:
        assert [row.n_components, row.ranked_by] == lines[row.covariance_type][
            row.n_components - 1
        ].tolist()
    assert lines["best"].tolist() == [[found.best_.n_components, table.ranked_by.min()]]
    table.collapsed[0], table.claimed_log_likelihood[0] = True, -1e9
    lines = {line.get_label(): line.get_xydata() for line in plot.criterion(found, "aic").lines}
    assert lines["best"][0, 1] == pytest.approx((table.aic + table.ranked_by - table.bic)[1:].min())
    assert lines["collapsed"][0, 0] == 3
    with pytest.raises(ValueError, match="'name'"):
        plot.criterion(found, "heldout")


@pytest.mark.parametrize("n", [300, 30_000])
def test_states(n):
    rng = np.random.default_rng(0)
    X = rng.normal(5.0 * (np.arange(n) // 30 % 3 == 0))[:, None]
    hmm, lengths = fastem.GaussianHMM(2, random_state=0).fit(X[:300]), [100, n - 100]
    path, ax = hmm.predict(X, lengths), plot.states(hmm, X, lengths)
    for state, ribbon in enumerate(ax.patches):
        top, edges, bottom = ribbon.get_data()
        assert (top - bottom) @ np.diff(edges) * 10 == pytest.approx((path == state).sum())
    assert state == 1
    assert ax.lines[-1].get_xdata()[0] == 99.5
    assert len(ax.images) == (n > 20_000)
    (markers,) = plot.states(hmm, X, lengths, window=(50, 120)).collections
    assert_array_equal(markers.get_offsets(), np.column_stack([np.arange(50, 120), X[50:120]]))
    assert_allclose(markers.get_facecolors()[:, :3], plot.colours(2)[path[50:120]])
    with pytest.raises(ValueError, match="'window'"):
        plot.states(hmm, X, window=(5, n + 1))


# Linear RGB as seen without red, green or blue cones (Machado, Oliveira and Fernandes, 2009).
@pytest.mark.parametrize(
    "vision",
    [
        np.eye(3),
        [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
        [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
        [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
    ],
)
def test_colours_stay_apart_for_colour_blind_readers(vision):
    seen = (plot.colours(8) ** 2.2 @ np.transpose(vision)).clip(0, 1) ** (1 / 2.2)
    assert pdist(rgb2lab(seen)).min() > 12


def test_bad_input_is_named_before_a_figure_opens(model):
    X = model.sample(50)[0]
    for name, value in {"columns": (0, 3), "level": 1, "max_rows": 0}.items():
        with pytest.raises(ValueError, match=name):
            plot.scatter(model, X, **{name: value})
    for name, value in {"column": "a", "bins": [2, 1]}.items():
        with pytest.raises(ValueError, match=name):
            plot.histogram(model, X, **{name: value})
    with pytest.raises(ValueError, match="expecting 3 features"):
        plot.histogram(model, X[:, 0:1])
    with pytest.raises(NotFittedError):
        plot.pairs(GaussianMixture(), X)
    with pytest.raises(TypeError, match="hidden Markov"):
        plot.states(model, X)
    with pytest.raises(TypeError, match="Got PPCA"):
        plot.histogram(fastem.PPCA(1).fit(X), X)
    X[7, 1] = np.inf
    with pytest.raises(ValueError, match="row 7, column 1"):
        plot.scatter(model, X)
    assert not pyplot.get_fignums()
