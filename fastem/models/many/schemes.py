"""The steps of a mixture of many components: on a lower bound, and then exact."""

import dataclasses
import itertools
import math
import mmap
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastem.engine.model import Point
from fastem.engine.run import Run, Step
from fastem.engine.search.settings import SETTINGS
from fastem.engine.stopping import n_observations, remaining_gain_below, resolution
from fastem.models.many.momentum import Progress, with_momentum
from fastem.models.many.neighbourhoods import LEFT_OUT, Grouping, P
from fastem.models.mixture import Mixture, MixtureParameters
from fastem.sources import ArraySource, Batch, Source

LATEST = "latest point"  # under which a source keeps that of the last run on the bound

# Neighbourhoods go stale quickly at first. In passes:
_FIRST_INTERVAL, _INTERVAL_SHARE, _LONGEST_INTERVAL = P('I0',3), P('IS',0.25), P('IM',16)
_FIRST_SURVEY, _SURVEY_GROWTH = P('F0',16), P('FS',4)
_GLANCE_ROWS = 256
_MOST_MAPPED_BYTES = 2**30  # blocks read rows out of order, which a disk would not bear


def can_be_grouped(source: Source) -> bool:
    """Whether all rows can be read at random."""
    X: Any = source.columns["X"]
    if not (isinstance(source, ArraySource) and source.is_in_place):
        return False
    memory = X
    while getattr(memory, "base", None) is not None:
        memory = memory.base
    return not isinstance(memory, mmap.mmap) or X.nbytes <= _MOST_MAPPED_BYTES


@dataclasses.dataclass(frozen=True)
class Schemes:
    precision: np.dtype  # the lowest that the family and the weights allow
    max_passes: int

    def on_bound(
        self, model: Mixture, source: Source, params: MixtureParameters, memory: Any = None
    ) -> Iterator[Step]:
        """Steps within neighbourhoods, for which the rows are regrouped every so often."""
        if not can_be_grouped(source):
            yield from with_momentum(model, source, params)
            return
        # As fine as the final run's, if these were all the rows.
        tol = resolution(source, model.n_parameters) * n_observations(source) / source.n_rows
        batch, passes = source.whole(), itertools.count(1)
        model = dataclasses.replace(model, precision=self._precision(model, params, batch, tol))
        grouping = Grouping(model, batch, np.arange(source.n_rows), min(LEFT_OUT, tol))
        next_regrouping, next_survey = _FIRST_INTERVAL, _FIRST_SURVEY

        def renew(params: MixtureParameters) -> Mixture | None:
            nonlocal next_regrouping, next_survey
            if (n := next(passes)) < next_regrouping:
                return None
            next_regrouping = n + min(_FIRST_INTERVAL + _INTERVAL_SHARE * n, _LONGEST_INTERVAL)
            if survey := n >= next_survey:
                next_survey = n * _SURVEY_GROWTH
            return grouping.regroup(params, survey)

        for step in with_momentum(grouping.regroup(params), source, params, renew):
            source.kept[LATEST] = step.point
            yield step

    def _precision(
        self, model: Mixture, params: MixtureParameters, batch: Batch, tol: float
    ) -> np.dtype:
        glance = ArraySource({**batch.take(slice(None, None, 1 + len(batch.X) // _GLANCE_ROWS))})
        size = 1 + np.median(np.abs(model.row_scores(params, glance)))
        return self.precision if tol > SETTINGS.float32_resolution * size else model.precise.precision

    def exact(
        self,
        model: Mixture,
        source: Source,
        params: MixtureParameters,
        memory: Progress | None = None,
    ) -> Iterator[Step]:
        """Exact passes, each from the top of a bound. The last finds that its bound was tight."""
        if not can_be_grouped(source):
            yield from with_momentum(model, source, params)
            return
        tol, best = resolution(source, model.n_parameters), None
        bound = memory.objective if memory and memory.remaining < tol else None
        while True:
            is_top = True
            if bound is None:
                run = Run(model, source, params, self.on_bound)  # type: ignore[arg-type]
                run.advance(remaining_gain_below(tol), self.max_passes)
                params, bound, is_top = run.params, run.objective, run.converged
                del run
            source.kept.pop(LATEST, None)
            point = Point.at(model, params, source)
            gain = point.objective - (bound if best is None else max(bound, best.objective))
            best = point if best is None or point.objective > best.objective else best
            # The run on the bound has already met the stopping rule, and waited at any saddle.
            yield Step(best, 0.0 if is_top and gain < tol else math.inf)
            params, bound = best.successor, None
