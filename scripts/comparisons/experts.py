"""One EM pass of a mixture of linear experts."""

from functools import partial

import numpy as np

from asv_benchmarks.bench_experts import GATES, WORKLOADS, expert_data, fit_passes
from fastem.reference import experts as reference

from . import twins
from .report import Report


def _row(workload: str, gate: str) -> dict[str, str]:
    (X, y, start), (p, k) = expert_data(workload), WORKLOADS[workload]
    experts = reference.Experts(*(start[f"{name}_init"] for name in reference.Experts._fields))
    mixing = start["weights_init"] if gate == "constant" else np.zeros((k, 1 + p))
    return twins.row(
        f"{len(X):,} × {p}, k={k}, {gate} gate",
        partial(fit_passes, gate, X, y, start),
        partial(reference.em_step, X, y, experts, mixing),
    )


def run() -> Report:
    return Report([_row(name, gate) for name in WORKLOADS for gate in GATES], twins.CAPTION)
