"""Bayesian, constrained and incomplete Gaussian mixtures, skipped work, and the BIC search."""

import fastem

from .measure import seconds_per_pass
from .units import unit
from .variants import COSTS, SKIPPING, selection_rows, skewed_column

_FITS = {
    f"{name}, {shape}": prepare
    for shape, group in (COSTS | SKIPPING).items()
    for name, prepare in group.items()
    if name in ("Bayesian", "VVE", "10% missing independently", "separated")
}


class Variants:
    params = (list(_FITS),)
    param_names = ("variant",)
    timeout = 180

    @unit("seconds")
    def track_time_per_pass(self, variant: str) -> float:
        return seconds_per_pass(_FITS[variant]())


class Searches:
    timeout = 180

    def setup(self) -> None:
        self.column, self.arguments = skewed_column()
        self.rows = selection_rows()
        self.time_bayesian_fit()  # compiles
        fastem.select(fastem.GaussianMixture(), self.rows, n_components=2, covariance_types="all")

    def time_bayesian_fit(self) -> None:
        fastem.BayesianGaussianMixture(**self.arguments).fit(self.column)

    def time_bic_search(self) -> None:
        fastem.select(fastem.GaussianMixture(random_state=0), self.rows, covariance_types="all")
