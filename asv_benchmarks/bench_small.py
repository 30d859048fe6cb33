"""Calls so small that their overhead is all that counts."""

from fastem import GaussianMixture

from .units import NEGATIVE_LOG_LIKELIHOOD, unit
from .workloads import iris_fits

X, FITS = iris_fits()


class IrisFit:
    params = (list(FITS),)
    param_names = ("fit",)

    def setup(self, fit: str) -> None:
        self.model = GaussianMixture(**FITS[fit]).fit(X)  # compiles

    def time_fit(self, _: str) -> None:
        self.model.fit(X)

    @unit(NEGATIVE_LOG_LIKELIHOOD)
    def track_negative_log_likelihood(self, _: str) -> float:
        return -float(self.model.score(X))


class OneRow:
    def setup(self) -> None:
        self.model = GaussianMixture(**FITS["default"]).fit(X)
        self.model.predict(X[:1])  # compiles

    def time_predict(self) -> None:
        self.model.predict(X[:1])
