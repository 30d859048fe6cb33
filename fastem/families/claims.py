"""What a component's rows can vouch for, where the likelihood has no bound.

Fits are ranked after two changes to their spreads. A component that has collapsed, has few rows,
or is narrow by chance gets one more row's worth of the pooled spread. And no variance counts as
narrower than the steps in which its column was recorded.
"""

from collections.abc import Callable

import numpy as np

from fastem.families.base import per_component

# A mask of the components that add no more to the likelihood than chance could. It costs a pass.
Chance = Callable[[], np.ndarray]

_EMPTY_ROWS = 1e-3


def doubtful(
    rows: np.ndarray,
    fewest_rows: float,
    collapsed: np.ndarray | bool,
    narrowness: np.ndarray,
    by_chance: Chance,
) -> np.ndarray:
    """The components that get one more row. ``narrowness`` is the pooled spread over their own."""
    few = collapsed | (rows < fewest_rows)
    if (narrow := ~few & (narrowness > rows + 1)).any():
        few |= narrow & by_chance()
    return np.asarray(few & (collapsed | (rows > _EMPTY_ROWS)))


def pooled(spreads: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return np.asarray(np.einsum("c,c...->...", rows / rows.sum(), spreads))


def with_one_more_row(
    spreads: np.ndarray, rows: np.ndarray, which: np.ndarray, at_masses: np.ndarray
) -> np.ndarray:
    """``at_masses`` are that row's variances where a component sits on one value, and else 0.

    There the pooled ones will not do: a point mass would gain from every split of the others.
    """
    typical, is_free = pooled(spreads, rows), at_masses == 0
    if spreads.ndim == 3:
        own = at_masses[:, None] * np.eye(len(typical))
        more = typical * is_free[:, None] * is_free[:, :, None] + own
    else:
        more = typical * is_free + at_masses
    share = per_component(which / (rows + 1), spreads)
    return np.asarray((1 - share) * spreads + share * more)
