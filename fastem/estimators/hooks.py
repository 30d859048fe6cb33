"""Private methods that drive other libraries' fits. Overriding one here would change nothing."""

from collections.abc import Collection

STEPS = ("_e_step", "_m_step")
SKLEARN_MIXTURE = (
    *STEPS,
    *("_check_parameters", "_initialize", "_initialize_parameters", "_compute_lower_bound"),
    *("_estimate_log_prob", "_estimate_log_prob_resp", "_estimate_log_weights"),
    *("_estimate_weighted_log_prob", "_get_parameters", "_set_parameters", "_n_parameters"),
    *("_estimate_weights", "_estimate_means", "_estimate_precisions"),
    *(f"_estimate_wishart_{kind}" for kind in ("full", "tied", "diag", "spherical")),
    *(f"_print_verbose_msg_{moment}" for moment in ("init_beg", "iter_end", "init_end")),
)
SKLEARN_FACTORS = (*STEPS, "_rotate")
HMMLEARN = (
    *STEPS,
    *("_init", "_do_estep", "_do_mstep", "_compute_likelihood", "_compute_log_likelihood"),
    *("_initialize_sufficient_statistics", "_accumulate_sufficient_statistics"),
    "_generate_sample_from_state",
)


def overridden(cls: type, hooks: Collection[str]) -> list[str]:
    """Those that a user's class defines."""
    users = (
        base for base in cls.__mro__ if not base.__module__.startswith(("fastem.", "sklearn."))
    )
    return sorted({name for base in users for name in hooks if name in vars(base)})
