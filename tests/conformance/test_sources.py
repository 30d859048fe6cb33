"""Where the rows live changes nothing."""

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import zarr

from fastem.sources import base
from tests.conformance.checks import assert_same_fit


def memory_mapped(path, values):
    np.save(path.with_suffix(".npy"), values)
    return np.load(path.with_suffix(".npy"), mmap_mode="r")


def in_zarr(path, values):
    return zarr.create_array(path, data=values, chunks=(400, *values.shape[1:]))


def in_dask(path, values):
    return da.from_array(values, chunks=((700, 1, 799), *values.shape[1:]))


def in_pandas(path, values):
    return pd.DataFrame(values) if values.ndim == 2 else pd.Series(values)


def strided_and_swapped(path, values):
    swapped = values.astype(values.dtype.newbyteorder())
    return np.asfortranarray(swapped.repeat(2, axis=0))[::2]


@pytest.mark.parametrize("store", [memory_mapped, in_zarr, in_dask, in_pandas, strided_and_swapped])
def test_sources_agree(case, data, store, tmp_path, monkeypatch):
    monkeypatch.setattr(base, "_BATCH_BYTES", 2**14)  # so that these few rows make many batches
    data = data.with_rows(sample_weight=np.random.default_rng(0).exponential(size=len(data.X)))
    expected = case.steps(data, 3)
    stored = data.stored(lambda name, values: store(tmp_path / name, values))
    with dask.config.set(scheduler="threads"):
        model = case.steps(stored, 3)
        responsibilities = case.responsibilities(model, stored)
        score = case.mean_log_likelihood(model, stored)
    assert_same_fit(case, model, expected)
    np.testing.assert_allclose(responsibilities, case.responsibilities(expected, data), atol=1e-9)
    assert score == pytest.approx(case.mean_log_likelihood(expected, data), rel=1e-9)
