"""How good the answers of default fits are, on real and on dirty data."""

from statistics import median

from .answers import PROBLEMS
from .sizes import SCALE
from .units import unit

_SEEDS = range(max(1, round(10 * SCALE)))


class Answers:
    params = list(PROBLEMS)[:: 1 if SCALE == 1 else 8]
    param_names = ("problem",)

    def setup(self, name: str) -> None:
        self.problem = PROBLEMS[name]()
        self.fits = [self.problem.fit(seed) for seed in _SEEDS]

    def time_fit(self, _: str) -> None:
        self.problem.fit(0)

    @unit("nats")
    def track_worst_negative_claim(self, _: str) -> float:
        return -min(map(self.problem.claim, self.fits))

    @unit("1 - adjusted Rand index")
    def track_misclustering(self, _: str) -> float:
        if self.problem.labels is None:
            return float("nan")
        return 1 - median(map(self.problem.adjusted_rand, self.fits))
