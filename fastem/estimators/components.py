"""What mixtures and hidden Markov models share: the search for a start, and going on from a fit."""

from typing import Any

from fastem.engine import schemes
from fastem.engine.model import Model
from fastem.engine.run import Run
from fastem.engine.search import Explorer, Schedule, Search, best_of
from fastem.estimators.arguments import is_auto
from fastem.estimators.base import AUTO_TOL, EMEstimator
from fastem.sources import Random, Source


class ComponentEstimator(EMEstimator):
    """An estimator of ``n_components`` components of one family."""

    n_components: int

    def _explore(
        self,
        model: Model,
        source: Source,
        explorer: Explorer,
        schedule: Schedule,
        rng: Random,
        *,
        settled: bool,
        repair: bool,
        move: bool,
        hurried: bool = False,
        n_searches: int = 1,
    ) -> Run:
        """The best run from the explorer's starts. If ``settled``, its first is the only one."""
        settled = settled or self.max_iter == 0
        has_rivals = not settled and self.n_components > 1
        scheme = schemes.plain if self.algorithm in ("em", "hard") else self._accelerated()

        def search(schedule: Schedule) -> Run:
            search = Search(
                model,
                source,
                explorer,
                schedule,
                rng,
                scheme,
                converge_on_samples=not settled
                and is_auto(self.tol)
                and self.algorithm != "online",
                repair=repair and has_rivals,
                hurried=hurried,
            )
            if not is_auto(self.n_init):
                return search.restart(1 if settled else int(self.n_init))
            return search.race(move) if has_rivals else search.restart(1)

        return best_of(n_searches, search, schedule, AUTO_TOL)

    def _check_resumable(self, family: Any, source: Source) -> None:
        self._check_width(family, source)
        if family.n_components != self.n_components:
            raise ValueError(
                f"Cannot continue a fit of {family.n_components} components with"
                f" n_components={self.n_components}. Clone the estimator to start afresh."
            )

    def _check_width(self, family: Any, source: Source) -> None:
        if source.n_columns != family.n_columns:
            raise ValueError(
                f"X has {source.n_columns} features, but {type(self).__name__} is expecting"
                f" {family.n_columns} features as input."
            )
