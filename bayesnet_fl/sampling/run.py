"""One whole run on any target: warm-up, sampling and the verdict."""

import math
import time
from dataclasses import dataclass, replace

import numpy as np

from bayesnet_fl.deadline import Deadline
from bayesnet_fl.fit import Diagnostics
from bayesnet_fl.runtime import make_room_for_programs, one_blas_thread
from bayesnet_fl.sampling import driver
from bayesnet_fl.sampling.checkpoint import Checkpoint
from bayesnet_fl.sampling.precision import Precision
from bayesnet_fl.sampling.program import Sampler
from bayesnet_fl.sampling.progress import progress_bar
from bayesnet_fl.sampling.run_state import Modes, RunState
from bayesnet_fl.sampling.team import Team
from bayesnet_fl.sampling.verdict import Goal
from bayesnet_fl.sampling.warmup import WarmupPlan, warm_up

WEIGHT_BUDGET_BYTES = 256e6


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Checked settings of a run.

    Attributes:
        keep: The most positions to keep, over all chains.
        budgeted_size: If not 0, fewer are kept if this many numbers each would exceed the budget.
        closing_steps: What the caller will then do with them all, as a number of gradients.
    """

    chains: int
    warmup: WarmupPlan
    goal: Goal
    seed: int
    keep: int = 0
    budgeted_size: int = 0
    closing_steps: float = 0.0
    progress: bool | None = None

    @property
    def warmup_chains(self) -> int:
        """A lone chain gets a companion, or nothing could show that it sits in a false mode."""
        return max(self.chains, 2)


@dataclass(frozen=True)
class Run:
    """Records (chains, draws, …), and each chain's kept positions (kept, size) along `axes`."""

    records: dict[str, np.ndarray]
    positions: list[np.ndarray]
    diagnostics: Diagnostics
    precision: Precision
    step_size: float
    axes: np.ndarray

    def remarking(self, *messages: str) -> "Run":
        messages = (*self.diagnostics.messages, *messages)
        return replace(self, diagnostics=replace(self.diagnostics, messages=messages))


def run_chains(
    sampler: Sampler,
    scales: np.ndarray,
    settings: Settings,
    deadline: Deadline,
    checkpoint: Checkpoint | None = None,
) -> Run:
    """Call it under `double_precision`, with a sampler in float64.

    Args:
        sampler: What to sample, and how.
        scales: The starting scale of each chain in warm-up.
        settings: For how long.
        deadline: Set when the caller began, since its preparations count as warm-up.
        checkpoint: Where to resume from, and save to.
    """
    make_room_for_programs()
    run = RunState() if checkpoint is None else checkpoint.state
    with one_blas_thread, progress_bar(settings.progress) as progress:
        team = Team(progress, deadline, None if checkpoint is None else checkpoint.save)
        team.hold_back(deadline.seconds / 2 if math.isfinite(deadline.seconds) else 0.0)
        sampler = warm_up(sampler, scales, settings.warmup, settings.seed, run, team)
        del run.chains[settings.chains :]
        keep = settings.keep
        if settings.budgeted_size:
            affordable = WEIGHT_BUDGET_BYTES / (settings.budgeted_size * run.dtype.itemsize)
            keep = min(keep, int(affordable))

        warmed = time.perf_counter()
        team.hold_back(min(settings.closing_steps * team.step_seconds, deadline.seconds / 4))
        draws = driver.draw(sampler, settings.goal, keep // settings.chains, run, team)

    problems, remarks = _findings(run, draws)
    if not sampler.transition.ADJUSTED:
        remarks.append(
            f"`{sampler.transition.NAME}` is unadjusted: its step of {run.step_size:.3g} biases "
            "the draws, and the error bars leave that out. To see the bias, halve `step_size`."
        )
    diagnostics = Diagnostics(
        converged=not problems,
        r_hat=draws.mixing.r_hat,
        ess=draws.mixing.ess,
        divergences=int(draws.records["diverging"].sum()),
        messages=(*problems, *remarks),
        seconds={"warmup": warmed - deadline.started, "sampling": time.perf_counter() - warmed},
    )
    return Run(draws.records, draws.positions, diagnostics, run.precision, run.step_size, run.axes)


def _findings(run: RunState, draws: driver.Draws) -> tuple[list[str], list[str]]:
    """What rules out convergence, and what is only worth knowing."""
    problems, remarks = list(draws.problems), []
    if run.too_coarse:
        remarks.append("float32 is too coarse here, which slows the chains: use float64.")
    if run.modes is Modes.UNCHECKED:
        problems.append(
            "Warm-up was too short to rule out a false mode. Lengthen it, or raise the time limit."
        )
    if run.modes is Modes.SEVERAL:
        # Several chains that start out apart and then pass R-hat have crossed between the modes.
        (problems if problems or len(run.chains) == 1 else remarks).append(
            "Warm-up found separate modes, and neither proved negligible."
        )
    diverging = draws.records["diverging"]
    if diverging.any() and not problems:
        remarks.append(f"{diverging.sum()} of {diverging.size:,} trajectories diverged.")
    return problems, remarks
