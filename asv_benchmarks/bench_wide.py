"""Default fits on hundreds of columns."""

import warnings

from sklearn.metrics import adjusted_rand_score

from fastem import CollapseWarning, GaussianMixture

from .measure import peak_bytes
from .units import unit
from .wide import SHAPES


class WideFit:
    params = (list(SHAPES),)
    param_names = ("shape",)

    def setup(self, name: str) -> None:
        warnings.simplefilter("ignore", CollapseWarning)  # of fewer rows than columns
        shape = SHAPES[name]
        self.X, self.labels = shape.draw()
        self.model = GaussianMixture(shape.k, covariance_type=shape.covariance_type, random_state=0)
        self.model.fit(self.X)  # compiles

    def time_fit(self, _: str) -> None:
        self.model.fit(self.X)

    @unit("bytes")
    def track_memory(self, _: str) -> int:
        return peak_bytes(lambda: self.model.fit(self.X))

    @unit("1 - adjusted Rand index")
    def track_disagreement(self, _: str) -> float:
        return 1 - float(adjusted_rand_score(self.labels, self.model.predict(self.X)))
