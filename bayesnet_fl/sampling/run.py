"""One whole run: from a problem to records, weights and diagnostics."""

import math
import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesnet_fl.checks import check_memory
from bayesnet_fl.fit import Diagnostics
from bayesnet_fl.fit.problem import Problem
from bayesnet_fl.networks.finite import weight_shapes
from bayesnet_fl.runtime import double_precision, one_blas_thread
from bayesnet_fl.sampling import driver
from bayesnet_fl.sampling.chain import Method, Schedule
from bayesnet_fl.sampling.modes import Modes
from bayesnet_fl.sampling.observables import Observer
from bayesnet_fl.sampling.progress import progress_bar
from bayesnet_fl.sampling.span import InputSpan
from bayesnet_fl.sampling.target import Target
from bayesnet_fl.sampling.team import Team
from bayesnet_fl.sampling.warmup import WarmupPlan, warm_up

WEIGHT_BUDGET_BYTES = 256e6


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Checked settings of a run.

    Attributes:
        most_draws: Per chain, as is `first_draws`, after which the chains are first judged.
        keep: The most draws of the weights to keep, over all chains.
        budgeted: Whether to keep fewer if they would take more than the memory budget.
        power: Exponent on the likelihood.
    """

    method: Method
    chains: int
    warmup: WarmupPlan
    ess: float
    r_hat: float
    first_draws: int
    most_draws: int
    keep: int
    budgeted: bool
    seed: int
    dtype: np.dtype | None = None
    max_seconds: float = math.inf
    power: float = 1.0
    progress: bool | None = None


@dataclass(frozen=True)
class Run:
    """Records (chains, draws, …), and kept hidden weights (chains, kept, …) by NumPyro site."""

    records: dict[str, np.ndarray]
    weights: dict[str, np.ndarray]
    diagnostics: Diagnostics
    dtype: str


def run_chains(problem: Problem, X_test: np.ndarray | None, settings: Settings) -> Run:
    if problem.net.noise == 0:
        raise ValueError("This fitter needs `noise` above 0. For exact labels, use `bfl.nngp`.")
    with double_precision(), one_blas_thread, progress_bar(settings.progress) as progress:
        return _run(problem, X_test, settings, Team(progress))


def _run(problem: Problem, X_test: np.ndarray | None, settings: Settings, team: Team) -> Run:
    started = time.perf_counter()
    net, y, method = problem.net, problem.label_matrix, settings.method
    hidden_sites = dict(weight_shapes(net.collapsed_model, problem.X, y))
    hidden_size = sum(map(math.prod, hidden_sites.values()))
    _check_size(problem, X_test, settings, hidden_size)
    span = InputSpan(problem.X, reduce=method.collapsed)
    target = Target.of(net, span.inputs, y, collapsed=method.collapsed, power=settings.power)
    rng = np.random.default_rng(settings.seed)

    team.deadline = time.perf_counter() + settings.max_seconds / 2
    warm = warm_up(target, method, settings.chains, settings.warmup, settings.dtype, rng, team)
    target = warm.chains[0].target
    observe = Observer(target, None if X_test is None else span.extended(X_test))
    with team.clock_stopped():
        observe(warm.chains[0], warm.chains[0].advance(Schedule.of([])).positions, 0)  # Compiles.
    keep = settings.keep
    if settings.budgeted:
        keep = min(keep, int(WEIGHT_BUDGET_BYTES / (hidden_size * target.dtype.itemsize)))
    goal = driver.Goal(
        settings.ess,
        settings.r_hat,
        settings.first_draws,
        settings.most_draws,
        keep // settings.chains,
    )

    warmed = time.perf_counter()
    team.deadline += settings.max_seconds / 2
    draws = driver.draw(warm.chains, observe, goal, team)
    weights = {
        site: w for site, w in target.weights(draws.positions).items() if site in hidden_sites
    }
    weights[net.INPUT_SITE] = span.full_weights(weights[net.INPUT_SITE], rng)

    problems, remarks = list(draws.problems), list(warm.messages)
    if warm.modes is Modes.UNCHECKED:
        problems.append(
            "Warm-up was too short to rule out a false mode. Lengthen it, or raise the time limit."
        )
    if warm.modes is Modes.SEVERAL:
        # Several chains that start out apart and then pass R-hat have crossed between the modes.
        (problems if problems or settings.chains == 1 else remarks).append(
            "Warm-up found separate modes, and neither proved negligible."
        )
    divergences = int(draws.records["diverging"].sum())
    if divergences and not problems:
        remarks.append(
            f"{divergences} of {draws.records['diverging'].size:,} trajectories diverged."
        )
    diagnostics = Diagnostics(
        converged=not problems,
        r_hat=draws.mixing.r_hat,
        ess=draws.mixing.ess,
        divergences=divergences,
        messages=(*problems, *remarks),
        seconds={"warmup": warmed - started, "sampling": time.perf_counter() - warmed},
    )
    return Run(draws.records, weights, diagnostics, target.dtype.name)


def _check_size(problem: Problem, X_test: Any, settings: Settings, weights: int) -> None:
    test_points = 0 if X_test is None else len(X_test)
    activities = (len(problem.X) + test_points) * sum(problem.net.widths)
    records = settings.first_draws * test_points * (2 * problem.outputs + 1)
    kept = 0 if settings.budgeted else min(settings.keep, settings.chains * settings.most_draws)
    numbers = settings.chains * (12 * weights + 4 * activities + 2 * records) + 2 * kept * weights
    check_memory(
        8 * numbers,
        f"Sampling {weights:,} weights on {len(problem.X) + test_points:,} points",
        "Use a narrower network, or fewer points, chains, draws or kept draws.",
    )
