"""Baum-Welch, scoring and decoding."""

from functools import partial

from fastem import GaussianHMM

from .measure import peak_bytes, seconds_per_pass
from .sequences import WORKLOADS, Workload, fit_passes
from .units import NEGATIVE_LOG_LIKELIHOOD, unit


class BaumWelch:
    params = (list(WORKLOADS),)
    param_names = ("workload",)

    def setup(self, workload: str) -> None:
        self.X, self.lengths, start = WORKLOADS[workload].prepare()
        self.fit = partial(fit_passes, self.X, self.lengths, start)
        self.model = self.fit(1)  # compiles
        self.model.decode(self.X[:10])

    @unit("seconds")
    def track_time_per_pass(self, _: str) -> float:
        return seconds_per_pass(self.fit)

    def time_score(self, _: str) -> None:
        self.model.score(self.X, self.lengths)

    def time_decode(self, _: str) -> None:
        self.model.decode(self.X, self.lengths)

    @unit("bytes")
    def track_memory(self, _: str) -> int:
        return peak_bytes(lambda: self.fit(2))


class DefaultHMMFit:
    def setup(self) -> None:
        workload = Workload(200, 1_000)
        X, lengths, _ = workload.prepare()
        self.fit = partial(GaussianHMM(workload.k, random_state=0).fit, X, lengths)
        self.model = self.fit()  # compiles

    def time_fit(self) -> None:
        self.fit()

    @unit(NEGATIVE_LOG_LIKELIHOOD)
    def track_negative_log_likelihood(self) -> float:
        return -float(self.model.lower_bound_)
