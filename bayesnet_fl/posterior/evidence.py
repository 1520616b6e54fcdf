"""The network's evidence, by annealing between the prior and the posterior in both directions.

Bennett's (1976) acceptance ratio combines the two directions' works. They also bracket ln Z, so a
path that is too fast cannot go unnoticed.
"""

import math
import warnings
from contextlib import suppress

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from bayesnet_fl.deadline import Deadline
from bayesnet_fl.fit import ConvergenceWarning, Estimate
from bayesnet_fl.fit.estimates import Effort
from bayesnet_fl.fit.problem import Problem
from bayesnet_fl.mcmc.progress import progress_bar
from bayesnet_fl.mcmc.run_state import Modes, RunState
from bayesnet_fl.mcmc.runner import Runner
from bayesnet_fl.mcmc.warmup import WarmupPlan, warm_up
from bayesnet_fl.posterior.annealing import CHAINS, Annealer, OutOfTime, Route, Works
from bayesnet_fl.posterior.methods import Method
from bayesnet_fl.posterior.run import input_span, network_sampler, starting_scales
from bayesnet_fl.runtime import double_precision, one_blas_thread

# Passes each way, before the first judgement and before the error is believed.
FIRST_PASSES, FEWEST_PASSES = 8, 32
# In nats, between the two directions' median works. For Gaussian works it is their variance.
LARGEST_GAP, BEST_GAP = 4.0, 1.5
MOST_GRADIENTS = 8_000_000
# Bennett's error is below √2 even if the two directions have nothing in common.
LARGEST_TRUSTED_ERROR = 0.4


@double_precision()
def anneal(problem: Problem, effort: Effort, seed: int) -> Estimate:
    deadline, span = Deadline(effort.max_seconds), input_span(problem, Method())
    sampler, run = network_sampler(problem, span, Method()), RunState()
    scales = starting_scales(problem, span, CHAINS, seed, deadline)
    with one_blas_thread, progress_bar(None) as progress:
        runner = Runner(progress, deadline)
        plan = WarmupPlan(moves=sampler.transition.WARMUP_MOVES, extend=True)
        typed = warm_up(sampler, scales, plan, seed, run, runner)
        annealer = Annealer(typed, run.chains, runner, np.random.default_rng([seed, 3]))
        value, se, problem_found = _estimate(annealer, scales, effort.target_se)
    if run.modes is Modes.SEVERAL:
        problem_found = "The posterior has separate modes, and each may have got the wrong share."
    if problem_found:
        message = f"`log_evidence` did not converge. {problem_found}"
        warnings.warn(message, ConvergenceWarning, stacklevel=5)
    return Estimate(value, se, "annealing", converged=not problem_found)


def _estimate(annealer: Annealer, scales: np.ndarray, target_se: float) -> tuple[float, float, str]:
    """ln Z, its error, and what went wrong, if anything."""
    works = None
    with suppress(OutOfTime):
        route = _choose_route(annealer, scales)
        # Fresh passes, since those that chose the route were selected for agreeing.
        works = annealer.passes(route, CHAINS)
        while annealer.gradients <= MOST_GRADIENTS:
            value, se = bennett(works)
            if len(works.forward) >= FEWEST_PASSES and se < min(target_se, LARGEST_TRUSTED_ERROR):
                return value, se, ""
            more = annealer.passes(route, CHAINS)
            works = Works(*map(np.concatenate, zip(works, more, strict=True)))
    stopped = "It stopped at its limit on time or gradients"
    if not (works := works or annealer.latest):
        trouble = f"{stopped}, before any pass had ended. The estimate is probably far too low."
        return annealer.mean_over_prior(), math.inf, trouble
    (value, se), lower, upper = bennett(works), works.forward.mean(), works.backward.mean()
    trouble = (
        f"{stopped}, with ln p(y | X) probably within {abs(value - lower):.3g} below and "
        f"{abs(upper - value):.3g} above the estimate."
    )
    return value, max(se, float(upper - lower) / 2), trouble


def _choose_route(annealer: Annealer, scales: np.ndarray) -> Route:
    """Lengthen the route until both directions agree, or enough passes could not be afforded.

    Under the true prior, the mass may jump to another mode at some power, and no pass follows it
    however slow. So if lengthening does not help, priors of other scales are tried.
    """
    other_scales = [scales.max() ** 0.5, scales.max(), scales.min()]
    route = annealer.survey(1.0)
    works = annealer.passes(route, FIRST_PASSES)
    while works.gap > LARGEST_GAP:
        affordable = (MOST_GRADIENTS - annealer.gradients) / (
            3 * FEWEST_PASSES * annealer.pass_cost
        )
        factor = min(works.gap / BEST_GAP, 4, affordable)
        if factor < 1.5:
            break
        gap, route = works.gap, route.respaced(works.increments, int(factor * len(route.log_power)))
        works = annealer.passes(route, FIRST_PASSES)
        # Friction alone would have shrunk the gap by the whole factor.
        while works.gap > max(gap / factor**0.5, LARGEST_GAP) and other_scales:
            other = annealer.survey(other_scales.pop(0), len(route.log_power))
            trial = annealer.passes(other, FIRST_PASSES)
            route, works = (other, trial) if trial.gap < works.gap else (route, works)
    return route


def bennett(works: Works) -> tuple[float, float]:
    """ln Z and its standard error, from equally many passes each way."""

    def terms(value: float) -> tuple[np.ndarray, np.ndarray]:
        return expit(works.forward - value), expit(value - works.backward)

    every = np.append(works.forward, works.backward)
    value = brentq(lambda v: np.subtract(*terms(v)).sum(), every.min() - 1, every.max() + 1)
    if not all(values.any() for values in terms(value)):
        return value, math.inf
    variance = sum(np.var(values / values.mean(), ddof=1) for values in terms(value))
    return value, math.sqrt(variance / len(works.forward))
