"""Per-row arrays stay with their rows, though Dask orders those anew in every shuffle."""

import gc
import os
import signal
import types

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask.dataframe.dask_expr import _shuffle
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose

import fastem
from fastem import BinomialMixture, CensoredMixture, GaussianMixture, MixtureOfExperts
from fastem.estimators import inputs
from fastem.sources import dask as dask_source

pytestmark = pytest.mark.filterwarnings(
    "ignore:Best performing initialization", "ignore:X does not have valid feature names"
)

REFUSAL = "rows of {} cannot be paired with those of X"


def table(n=2000):
    """Every column depends on x, so no result survives a wrong pairing."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=n)
    trials = np.where(x > 0, 50, 5)
    columns = {
        "key": rng.permutation(n),
        "x": x,
        "y": 3 * x + rng.normal(size=n) / 10,
        "w": np.exp(x),
        "label": (x > 0).astype(int),
        "trials": trials,
        "hits": rng.binomial(trials, 0.8),
        "upper": x,
        "start": x - 1 - rng.random(n),
    }
    return pd.DataFrame(columns)


def merged(rows, **options):
    keys = dd.from_pandas(pd.DataFrame({"key": np.arange(len(rows)), "z": 1.0}), npartitions=4)
    return dd.from_pandas(rows, npartitions=4).merge(keys, on="key", **options)


ROWS = table()
REORDERED = {
    "merge": merged,
    "shuffle": lambda rows: dd.from_pandas(rows, npartitions=4).shuffle("key"),
    "tied sort": lambda rows: (
        dd.from_pandas(rows, npartitions=4).assign(tie=lambda f: f.key % 9).sort_values("tie")
    ),
    "tasks": lambda rows: merged(rows, shuffle_method="tasks"),
}


@pytest.fixture(autouse=True)
def fickle_shuffles(monkeypatch):
    """The order of arrival at a local shuffle differs always, not just when threads race."""
    collect = _shuffle.collect
    monkeypatch.setattr(_shuffle, "collect", lambda *a: collect(*a).sample(frac=1))


@pytest.fixture(params=["in memory", "too large"])
def size(request, monkeypatch):
    if request.param == "too large":
        monkeypatch.setattr(dask_source, "_LOCAL_PIN_BYTES", 0)


def slope(X, y, **options):
    return MixtureOfExperts(1).fit(X, y, **options).coef_.item()


def fit(f):
    return slope(f[["x"]], f.y, sample_weight=f.assign(v=2 * f.w).v)


def labelled(f):
    model = GaussianMixture(2, max_iter=1, tol=0)
    return model.fit(f[["x"]], sample_weight=f.w, init_labels=f.label).means_


def labelled_by_a_model(f):
    labels = GaussianMixture(2, random_state=0).fit(ROWS[["y"]]).predict(f[["y"]])
    return GaussianMixture(2, max_iter=1, tol=0).fit(f[["x"]], init_labels=labels).means_


def streamed(f):
    return MixtureOfExperts(1).partial_fit(f[["x"]], f.y).partial_fit(f[["x"]], f.y, f.w).sigmas_


def experts():
    return MixtureOfExperts(1).fit(ROWS[["x"]], ROWS.y, ROWS.w)


def scored(f):
    X, model = f[["x"]], experts()
    return model.bic(X, f.y, f.w), np.asarray(model.log_densities(X, f.y)).sum()


def r_squared(f):
    return experts().score(f[["x"]], f.y, f.w)


def errors(f):
    return experts().standard_errors(f[["x"]], f.y, f.w).coef


def binomial(f):
    model = BinomialMixture(1).fit(f[["hits"]], sample_weight=f.w, trials=f.trials)
    return model.probs_.item(), np.asarray(model.score_samples(f[["hits"]], trials=f.trials)).sum()


def truncated(f):
    model = CensoredMixture(1, distribution="normal", truncation=(f.start, None), tol=0, max_iter=2)
    return model.fit(f[["x", "upper"]], sample_weight=f.w, init_labels=f.label * 0).means_


def selected(f):
    return fastem.select(MixtureOfExperts(), f[["x"]], f.y, f.w, n_components=[1]).table_.bic


def own_model(f):
    def e_step(b, rows, sample_weight):
        x, y = rows["x"], rows["y"]
        sums = sample_weight @ (x * y), sample_weight @ (x * x)
        return sums, -sample_weight @ (y - b * x) ** 2 / 2

    model = types.SimpleNamespace(e_step=e_step, m_step=lambda sums, _: sums[0] / sums[1])
    forms = (f[["x", "y"]], {"x": f.x, "y": f.y})
    return [fastem.em(model, data, 0.0, sample_weight=f.w).params for data in forms]


USES = [
    fit,
    labelled,
    labelled_by_a_model,
    streamed,
    scored,
    r_squared,
    errors,
    binomial,
    truncated,
    selected,
    own_model,
]


def assert_as_in_memory(use, frame):
    assert_allclose(use(frame), use(ROWS), rtol=0.05 if use is streamed else 1e-6)


@pytest.mark.parametrize("use", USES)
def test_every_method_keeps_rows_together(use, size):
    assert_as_in_memory(use, merged(ROWS))


@pytest.mark.parametrize("reorder", REORDERED.values(), ids=REORDERED)
def test_every_reordering_keeps_rows_together(reorder):
    assert_as_in_memory(fit, reorder(ROWS))


def test_every_pass_sees_the_rows_in_one_order(size):
    frame = merged(ROWS)
    source = inputs.make_source(inputs.as_numbers(frame[["x"]], "X", 2), frame.w).pinned()
    first, second = source.whole(), source.attach(y=1.0).pinned().whole()
    assert_allclose(first.X, second.X)
    assert_allclose(second.weights, np.exp(first.X[:, 0]))


def test_the_bootstrap_keeps_its_weights_with_their_rows(size):
    frame, model = merged(ROWS), experts()
    options = {"method": "bootstrap", "n_resamples": 30, "random_state": 0}
    found = model.standard_errors(frame[["x"]], frame.y, frame.w, **options).coef
    wanted = model.standard_errors(ROWS[["x"]], ROWS.y, ROWS.w).coef
    assert 0.5 < found.item() / wanted.item() < 2  # wrong pairs give thirty times as much


def test_rows_too_large_for_memory_are_shuffled_once_and_leave_no_file(monkeypatch, tmp_path):
    monkeypatch.setattr(dask_source, "_LOCAL_PIN_BYTES", 0)
    reads, totals, files = [], [], []
    frame = merged(ROWS).map_partitions(lambda part: reads.append(1) or part)
    for max_iter in (1, 4):
        reads.clear()
        with dask.config.set(temporary_directory=str(tmp_path)):
            GaussianMixture(2, tol=0, max_iter=max_iter).fit(
                frame[["x"]], callback=lambda _: files.extend(tmp_path.glob("fastem-*/*"))
            )
        totals.append(len(reads))
    gc.collect()
    assert 0 < totals[0] == totals[1]
    assert files
    assert not list(tmp_path.glob("fastem-*"))


def test_slices_of_one_array_stay_together(size):
    array = merged(ROWS)[["x", "y"]].to_dask_array()
    assert slope(array[:, :1], array[:, 1]) == pytest.approx(slope(ROWS[["x"]], ROWS.y))


def test_arrays_in_another_order_are_refused():
    frame, model = merged(ROWS), experts()
    before, X = model.coef_.copy(), frame[["x"]]
    for pair in [
        (X.to_dask_array(lengths=True), frame.y.to_dask_array(lengths=True)),
        (X, frame.y.to_dask_array()),
        (X, frame.y.compute()),
        (X.compute(), frame.y),
        (X.persist(), frame.y),
    ]:
        for call in (model.fit, model.partial_fit, model.bic):
            with pytest.raises(ValueError, match=REFUSAL.format("y")):
                call(*pair)
    assert (model.coef_ == before).all()
    idle = types.SimpleNamespace(e_step=lambda *_: (0.0, 0.0), m_step=lambda *_: 0.0)
    with pytest.raises(ValueError, match=REFUSAL.format("array 1")):
        fastem.em(idle, (frame.x, ROWS.y), 0.0)


def test_select_refuses_an_array_in_memory_beside_a_shuffle():
    with pytest.raises(ValueError, match=REFUSAL.format("y")):
        fastem.select(MixtureOfExperts(), merged(ROWS)[["x"]], ROWS.y.tolist(), n_components=[1])


def test_a_persisted_frame_pairs_with_anything():
    frame = merged(ROWS).persist()
    X, wanted = frame[["x"]].to_dask_array(), slope(ROWS[["x"]], ROWS.y)
    for y in (frame.y, frame.y.to_dask_array(), frame.y.compute()):
        assert slope(X, y) == pytest.approx(wanted)


def test_joins_of_files_that_dask_would_regroup(tmp_path):
    """It reads more files into a partition when it needs fewer of their columns."""
    dd.from_pandas(ROWS, npartitions=12).to_parquet(tmp_path)
    keys = dd.from_pandas(ROWS[["key"]].sort_values("key", ignore_index=True), npartitions=6)
    frame = dd.read_parquet(tmp_path).merge(keys, shuffle_method="tasks", broadcast=False)
    X = frame[list(ROWS)]
    rows = inputs.make_source(inputs.as_numbers(X, "X", 2), frame.w).whole()
    assert_allclose(rows.weights, rows.X[:, list(ROWS).index("w")])
    with pytest.raises(ValueError, match=REFUSAL.format("sample_weight")):
        GaussianMixture().fit(X.to_dask_array(), sample_weight=frame.w.to_dask_array())


def test_only_the_chosen_columns_of_a_file_are_read(tmp_path, monkeypatch):
    from dask.dataframe.io.parquet.arrow import ArrowDatasetEngine as Engine

    dd.from_pandas(ROWS, npartitions=2).to_parquet(tmp_path)
    read, seen = Engine.read_partition, set()

    def spy(*arguments, **options):
        seen.update(part := read(*arguments, **options))
        return part

    monkeypatch.setattr(Engine, "read_partition", spy)
    frame = dd.read_parquet(tmp_path)
    slope(frame[["x"]], frame.y)
    assert seen == {"x", "y"}


class TestCluster:
    @pytest.fixture(scope="class")
    @classmethod
    def client(cls):
        cluster = LocalCluster(
            host="127.0.0.1",
            dashboard_address=None,
            processes=True,
            n_workers=2,
            threads_per_worker=1,
        )
        with cluster, Client(cluster) as client:
            yield client

    @pytest.mark.parametrize("use", [fit, scored, selected, own_model])
    def test_rows_stay_together(self, client, use):
        assert_as_in_memory(use, merged(ROWS))

    @pytest.mark.parametrize("reorder", ["merge", "shuffle"])
    def test_arrays_shuffled_apart_are_refused(self, client, reorder):
        frame = REORDERED[reorder](ROWS)
        with pytest.raises(ValueError, match=REFUSAL.format("y")):
            slope(frame[["x"]].to_dask_array(), frame.y.to_dask_array())

    def test_rows_stay_together_when_a_worker_dies(self, client):
        killed = []

        def kill_one(_):
            if not killed:
                holdings = client.has_what()
                holder = max(holdings, key=lambda worker: len(holdings[worker]))
                killed.append(client.run(os.getpid, workers=[holder])[holder])
                os.kill(killed[0], getattr(signal, "SIGKILL", signal.SIGTERM))

        def means(f, callback):
            options = {"sample_weight": f.w, "init_labels": f.label, "callback": callback}
            return GaussianMixture(2, tol=0, max_iter=4).fit(f[["x"]], **options).means_

        assert_allclose(means(merged(ROWS), kill_one), means(ROWS, None))
        assert killed
