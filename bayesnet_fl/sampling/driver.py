"""Drawing until the chains have mixed, and judging whether they have."""

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import partial

import numpy as np

from bayesnet_fl.sampling.chain import LARGEST_BLOCK, Chain, Schedule
from bayesnet_fl.sampling.convergence import FEWEST_DRAWS, Mixing, mixing
from bayesnet_fl.sampling.observables import MONITORS, Observer
from bayesnet_fl.sampling.team import Team

# Per chain. With its draws, it bounds a run that has no time limit.
MOST_GRADIENTS = 2_000_000
LEAST_ACCEPTANCE = 0.1
MOST_DIVERGENT_SHARE = 0.01
# Test points that are checked first; the rest only once these pass.
SCREENED_POINTS = 32


@dataclass(frozen=True)
class Goal:
    """When to stop. `first_draws`, `most_draws` and `keep` count per chain."""

    ess: float
    r_hat: float
    first_draws: int
    most_draws: int
    keep: int

    def is_met(self, state: Mixing) -> bool:
        return state.ess >= self.ess and state.r_hat < self.r_hat


@dataclass(frozen=True)
class Draws:
    """A finished run.

    Attributes:
        records: Observables and transition statistics, each (chains, draws, …).
        positions: The thinned positions, (chains, kept, size).
        problems: Why the run has not converged; empty if it has.
    """

    records: dict[str, np.ndarray]
    positions: np.ndarray
    mixing: Mixing
    problems: tuple[str, ...]


class _Trace:
    """One chain's records, and evenly thinned positions that never outnumber `keep`."""

    def __init__(self, chain: Chain, observe: Observer, keep: int) -> None:
        self._chain, self._observe, self._keep = chain, observe, keep
        self.records: dict[str, list[np.ndarray]] = defaultdict(list)
        self.draws = self.gradients = 0
        self._kept: list[np.ndarray] = []
        self.stride = 1

    def extend(self, draws: int, team: Team) -> None:
        while self.draws < draws and not (team.out_of_time and self.draws > 0):
            untuned = Schedule.of(np.zeros(min(draws - self.draws, LARGEST_BLOCK)))
            moves, _, positions = self._chain.advance(untuned)
            count = len(moves.n_steps)
            record = moves._asdict() | self._observe(self._chain, positions, count)
            for name, values in record.items():
                self.records[name].append(values)
            for position in np.asarray(positions)[:count]:
                self._count_draw(position)
            self.gradients += int(moves.n_steps.sum())
            team.progress.advance(count)

    def _count_draw(self, position: np.ndarray) -> None:
        if self._keep and self.draws % self.stride == 0:
            self._kept.append(position.copy())
            if len(self._kept) > self._keep:
                self._kept, self.stride = self._kept[::2], 2 * self.stride
        self.draws += 1

    def positions(self, draws: int, stride: int) -> np.ndarray:
        kept = self._kept[:: stride // self.stride][: math.ceil(draws / stride)]
        return np.array(kept, self._chain.target.dtype).reshape(-1, self._chain.target.size)


def draw(chains: list[Chain], observe: Observer, goal: Goal, team: Team) -> Draws:
    """Sample in growing rounds. Without a time limit, the draws depend on the seed alone."""
    traces = [_Trace(chain, observe, goal.keep) for chain in chains]
    draws, wanted, label = 0, goal.first_draws, "sampling"
    while True:
        team.progress.stage(label, wanted * len(chains), draws * len(chains))
        team.map(partial(_Trace.extend, draws=wanted, team=team), traces)
        draws = min(trace.draws for trace in traces)
        records = {
            name: np.array([np.concatenate(trace.records[name])[:draws] for trace in traces])
            for name in traces[0].records
        }
        affordable = draws * MOST_GRADIENTS // max(trace.gradients for trace in traces)
        most = min(goal.most_draws, affordable)
        is_last = team.out_of_time or draws >= most or bool(_frozen(records))
        state = _mixing(records, None if is_last else SCREENED_POINTS)
        if goal.is_met(state) and not is_last:
            state = _mixing(records, None)
        if is_last or goal.is_met(state):
            break
        # Both 1/ESS and R-hat − 1 fall roughly as 1/draws.
        shortfall = max(goal.ess / max(state.ess, 1), (state.r_hat - 1) / (goal.r_hat - 1))
        wanted = min(math.ceil(draws * np.clip(1.1 * shortfall, 1.25, 2)), most)
        label = f"sampling (ESS {state.ess:.0f} of {goal.ess:.0f}, R-hat {state.r_hat:.3f})"

    problems = _problems(records, state, goal)
    if not goal.is_met(state) and not _frozen(records):
        limit = "the time limit" if team.out_of_time else "the limit on draws or gradients"
        problems.append(f"Sampling stopped at {limit}, at draw {draws:,} of each chain.")
    stride = max(trace.stride for trace in traces)
    positions = np.array([trace.positions(draws, stride) for trace in traces])
    return Draws(records, positions, state, tuple(problems))


def _mixing(records: dict[str, np.ndarray], test_points: int | None) -> Mixing:
    quantities = [records[name] for name in MONITORS]
    if "f_mean" in records:
        quantities.append(records["f_mean"][:, :, :test_points])
    return mixing(*quantities)


def _frozen(records: dict[str, np.ndarray]) -> list[int]:
    if records["weight_norm"].shape[1] < FEWEST_DRAWS:
        return []
    rejecting = records["acceptance_rate"].mean(axis=1) < LEAST_ACCEPTANCE
    still = np.ptp(records["weight_norm"], axis=1) == 0
    return np.flatnonzero(rejecting | still).tolist()


def _problems(records: dict[str, np.ndarray], state: Mixing, goal: Goal) -> list[str]:
    problems = []
    if frozen := _frozen(records):
        problems.append(
            f"Chain {', '.join(map(str, frozen))} of {len(records['weight_norm'])} (counting from "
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
            "Lengthen warm-up, or raise the noise."
        )
    return problems
