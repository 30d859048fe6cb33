"""The steps of a mixture of many components: on a lower bound, and then exact."""

import dataclasses
import math
import mmap
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastem.engine.model import Point
from fastem.engine.run import Run, Step
from fastem.engine.search.settings import SETTINGS
from fastem.engine.stopping import n_observations, remaining_gain_below, resolution
from fastem.families.base import FLOAT32
from fastem.models.explorer import suits_float32
from fastem.models.many.grouping import Grouping
from fastem.models.many.halves import resized
from fastem.models.many.momentum import Progress, with_momentum
from fastem.models.many.rearrangements import Fit
from fastem.models.mixture import Mixture, MixtureParameters
from fastem.models.starts import neutral
from fastem.sources import ArraySource, Source

# Neighbourhoods go stale quickly at first. In passes:
_FIRST_INTERVAL, _INTERVAL_SHARE, _LONGEST_INTERVAL = 3, 0.25, 16
_FIRST_SURVEY, _SURVEY_GROWTH = 3, 4
_LEFT_OUT, _MOST_LEFT_OUT = 0.3, 1e-3  # of the tolerance, and of a block's responsibilities
_GLANCE_ROWS = 256
_MOST_MAPPED_BYTES = 2**30  # blocks read rows out of order, which a disk would not bear
_MOST_COPIED_CELLS = 2**24
_REMEMBERED = 3  # groupings: the best fit's, a challenger's and a start's


def can_be_grouped(source: Source) -> bool:
    """Whether all rows can be read at random."""
    X: Any = source.columns["X"]
    if not (isinstance(source, ArraySource) and source.is_in_place):
        return False
    memory = X
    while getattr(memory, "base", None) is not None:
        memory = memory.base
    return not isinstance(memory, mmap.mmap) or X.nbytes <= _MOST_MAPPED_BYTES


@dataclasses.dataclass(eq=False)
class _Known:
    source: Source
    grouping: Grouping
    suits: tuple[MixtureParameters, ...]


class Schemes:
    """They hand groupings on from run to run, since a new one scores every component."""

    def __init__(self, max_passes: int) -> None:
        self.max_passes = max_passes
        self._known = deque[_Known](maxlen=_REMEMBERED)

    def remember(self, source: Source, fit: Fit) -> MixtureParameters:
        self._known.append(_Known(source, fit.grouping, (fit.params,)))
        return fit.params

    def fit(self, model: Mixture, source: ArraySource, params: MixtureParameters) -> Fit:
        """The remembered parameters that have these weights, with their grouping, if any."""
        # As fine as the final run's, if these were all the rows.
        tol = resolution(source, model.n_parameters) * n_observations(source) / source.n_rows
        glance = ArraySource(
            source.whole().take(slice(None, None, 1 + source.n_rows // _GLANCE_ROWS))
        )
        size = 1 + np.median(np.abs(model.row_scores(params, glance)))
        is_resolved = tol > SETTINGS.float32_resolution * size
        model, rows = self.quickest(model, source) if is_resolved else (model.precise, source)
        left_out = min(_LEFT_OUT * tol, _MOST_LEFT_OUT)
        for known in self._known:
            for own in known.suits:
                if known.source is source and own.weights is params.weights:
                    self._known.remove(known)
                    local = dataclasses.replace(model, neighbourhoods=known.grouping.neighbourhoods)
                    return Fit(Grouping(local, rows, left_out, known.grouping.affinity), own)
        # They come from other rows. Within neighbourhoods, a probability of 0 would stay so.
        wider = model.family.predictive(params.components, params.weights * source.n_rows)
        grouping = Grouping.dense(model, rows, np.flatnonzero(source.whole().weights), left_out)
        return Fit(grouping, params._replace(components=wider))

    def quickest(self, model: Mixture, source: ArraySource) -> tuple[Mixture, ArraySource]:
        """In float32 if that serves. A copy of the rows then halves what each block must fetch."""
        if not suits_float32(model, source):
            return model, source
        model, X = dataclasses.replace(model, precision=FLOAT32), source.whole().X
        if X.itemsize <= FLOAT32.itemsize or X.size > _MOST_COPIED_CELLS:
            return model, source
        params, family = neutral(resized(model, 1)), model.family
        plan = resized(model, 1).family.plan(
            params.components, params.log_weights, FLOAT32, family.missing
        )
        if plan.dtype == FLOAT32 and FLOAT32 not in source.kept:
            source.kept[FLOAT32] = source.attach(X=np.ascontiguousarray(X, FLOAT32))
        return model, source.kept.get(FLOAT32, source)

    def on_bound(
        self, model: Any, source: Any, params: MixtureParameters, memory: Any = None
    ) -> Iterator[Step]:
        """Steps within neighbourhoods, for which the rows are regrouped every so often."""
        if not can_be_grouped(source):
            yield from with_momentum(model, source, params)
            return
        grouping, params = self.fit(model, source, params)
        known = _Known(source, grouping.renewed(params), ())
        self._known.append(known)
        n_passes, due, survey_due = 0, float(_FIRST_INTERVAL), _FIRST_SURVEY

        def renew(params: MixtureParameters) -> Mixture | None:
            nonlocal n_passes, due, survey_due
            if (n_passes := n_passes + 1) < due:
                return None
            due = n_passes + min(_FIRST_INTERVAL + _INTERVAL_SHARE * n_passes, _LONGEST_INTERVAL)
            if survey := n_passes >= survey_due:
                survey_due = _SURVEY_GROWTH * n_passes
            known.grouping = known.grouping.renewed(params, survey)
            return known.grouping.model

        for step in with_momentum(known.grouping.model, known.grouping.source, params, renew):
            known.suits = step.point.params, step.point.successor
            yield step

    def exact(
        self,
        model: Any,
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
                run = Run(model, source, params, self.on_bound)
                run.advance(remaining_gain_below(tol), self.max_passes)
                params, bound, is_top = run.params, run.objective, run.converged
                del run
            self._known.clear()  # so a bound that was loose is followed by a new grouping
            point = Point.at(model, params, source)
            gain = point.objective - (bound if best is None else max(bound, best.objective))
            best = point if best is None or point.objective > best.objective else best
            # The run on the bound has already met the stopping rule, and waited at any saddle.
            yield Step(best, 0.0 if is_top and gain < tol else math.inf)
            if not is_top:
                return
            params, bound = best.successor, None
