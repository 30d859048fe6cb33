"""Plain EM from a given start."""

from functools import partial

from fastem import GaussianMixture

from .measure import let_threads_idle, peak_bytes, seconds_per_pass
from .units import NEGATIVE_LOG_LIKELIHOOD, unit
from .workloads import HUGE, PASSES, PRECISIONS, fit_passes


class Passes:
    params = (list(PASSES), PRECISIONS)
    param_names = ("workload", "precision")

    def setup(self, workload: str, precision: str) -> None:
        self.fit = partial(fit_passes, GaussianMixture, *PASSES[workload].prepare(precision))
        let_threads_idle()  # making the data woke the BLAS
        self.fit(1)  # compiles

    def time_ten_passes(self, *_: str) -> None:
        """With repeats, by which asv tells a slowdown from noise."""
        self.fit(10)

    @unit("seconds")
    def track_time_per_pass(self, *_: str) -> float:
        return seconds_per_pass(self.fit)

    @unit("bytes")
    def track_memory(self, *_: str) -> int:
        return peak_bytes(lambda: self.fit(2))

    @unit(NEGATIVE_LOG_LIKELIHOOD)
    def track_negative_log_likelihood(self, *_: str) -> float:
        return -float(self.fit(10).lower_bound_)


class HugeFit:
    def setup(self) -> None:
        self.fit = partial(fit_passes, GaussianMixture, *HUGE.prepare(), n_passes=2)
        self.fit()  # compiles

    @unit("bytes")
    def track_memory(self) -> int:
        return peak_bytes(self.fit)
