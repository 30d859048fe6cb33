"""Whole fits with nothing set but the number of components."""

from fastem import GaussianMixture

from .default_fits import PROBLEMS
from .measure import peak_bytes
from .units import NEGATIVE_LOG_LIKELIHOOD, unit
from .workloads import PRECISIONS


class DefaultFit:
    params = (list(PROBLEMS), PRECISIONS)
    param_names = ("data", "precision")

    def setup(self, data: str, precision: str) -> None:
        problem = PROBLEMS[data]
        self.X = problem.load().astype(precision, copy=False)
        self.model = GaussianMixture(problem.k, random_state=0).fit(self.X)  # compiles

    def time_fit(self, *_: str) -> None:
        self.model.fit(self.X)

    @unit("bytes")
    def track_memory(self, *_: str) -> int:
        return peak_bytes(lambda: self.model.fit(self.X))

    @unit(NEGATIVE_LOG_LIKELIHOOD)
    def track_negative_log_likelihood(self, *_: str) -> float:
        return -float(self.model.score(self.X))
