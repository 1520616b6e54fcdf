"""Drawing until the chains have mixed, and judging whether they have."""

import math
from dataclasses import dataclass

import numpy as np

from bayesnet_fl.sampling.convergence import FEWEST_DRAWS, Mixing, mixing
from bayesnet_fl.sampling.logs import Trace
from bayesnet_fl.sampling.program import MOST_STEPS, Pace, Sampler, Schedule
from bayesnet_fl.sampling.run_state import Modes, RunState
from bayesnet_fl.sampling.team import Team
from bayesnet_fl.sampling.transitions.split_hmc import SplitTrajectory

# Per chain. With its moves, it bounds a run that has no time limit.
MOST_GRADIENTS = 2_000_000
LEAST_ACCEPTANCE = 0.1
MOST_DIVERGENT_SHARE = 0.01
# Chains in separate modes that still differ this much, after this many moves, are given up.
HOPELESS_R_HAT, MOVES_TO_CROSS = 1.2, 1_000
# Entries of each record that are checked first; the rest only once these pass.
SCREENED_ENTRIES = 32
# Where trajectories need many steps, the data hold the weights back, and short ones only diffuse.
STEPS_WHEN_STIFF, LONGEST_STRETCH = 10, 2.2


@dataclass(frozen=True, kw_only=True)
class Goal:
    """When to stop.

    Attributes:
        first_moves: Per chain, before the chains are first judged.
        most_moves: Per chain.
        recycle: Whether to choose the trajectories' length, and take draws along them too.
    """

    ess: float
    r_hat: float
    first_moves: int
    most_moves: int
    recycle: bool = False

    def is_met(self, state: Mixing) -> bool:
        return state.ess >= self.ess and state.r_hat < self.r_hat


@dataclass(frozen=True)
class Draws:
    """Finished sampling.

    Attributes:
        records: Observables and transition statistics, each (chains, draws, …).
        positions: Each chain's thinned positions, (kept, size).
        problems: Why the run has not converged; empty if it has.
    """

    records: dict[str, np.ndarray]
    positions: list[np.ndarray]
    mixing: Mixing
    problems: tuple[str, ...]


def draw(sampler: Sampler, goal: Goal, keep: int, run: RunState, team: Team) -> Draws:
    """Sample in growing rounds, keeping at most `keep` positions per chain.

    Without a time limit, the draws depend on the seed alone.
    """
    pace = _pace(sampler, run) if goal.recycle else Pace(observing=True)
    if not run.traces:
        none = np.zeros((0, sampler.target.size), run.dtype)
        run.traces = [Trace(pace.legs, keep, none) for _ in run.chains]
        run.wanted = math.ceil(goal.first_moves / pace.stretch)
    traces, chains, label = run.traces, run.chains, "sampling"
    pace, monitored = pace._replace(legs=traces[0].legs), sampler.observer.monitored(sampler.target)
    while True:
        team.progress.stage(label, run.wanted * len(chains), sum(t.moves for t in traces))
        untuned = [Schedule.of(np.broadcast_to(0.0, run.wanted))] * len(chains)
        team.follow(sampler, chains, untuned, traces, pace)
        moves = min(trace.moves for trace in traces)
        each = [trace.draws(moves) for trace in traces]
        records = {name: np.array([own[name] for own in each]) for name in sorted(each[0])}
        quantities = [records[name].reshape(*records[name].shape[:2], -1) for name in monitored]

        affordable = moves * MOST_GRADIENTS // max(1, *(trace.gradients for trace in traces))
        most, frozen = min(goal.most_moves, affordable), _frozen(records)
        is_last = team.out_of_time or moves >= most or bool(frozen)
        state = mixing(*(values[..., :SCREENED_ENTRIES] for values in quantities))
        rest = [v[..., SCREENED_ENTRIES:] for v in quantities if v.shape[2] > SCREENED_ENTRIES]
        if rest and (is_last or goal.is_met(state)):
            state = mixing(*quantities)
        is_split = run.modes is Modes.SEVERAL and state.r_hat > HOPELESS_R_HAT
        if is_last or goal.is_met(state) or (is_split and moves >= MOVES_TO_CROSS):
            break
        # Both 1/ESS and R-hat − 1 fall roughly as 1/draws.
        shortfall = max(goal.ess / max(state.ess, 1), (state.r_hat - 1) / (goal.r_hat - 1))
        run.wanted = min(math.ceil(moves * np.clip(1.1 * shortfall, 1.25, 2)), most)
        del each, records, quantities, rest  # They would double the memory of the next round.
        label = f"sampling (ESS {state.ess:.0f} of {goal.ess:.0f}, R-hat {state.r_hat:.3f})"

    team.save_now()
    problems = _problems(records, frozen, state, goal)
    if is_last and not goal.is_met(state) and not frozen:
        limit = "the time limit" if team.out_of_time else "the limit on draws or gradients"
        problems.append(
            f"Sampling stopped at {limit}, at draw {moves * pace.legs:,} of each chain."
        )
    stride = max(trace.stride for trace in traces)
    return Draws(records, [t.positions(moves, stride) for t in traces], state, tuple(problems))


def _pace(sampler: Sampler, run: RunState) -> Pace:
    """How far trajectories go, and as many draws along each as are useful and cheap."""
    if not isinstance(sampler.transition, SplitTrajectory):
        return Pace(observing=True)
    target, observer = sampler.target, sampler.observer
    usual = sampler.transition.steps(run.step_size)
    stretch = min(max(usual / STEPS_WHEN_STIFF, 1.0), LONGEST_STRETCH)
    steps = round(min(usual * stretch, MOST_STEPS))
    between = math.ceil(max(steps / observer.most_legs(target), observer.steps_per_draw(target)))
    return Pace(max(round(steps / max(between, 1)), 1), observing=True, stretch=stretch)


def _frozen(records: dict[str, np.ndarray]) -> list[int]:
    if records["weight_norm"].shape[1] < FEWEST_DRAWS:
        return []
    moving = np.ptp(records["weight_norm"], axis=1) > 0
    if "acceptance_rate" in records:
        moving &= records["acceptance_rate"].mean(axis=1) >= LEAST_ACCEPTANCE
    return np.flatnonzero(~moving).tolist()


def _problems(
    records: dict[str, np.ndarray], frozen: list[int], state: Mixing, goal: Goal
) -> list[str]:
    problems = []
    if frozen:
        problems.append(
            f"Chain {', '.join(map(str, frozen))} of {len(records['diverging'])} (counting from "
            "0) is frozen: it hardly ever moves. Lengthen warm-up, use float64, or raise the noise."
        )
    if not state.r_hat < goal.r_hat:
        value = f"is {state.r_hat:.3f}" if np.isfinite(state.r_hat) else "cannot be computed"
        problems.append(f"R-hat {value}; it should be below {goal.r_hat:g}.")
    if state.ess < goal.ess:
        problems.append(f"The effective sample size is {state.ess:.0f}, short of {goal.ess:g}.")
    if (share := records["diverging"].mean()) > MOST_DIVERGENT_SHARE:
        problems.append(
            f"{share:.1%} of the trajectories diverged, so part of the posterior may be missed. "
            "Lengthen warm-up, lower `step_size`, or raise the noise."
        )
    return problems
