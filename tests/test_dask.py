"""Dask collections, on the local scheduler and on a cluster of worker processes."""

import os
import pickle
import signal
import subprocess
import sys

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal

from fastem import BayesianGaussianMixture, GaussianMixture, select
from fastem.kernels import gaussian_diagonal, threads, transfer
from fastem.sources.dask import DaskSource
from tests.blobs import assert_same_fit, blobs, plain_em

pytestmark = pytest.mark.filterwarnings("ignore:Best performing initialization")

UNEVEN = ((0, 1, 1500, 0, 2499), (2, 1))
MODELS = [(GaussianMixture, 0), (GaussianMixture, 0.1), (BayesianGaussianMixture, 0)]


def refuse_to_compute(*_, **__):
    raise AssertionError("something was computed")


def layouts(X):
    uneven = da.from_array(X, UNEVEN)
    frame = pd.DataFrame(X)
    return {
        "uneven": uneven,
        "many": da.from_array(X, (60, 3)),
        "unknown": uneven.map_blocks(np.copy, chunks=((np.nan,) * 5, (2, 1))),
        "frame": dd.from_pandas(frame, npartitions=3),
    }


@pytest.mark.parametrize("layout", ["uneven", "many", "unknown", "frame"])
@pytest.mark.parametrize(("kind", "missing"), MODELS)
def test_plain_em_equals_that_in_memory(layout, kind, missing):
    X, labels = blobs(4000, missing=missing)
    weights = np.random.default_rng(0).random(len(X))
    found = plain_em(kind).fit(
        layouts(X)[layout], sample_weight=da.from_array(weights, 900), init_labels=labels
    )
    assert_same_fit(found, plain_em(kind).fit(X, sample_weight=weights, init_labels=labels))


@pytest.mark.parametrize("layout", ["uneven", "unknown", "frame"])
def test_scores_are_lazy(layout):
    X, _ = blobs(4000, missing=0.1)
    model, rows = plain_em().fit(X), layouts(X)[layout]
    methods = (model.predict, model.predict_proba, model.score_samples, model.impute)
    with dask.config.set(scheduler=refuse_to_compute):
        results = [method(rows) for method in methods]
    expected = [method(X) for method in methods]
    assert model.bic(rows, sample_weight=2.0) == pytest.approx(model.bic(X, sample_weight=2.0))
    model.means_ += 1  # too late to matter
    for lazy, wanted in zip(results, expected, strict=True):
        assert isinstance(lazy, da.Array)
        assert lazy.dtype == wanted.dtype
        assert_allclose(lazy.compute(), wanted, atol=1e-12)


def test_chunks_of_unknown_size_draw_apart():
    model = plain_em().fit(blobs(500)[0])
    blank = dd.from_pandas(pd.DataFrame(np.full((40, 3), np.nan)), npartitions=4)
    assert len(np.unique(model.impute(blank, draw=True).compute())) == 120


@pytest.mark.filterwarnings("ignore::fastem.CollapseWarning")
def test_frames_keep_names_and_missing_cells():
    X, labels = blobs(2000, missing=0.05)
    X[:, 0], X[:, 2] = X[:, 0].round(), X[:, 2] > 4
    frame = pd.DataFrame(X, columns=list("abc")).astype({"a": "Int32", "b": "Float64", "c": bool})
    lazy = dd.from_pandas(frame.assign(w=2), npartitions=3)
    found = plain_em().fit(lazy[list("abc")], sample_weight=lazy.w, init_labels=labels)
    assert_same_fit(found, plain_em().fit(X, sample_weight=2.0, init_labels=labels))
    assert_array_equal(found.feature_names_in_, list("abc"))
    with pytest.raises(ValueError, match="feature names should match"):
        found.predict(lazy[list("cba")])
    with pytest.raises(ValueError, match="Column 'b' should hold real numbers"):
        found.fit(lazy.astype({"b": str}))


def test_masked_cells_are_missing():
    X, labels = blobs(2000, missing=0.1)
    masked = da.ma.masked_equal(da.from_array(np.nan_to_num(X, nan=-99), (700, 3)), -99)
    assert_same_fit(*(plain_em().fit(rows, init_labels=labels) for rows in (masked, X)))


@pytest.mark.parametrize("layout", ["uneven", "unknown"])
def test_errors_name_the_row_in_the_whole(layout):
    X, _ = blobs(4000)
    model = plain_em().fit(X)
    X[3500, 1] = np.inf
    for call in (model.fit, model.score, lambda rows: model.predict(rows).compute()):
        with pytest.raises(ValueError, match="row 3500, column 1"):
            call(layouts(X)[layout])
    with pytest.raises(ValueError, match="but X has 4000 rows"):
        model.fit(layouts(X)[layout], sample_weight=np.ones(5))


def test_no_rows_and_false_shapes_are_refused():
    X, _ = blobs(4000)
    model, rows = plain_em().fit(X), da.from_array(X, (1000, 3))
    for call in (model.fit, model.score):
        with pytest.raises(ValueError, match="non-empty"):
            call(rows[rows[:, 0] > 1e9])
        with pytest.raises(ValueError, match=r"A chunk of X has shape \(1000, 6\)"):
            call(rows.map_blocks(lambda block: np.tile(block, 2), dtype=float))


def test_online_em_equals_that_in_memory():
    X, labels = blobs(20_000)
    options = {"algorithm": "online", "max_iter": 1}
    fits = [
        plain_em(**options).fit(rows, init_labels=labels) for rows in (X, da.from_array(X, 7000))
    ]
    assert_same_fit(fits[0].partial_fit(X), fits[1].partial_fit(da.from_array(X, 7000)))


def test_reading_some_rows_computes_only_their_chunks():
    X, computed = np.arange(50.0)[:, None], []

    def spy(block, block_id):
        computed.append(block_id[0])
        return block

    rows = da.from_array(X, ((10, 0, 10, 10, 10, 10), 1)).map_blocks(spy, meta=X[:0])
    with dask.config.set(scheduler="synchronous"):
        batch = DaskSource.aligning({"X": rows}).read([slice(8, 12), slice(14, 20), slice(40, 41)])
    assert_array_equal(batch.X, X[np.r_[8:12, 14:20, 40]])
    assert set(computed) - {1} == {0, 2, 5}


def test_tasks_use_one_thread():
    source = DaskSource.aligning({"X": da.ones((10, 1), chunks=5)})
    with threads.team(2), dask.config.set(scheduler="synchronous"):
        assert list(source.map(lambda _: threads.threads_for(1e12, 100))) == [1, 1]


def test_stages_reach_a_new_process():
    stages = [transfer.load.using(x="y"), gaussian_diagonal.density_stage(True, True)]
    code = (
        "import pickle, sys\n"
        "print([(s.operands, s.kinds) for s in pickle.loads(sys.stdin.buffer.read())])"
    )
    output = subprocess.check_output([sys.executable, "-c", code], input=pickle.dumps(stages))
    assert output.decode().strip() == str([(s.operands, s.kinds) for s in stages])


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

    @pytest.mark.parametrize(("kind", "missing"), MODELS)
    def test_plain_em_equals_that_in_memory(self, client, kind, missing):
        X, labels = blobs(4000, missing=missing)
        rows = da.from_array(X, UNEVEN)
        found, wanted = (plain_em(kind).fit(data, init_labels=labels) for data in (rows, X))
        assert_same_fit(found, wanted)
        assert_array_equal(found.predict(rows).compute(), wanted.predict(X))

    def test_only_a_sample_travels(self, client, monkeypatch):
        rng, n_rows = da.random.default_rng(0), 1_000_000
        centres = 6.0 * rng.integers(0, 2, (n_rows, 1), chunks=(n_rows // 2, 1))
        rows = centres + rng.standard_normal((n_rows, 16), chunks=(n_rows // 2, 16))
        gather, received = client.gather, []

        def metered(*arguments, **options):
            results = gather(*arguments, **options)
            received.append(len(pickle.dumps(results)))
            return results

        monkeypatch.setattr(client, "gather", metered)
        estimator = GaussianMixture(covariance_type="diag", random_state=0)
        best = select(estimator, rows, n_components=[2]).best_
        assert_allclose(np.sort(best.means_, axis=0), [[0] * 16, [6] * 16], atol=0.02)
        assert 10**6 < sum(received) < rows.nbytes / 8

    def test_killing_a_worker_changes_nothing(self, client):
        X, labels = blobs(4000)
        rows, killed = da.from_array(X, (500, 3)), []

        def kill_one(model):
            if model.n_iter_ == 2:
                holdings = client.has_what()
                holder = max(holdings, key=lambda worker: len(holdings[worker]))
                killed.append(client.run(os.getpid, workers=[holder])[holder])
                os.kill(killed[0], getattr(signal, "SIGKILL", signal.SIGTERM))

        calm = plain_em(max_iter=5).fit(rows, init_labels=labels)
        hit = plain_em(max_iter=5).fit(rows, init_labels=labels, callback=kill_one)
        assert len(killed) == 1
        assert killed[0] not in client.run(os.getpid).values()
        assert_same_fit(hit, calm, 0)
