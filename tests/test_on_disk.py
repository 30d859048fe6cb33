"""Memory maps, Zarr and HDF5 give the fit of the same rows in memory, a batch at a time."""

import tracemalloc

import h5py
import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from fastem import BayesianGaussianMixture, GaussianMixture, select
from fastem.sources import ArraySource, base
from tests.blobs import assert_same_fit, blobs, plain_em

pytestmark = pytest.mark.filterwarnings("ignore:Best performing initialization")


@pytest.fixture(autouse=True)
def _small_batches(monkeypatch):
    monkeypatch.setattr(base, "_BATCH_BYTES", 2**15)


@pytest.fixture(params=["memmap", "zarr", "hdf5", "contiguous hdf5"])
def store(request, tmp_path):
    with h5py.File(tmp_path / "all.h5", "w") as file:

        def put(values, name="X"):
            chunks = (700, 2)[: values.ndim]
            if request.param == "memmap":
                (tmp_path / name).write_bytes(b"odd" + values.tobytes())  # so it is not aligned
                return np.memmap(tmp_path / name, values.dtype, "r", 3, values.shape)
            if request.param == "zarr":
                return zarr.create_array(tmp_path / name, data=values, chunks=chunks)
            chunked = request.param == "hdf5"
            return file.create_dataset(name, data=values, chunks=chunks if chunked else None)

        yield put


@pytest.mark.parametrize(
    ("kind", "missing"),
    [(GaussianMixture, 0), (GaussianMixture, 0.1), (BayesianGaussianMixture, 0)],
)
def test_plain_em_with_weights_and_labels_on_disk(store, kind, missing):
    X, labels = blobs(4000, missing=missing)
    weights = np.random.default_rng(0).integers(0, 4, len(X), np.int16)
    on_disk = plain_em(kind).fit(
        store(X), sample_weight=store(weights, "w"), init_labels=store(labels, "labels")
    )
    assert_same_fit(on_disk, plain_em(kind).fit(X, sample_weight=weights, init_labels=labels))


@pytest.mark.parametrize("dtype", ["u1", "i8", ">i4", "f2", ">f4", ">f8"])
def test_any_numeric_type(store, dtype):
    X, labels = blobs(3000)
    X = (8 * X + 100).astype(dtype)
    clean = X.astype(np.float32 if dtype == ">f4" else np.float64)
    found, wanted = (plain_em().fit(rows, init_labels=labels) for rows in (store(X), clean))
    assert found.means_.dtype == clean.dtype
    assert_same_fit(found, wanted, 1e-4 if dtype == ">f4" else 1e-9)


def test_default_fit_scores_and_selection(store):
    X, _ = blobs(30_000, missing=0.05)
    stored = store(X)
    model = GaussianMixture(3, random_state=0).fit(stored)
    wanted = GaussianMixture(3, random_state=0).fit(X).score(X)
    assert model.score(stored) == pytest.approx(wanted, abs=1e-4)
    for method in (model.predict, model.predict_proba, model.score_samples, model.impute):
        assert_allclose(method(stored), method(X), atol=1e-12)
    chosen = select(GaussianMixture(random_state=0), store(X[:2000], "few"), n_components=[2, 3])
    assert chosen.best_.n_components == 3


def test_errors_name_the_row_in_the_file(store):
    X, _ = blobs(4000)
    model, weights = plain_em().fit(X), np.ones(len(X))
    weights[3100] = -1
    with pytest.raises(ValueError, match=r"sample_weight .* row 3100"):
        model.fit(store(X, "clean"), sample_weight=store(weights, "w"))
    with pytest.raises(ValueError, match="but X has 4000 rows"):
        model.fit(X, sample_weight=store(weights[:999], "short"))
    X[3500, 1] = np.inf
    stored = store(X)
    for method in (model.fit, model.partial_fit, model.predict):
        with pytest.raises(ValueError, match="row 3500, column 1"):
            method(stored)


@pytest.mark.parametrize("dtype", ["f4", ">f4"])
@pytest.mark.parametrize("algorithm", ["auto", "online"])
def test_a_fit_holds_no_copy(tmp_path, monkeypatch, dtype, algorithm):
    monkeypatch.setattr(base, "_BATCH_BYTES", 2**20)
    X = np.tile(blobs(20_000, d=8)[0].astype(dtype), (100, 1)).astype(dtype)
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    model = GaussianMixture(3, covariance_type="diag", algorithm=algorithm, random_state=0)
    model.fit(mapped[:30_000])  # compiles
    tracemalloc.start()
    model.fit(mapped)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 2


def test_more_rows_than_fit_in_32_bits():
    """Only the rows after row 2³¹ are not zero."""
    n_rows = 2**31 + 1000
    X = np.zeros((n_rows, 1), np.uint8)  # untouched pages take no memory
    X[-1000:] = 200
    model = GaussianMixture(
        covariance_type="diag", tol=1, reg_covar=0, max_iter=1,
        weights_init=[1], means_init=[[0]], precisions_init=[[1]],
    ).fit(X)  # fmt: skip
    assert model.means_.item() == pytest.approx(200 * 1000 / n_rows, rel=1e-9)


@given(st.integers(1, 20_000), st.integers(0, 9))
def test_shuffling_yields_every_row_once(n_rows, seed):
    index = np.arange(n_rows)
    source = ArraySource({"X": np.tile(index[:, None], 8), "sample_weight": index})
    pools = list(source.shuffled(np.random.default_rng(seed)))
    rows = np.concatenate([pool.X[:, 0] for pool in pools])
    assert_array_equal(np.sort(rows), index)
    assert_array_equal(np.concatenate([pool.weights for pool in pools]), rows)
    if n_rows > 1000:
        assert all(abs(pool.X.mean() / n_rows - 0.5) < 0.05 for pool in pools)
