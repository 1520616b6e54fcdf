"""Sampling a plan's network, on all its rows or on some of them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesnet_fl.deadline import Deadline
from bayesnet_fl.fit import Fit
from bayesnet_fl.fit.problem import Problem
from bayesnet_fl.mcmc.diagnostics import without_reported_warnings
from bayesnet_fl.networks import Network
from bayesnet_fl.theory.table_variances import table_variances
from bayesnet_fl.theory.tuning import Tuned
from bayesnet_fl.workflows.fit import pilot
from bayesnet_fl.workflows.fit.plan import SMALL_ROWS, Plan
from bayesnet_fl.workflows.pipeline import Pipeline, kept_draws
from bayesnet_fl.workflows.registry import FITTERS

# Rows at which the predictions must converge too.
PROBES = 16
# Rows times steps in a trajectory. In a large table, whole ones would leave too few to tune on.
ROW_STEPS, FEWEST_STEPS = 1_000_000, 64
KEPT_BYTES, TUNING_SHARE = 100e6, 0.25
SHORT_MOVES = 60


class Effort(NamedTuple):
    """With `pilot`, a short run corrects the variances first, where that pays."""

    seconds: float
    chains: int = 4
    warmup: int | None = None
    draws: int | None = None
    pilot: bool = False

    @classmethod
    def short(cls, seconds: float) -> "Effort":
        return cls(seconds, chains=2, warmup=SHORT_MOVES, draws=SHORT_MOVES)


def sampled(plan: Plan, rows: np.ndarray, effort: Effort) -> Fit:
    """Scaling and variances come from these `rows` alone, so that the others are truly unseen."""
    request, whole, deadline = plan.request, plan.data, Deadline(effort.seconds)
    limit = Deadline(TUNING_SHARE * effort.seconds, deadline)
    probes = np.random.default_rng(request.seed).permutation(len(rows))[:PROBES]

    def options(X: np.ndarray, own: Effort) -> dict[str, object]:
        return {
            "X_test": X[probes],
            "chains": own.chains,
            "warmup": own.warmup,
            "draws": own.draws,
            "target_ess": request.target_ess,
            "max_seconds": own.seconds,
            "keep": kept_draws(own.chains, KEPT_BYTES),
            "max_steps": max(ROW_STEPS // len(rows), FEWEST_STEPS),
            "seed": request.seed,
        }

    def choose(problem: Problem) -> Tuned:
        def run(net: Network) -> Fit:
            own = options(problem.X, Effort.short(max(limit.left, limit.seconds / 2)))
            return FITTERS["sample"].function(net, problem.X, problem.y, **own)

        tuned = table_variances(problem, plan.to_choose, infer_noise=True, deadline=limit)
        if effort.pilot and len(rows) <= SMALL_ROWS:
            return pilot.corrected(tuned, plan.to_choose, run, SHORT_MOVES)
        return tuned

    data = replace(whole, X=whole.X[rows], y=whole.y[rows])
    with without_reported_warnings():
        pipeline = Pipeline(plan.net, data, choose, log_target=request.log_target)
        rest = effort._replace(seconds=max(deadline.left, effort.seconds / 2))
        fit = pipeline.fit(FITTERS["sample"], **options(pipeline.data.X, rest))
    messages = fit.diagnostics.messages + pipeline.messages
    return replace(fit, diagnostics=replace(fit.diagnostics, messages=messages))
