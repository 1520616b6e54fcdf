"""All that a table decides about its network."""

from collections.abc import Sequence

from bayesnet_fl.deadline import Deadline
from bayesnet_fl.fit import Fit
from bayesnet_fl.fit.problem import Problem
from bayesnet_fl.networks import Network
from bayesnet_fl.theory.table_variances import has_low_floor, table_variances
from bayesnet_fl.theory.tuning import Tuned
from bayesnet_fl.workflows.fit import pilot
from bayesnet_fl.workflows.fit.plan import Plan
from bayesnet_fl.workflows.fit.time_limits import SMALL_ROWS

# In a long, nearly exact table, single first-layer neurons carry sharp effects, and stick. More of
# them share that load, and a sharper second layer takes some over. Other tables would lose by it.
ROWS_TO_STICK, SHARING_WIDTHS, SHARING_VARIANCES = 500, (79, 39), {"g_hidden": 2.0, "g_out": 1.0}


def chosen(problem: Problem, plan: Plan, pilots: Sequence[Fit], deadline: Deadline) -> Tuned:
    tuned = table_variances(problem, plan.to_choose, infer_noise=True, deadline=deadline)
    if len(problem.X) <= SMALL_ROWS:
        tuned = pilot.corrected(tuned, plan.to_choose, pilots)
    return tuned._replace(net=with_shared_load(plan, tuned.net))


def with_shared_load(plan: Plan, net: Network) -> Network:
    """The whole table's length decides, so that the short fits score the saved one's network."""
    is_long = ROWS_TO_STICK <= len(plan.data.X) <= SMALL_ROWS
    if not (is_long and plan.has_open_layers and has_low_floor(net)):
        return net
    variances = {name: g for name, g in SHARING_VARIANCES.items() if name in plan.to_choose}
    return net.replace(width=SHARING_WIDTHS, **variances)
