"""Mixtures of counts and categories: plain EM from a given start, and default fits."""

from functools import partial

import fastem

from .discrete_workloads import PASSES
from .measure import peak_bytes, seconds_per_pass
from .units import NEGATIVE_LOG_LIKELIHOOD, unit
from .workloads import fit_passes


class Counts:
    params = list(PASSES)[1:]
    param_names = ("workload",)

    def setup(self, workload: str) -> None:
        estimator_class = getattr(fastem, PASSES[workload].class_name)
        self.X, start = PASSES[workload].prepare()
        self.fit = partial(fit_passes, estimator_class, self.X, start)
        shape = {name: value for name, value in start.items() if not name.endswith("_init")}
        self.default = estimator_class(**shape, random_state=0)
        self.default.fit(self.X[:2000])  # compiles

    @unit("seconds")
    def track_time_per_pass(self, _: str) -> float:
        return seconds_per_pass(self.fit)

    @unit("bytes")
    def track_memory(self, _: str) -> int:
        return peak_bytes(lambda: self.fit(2))

    def time_default_fit(self, _: str) -> None:
        self.default.fit(self.X)

    @unit(NEGATIVE_LOG_LIKELIHOOD)
    def track_negative_log_likelihood(self, _: str) -> float:
        return -self.default.fit(self.X).score(self.X)
