"""What mixtures and hidden Markov models share: the search for a start, and going on from a fit."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

from fastem.engine import schemes
from fastem.engine.model import Model
from fastem.engine.newton import adaptive
from fastem.engine.run import Run, Schedule, Scheme
from fastem.engine.search import Explorer, Search
from fastem.engine.stopping import n_observations
from fastem.estimators import edits, memory
from fastem.estimators.arguments import is_auto
from fastem.estimators.base import EMEstimator
from fastem.inference import flaws
from fastem.models import twins
from fastem.models.many.explorer import GrowingExplorer
from fastem.models.mixture import Mixture, MixtureParameters
from fastem.sources import Random, Source

# Float64 copies of the parameters at the peak of a fit, as measured.
_COPIES_IN_EM, _COPIES_TO_ACCELERATE, _COPIES_TO_SEARCH = 20, 40, 40
_BYTES_PER_PAIR = 12  # of components, to find those that are alike
_BYTES_PER_COLUMN = 800  # of a tile, and of the survey


class ComponentEstimator(EMEstimator):
    """An estimator of ``n_components`` components of one family."""

    n_components: int

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "n_parameters_" in state and "_checksums" not in state:  # a fit by release 0.1.0
            edits.record(self)

    def _check_memory(self, *needs: memory.Need) -> None:
        k = int(self.n_components)
        pairs = memory.Need(_BYTES_PER_PAIR * k * k, f"{k:,} components", "Use fewer.")
        memory.check(self, pairs, *needs)

    def _bytes_per_parameter(self) -> int:
        copies = _COPIES_IN_EM
        if self.n_components > 1:
            copies += _COPIES_TO_SEARCH * is_auto(self.n_init)
            copies += _COPIES_TO_ACCELERATE * self._is_accelerated()
        return 8 * copies

    def _components_need(self, n_values: int, source: Source, advice: str) -> memory.Need:
        """For components that have so many values in all."""
        k, d = self.n_components, source.n_columns
        n_bytes = self._bytes_per_parameter() * n_values + _BYTES_PER_COLUMN * d
        return memory.Need(n_bytes, f"{k:,} component(s) on {d:,} columns", advice)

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
    ) -> Run:
        """The best run from the explorer's starts. If ``settled``, its first is the only one."""
        settled = settled or self.max_iter == 0
        has_rivals = not settled and self.n_components > 1
        scheme = schemes.plain if self.algorithm in ("em", "hard") else self._accelerated()
        on_bound = False
        if isinstance(explorer, GrowingExplorer) and scheme is not schemes.plain:
            if on_bound := schedule.scheme is scheme and is_auto(self.tol):
                schedule = dataclasses.replace(schedule, scheme=explorer.schemes.exact)
            scheme = explorer.schemes.on_bound

        search = Search(
            model,
            source,
            explorer,
            schedule,
            rng,
            scheme,
            converge_on_samples=not settled and is_auto(self.tol) and self.algorithm != "online",
            repair=repair and has_rivals,
            on_bound=on_bound,
        )
        if not is_auto(self.n_init):
            return search.restart(1 if settled else int(self.n_init))
        return search.race(move) if has_rivals else search.restart(1)

    def _overriding(
        self, given: Any, model: Mixture, source: Source, rng: Callable[[], Random]
    ) -> Callable[[MixtureParameters], MixtureParameters]:
        """Puts the given values into a start. By default, identical ones are then separated."""
        is_placed = given.centres is not None or given.components is not None
        may_part = is_placed and is_auto(self.tol) and self.max_iter and model.family.n_parameters
        alike = twins.identical(given.fields.values(), self.n_components) if may_part else []

        def override(params: MixtureParameters) -> MixtureParameters:
            params = params._replace(components=params.components._replace(**given.fields))
            return twins.separated(model, params, alike, source, rng()) if alike else params

        return override

    def _note_flaws(
        self, run: Run, model: Any, params: Any, statistics: Any, more: Iterable[str] = ()
    ) -> None:
        """``params`` and ``statistics`` are those of the components, as a mixture."""
        names = getattr(self, "feature_names_in_", range(run.source.n_columns))
        columns = [f"column {name!r}" for name in names]
        found = flaws.flaws(model, params, statistics, run.source, columns)
        self._flaws = [*found, *more, *flaws.strays(run.n_strays)]
        self._n_observations = n_observations(run.source)

    def _accelerated(self) -> Scheme:
        return adaptive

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
