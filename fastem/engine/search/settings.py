"""Every constant of the search."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Settings:
    """Work is counted in multiply-adds, so that no result depends on a clock."""

    # Samples. Data of up to `worth_sampling` samples' size are their own sample.
    worth_sampling: int = 3
    level_growth: int = 8  # from one sample to the next
    level_cells: int = 1_500_000  # of a drawn sample; larger ones are views

    # All rows are first swept in float32 if it resolves the tolerance, and the fit is not quick.
    float32_resolution: float = 2e-7  # of the objective
    quick_passes: int = 3

    # The gain that a trial run may leave, per unit of weight.
    trial_tol: float = 1e-4
    slack: float = 10  # on all rows, no more than this many times what the final run may leave
    sampling_noise: float = 0.02  # on a sample, at least this share of what is only overfitting
    bins_finer: float = 10  # than the final run, since passes over bins cost so little

    # A sample of n rows misjudges the gap between two optima by about this over √n.
    sampling_error: float = 1
    spike_nats: float = 15  # that a doubtful part may gain by chance on a few of its rows
    finalists: int = 3  # of those that lie so close, which all rows then rank

    # The heat, in which the first starts race.
    n_starts: int = 3
    n_sample_starts: int = 4  # on a sample they cost little beside the rest of the fit
    first_passes: int = 3  # for every start
    final_passes: int = 6  # for the best two starts

    # Signs that there are many optima. Each move that succeeds is one more.
    slow_passes: int = 20  # the best run took more than these
    flat_curvature: float = 0.03  # or met a direction in which EM goes only this share of the way
    rows_per_parameter: float = 2  # with fewer, each row sways its own component
    near_nats: float = 5  # another optimum lay this near the best,
    near_nats_per_parameter: float = 0.05  # or this

    # Challenges to the best fit so far.
    promising_moves: int = 3  # from each fit, before random ones and new starts take turns
    patience: int = 3  # failures in a row that end the search,
    patience_per_sign: int = 17  # and more for each sign of many optima,
    most_patience: int = 70  # up to these
    sample_patience: tuple[int, int] = 4, 14  # on a sample: before and after the first success
    fewest_passes: int = 2  # of a challenger; in a wide search it gets `first_passes`
    lookahead: float = 4  # a run is dropped if its recent gain, this many times, is not enough
    wide_lookahead: float = 50  # where there are such signs, and the rows are few
    repairs: int = 3  # the moves that may be tried on degenerate parts, beyond one for each

    # The budget for challenges. A move that gains `paying` tolerances does not draw on it.
    budget_passes: float = 12  # over all rows, and
    budget_work: float = 5e8  # this,
    small_budget_work: float = 8e9  # or this on up to `small_rows`, and ever less on more
    small_rows: int = 2000
    paying: float = 100
    pass_overhead: float = 3e6  # the interpreter's time
    start_passes: float = 3  # the cost of making a start


SETTINGS = Settings()
