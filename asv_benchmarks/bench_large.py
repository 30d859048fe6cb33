"""Online EM, and passes over rows that are not in a NumPy array."""

from functools import partial

import dask.array as da
import zarr

from fastem import GaussianMixture

from .large import one_epoch, pass_seconds, streamed
from .measure import peak_bytes
from .units import NEGATIVE_LOG_LIKELIHOOD, unit
from .workloads import LARGE, fit_passes


class Online:
    params = (["epoch", "partial_fit"],)
    param_names = ("route",)

    def setup(self, route: str) -> None:
        self.X, self.start = LARGE.prepare()
        fit = one_epoch if route == "epoch" else partial(streamed, batch_rows=10_000)
        self.fit = partial(fit, self.X, self.start)
        self.model = self.fit()  # compiles

    def time_fit(self, _: str) -> None:
        self.fit()

    @unit("bytes")
    def track_memory(self, _: str) -> int:
        return peak_bytes(self.fit)

    @unit(NEGATIVE_LOG_LIKELIHOOD)
    def track_negative_log_likelihood(self, _: str) -> float:
        return -self.model.score(self.X)


class Chunked:
    params = (["zarr", "dask"],)
    param_names = ("container",)

    def setup(self, container: str) -> None:
        X, self.start = LARGE.prepare()
        wrap = zarr.array if container == "zarr" else da.from_array
        self.rows = wrap(X, chunks=(len(X) // 8, LARGE.d))
        fit_passes(GaussianMixture, self.rows, self.start, 1)  # compiles

    @unit("seconds")
    def track_time_per_pass(self, _: str) -> float:
        return float(pass_seconds(self.rows, self.start).min())

    @unit("bytes")
    def track_memory(self, _: str) -> int:
        return peak_bytes(partial(fit_passes, GaussianMixture, self.rows, self.start, 2))
