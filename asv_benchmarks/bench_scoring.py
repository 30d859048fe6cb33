"""The methods of a fitted model, on many rows."""

from functools import partial

from fastem import GaussianMixture

from .measure import peak_bytes
from .units import unit
from .workloads import LARGE, PRECISIONS, SCORING_METHODS, fit_passes


class Scoring:
    params = (SCORING_METHODS, PRECISIONS)
    param_names = ("method", "precision")

    def setup(self, method: str, precision: str) -> None:
        X, start = LARGE.prepare(precision)
        self.call = partial(getattr(fit_passes(GaussianMixture, X, start, 1), method), X)
        self.call()  # compiles

    def time_call(self, *_: str) -> None:
        self.call()

    @unit("bytes")
    def track_memory(self, *_: str) -> int:
        return peak_bytes(self.call)
