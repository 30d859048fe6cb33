"""When a mixture has many components, and a whole search for one."""

from fastem.engine.run import Schedule
from fastem.engine.search import Search
from fastem.engine.stopping import remaining_gain_below, resolution
from fastem.models.many.explorer import GrowingExplorer
from fastem.models.many.schemes import Schemes
from fastem.models.mixture import SOFT, MixtureParameters
from fastem.models.starts import Starts, neutral
from fastem.sources import ArraySource, Random

_FEW_COMPONENTS = 16
_LEAST_PASS_WORK = 5e7  # multiply-adds. Below this, trying one move at a time is affordable.
_MOST_PASSES = 100  # of a run that only makes a start


def has_many_components(recipe: Starts, n_rows: int) -> bool:
    """Whether growth and neighbourhoods are possible, and pay."""
    model, family = recipe.model, recipe.model.family
    k = family.n_components
    is_free = model.rule is SOFT and recipe.method == "kmeans" and not model.rewards_emptying
    if not (is_free and k > _FEW_COMPONENTS and n_rows >= 2 * k * family.fewest_rows):
        return False
    params = neutral(model)
    plan = family.plan(params.components, params.log_weights, model.precision, family.missing)
    return plan.axes is not None and 2 * plan.row_work * n_rows >= _LEAST_PASS_WORK


def searched(recipe: Starts, rows: ArraySource, rng: Random) -> MixtureParameters:
    """A good fit, as the start of a model whose passes cost far more."""
    model, schemes = recipe.model, Schemes(_MOST_PASSES)
    rule = remaining_gain_below(resolution(rows, model.n_parameters))
    explorer = GrowingExplorer(model, recipe, schemes=schemes)
    schedule = Schedule(schemes.on_bound, rule, _MOST_PASSES)
    run = Search(model, rows, explorer, schedule, rng, schedule.scheme).race(move=True)
    params: MixtureParameters = run.params
    return params
