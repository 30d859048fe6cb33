"""Rows of hundreds of columns, shaped like embeddings of k topics."""

from typing import NamedTuple

import numpy as np

from .sizes import scaled

_OWN_AXES = 6
_AXIS_SIZE, _MEAN_SIZE = 0.4, 0.35  # in each column, beside noise of 1


class Shape(NamedTuple):
    n: int
    d: int
    k: int
    covariance_type: str

    def draw(self, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """Rows and their labels. Each cluster spreads wider on its own axes than the means do."""
        rng, n = np.random.default_rng(seed), scaled(self.n)
        means = rng.normal(scale=_MEAN_SIZE, size=(self.k, self.d))
        axes = rng.normal(scale=_AXIS_SIZE, size=(self.k, _OWN_AXES, self.d))
        labels, positions = rng.integers(self.k, size=n), rng.normal(size=(n, _OWN_AXES))
        X = rng.normal(means[labels])
        for axis in range(_OWN_AXES):
            X += positions[:, [axis]] * axes[labels, axis]
        return X, labels


SHAPES = {
    f"{shape.n}x{shape.d}-{shape.covariance_type}": shape
    for shape in (
        Shape(700, 256, 10, "full"),
        Shape(700, 384, 10, "full"),
        Shape(700, 512, 10, "tied"),
        Shape(20_000, 384, 20, "diag"),
        Shape(20_000, 128, 12, "full"),
    )
}
