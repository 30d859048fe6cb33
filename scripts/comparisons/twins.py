"""One pass beside `fastem.reference`, for models that no other library here has."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from asv_benchmarks.measure import seconds_once, seconds_per_pass

from .report import figures, progress, ratio

CAPTION = (
    "Milliseconds a pass, on all cores unless marked. The speed-up is over the NumPy and SciPy"
    " version in `fastem.reference`, which reaches the same log-likelihood from the same start."
)


def row(name: str, fit: Callable[..., Any], step: Callable[[], tuple]) -> dict[str, str]:
    """``fit(n_passes)`` is fastem's. ``step()`` is the reference's, with its score first."""
    progress(name)
    assert math.isclose(fit(1).lower_bound_, step()[0], rel_tol=1e-9)
    seconds = {
        "fastem": seconds_per_pass(fit, repeats=2),
        "fastem, 1 thread": seconds_per_pass(partial(fit, n_jobs=1), repeats=1),
        "NumPy": seconds_once(step),
    }
    speed_up = ratio(seconds["NumPy"] / seconds["fastem"])
    times = {column: figures(1e3 * value) for column, value in seconds.items()}
    return {"Workload": name, "Speed-up": speed_up} | times
