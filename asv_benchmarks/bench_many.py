"""Default fits of many components."""

import warnings

from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score

from .many import FAMILIES, PATCH_FITS, clusters, patch_fit
from .units import NEGATIVE_LOG_LIKELIHOOD, unit


class _DefaultFit:
    timeout = 600

    def prepare(self) -> None:
        warnings.simplefilter("ignore")
        clone(self.model).set_params(n_components=20, max_iter=2).fit(self.X[:30_000])  # compiles

    def time_fit(self, *_: object) -> None:
        self.model.fit(self.X)


class Patches(_DefaultFit):
    params = (list(PATCH_FITS),)
    param_names = ("model",)

    def setup(self, name: str) -> None:
        self.model, self.X = patch_fit(*PATCH_FITS[name])
        self.prepare()

    @unit(NEGATIVE_LOG_LIKELIHOOD)
    def track_negative_log_likelihood(self, _: str) -> float:
        return -self.model.fit(self.X).score(self.X)


class Clusters(_DefaultFit):
    params = (FAMILIES, [64, 512])
    param_names = ("estimator", "k")

    def setup(self, name: str, k: int) -> None:
        self.model, self.X, self.labels = clusters(name, k)
        self.prepare()

    @unit("1 - adjusted Rand index")
    def track_disagreement(self, *_: object) -> float:
        return 1 - float(adjusted_rand_score(self.labels, self.model.fit(self.X).predict(self.X)))
