"""From the prior to tuned chains in the posterior."""

from dataclasses import dataclass

import numpy as np

from bayesnet_fl.sampling import modes, precision
from bayesnet_fl.sampling.chain import Chain, Method, Schedule
from bayesnet_fl.sampling.modes import Modes
from bayesnet_fl.sampling.target import Target, Tilt, log_likelihood
from bayesnet_fl.sampling.team import Team

FIRST_STEP = 0.02
# Far from the posterior the step is tiny, and full trajectories would waste most of warm-up.
ANNEALING_STEPS = 32
MOST_EXTRA_WINDOWS = 10
SHORTEST_TELLING_WINDOW = 10


@dataclass(frozen=True)
class WarmupPlan:
    """Moves per chain, in three equal stages, and whether to go on while the chains drift."""

    moves: int
    extend: bool


@dataclass(frozen=True)
class WarmChains:
    """Tuned chains, with what the user should know about them."""

    chains: list[Chain]
    modes: Modes
    messages: tuple[str, ...]


def warm_up(
    target: Target,
    method: Method,
    chains: int,
    plan: WarmupPlan,
    dtype: np.dtype | None,
    rng: np.random.Generator,
    team: Team,
) -> WarmChains:
    """Warm up in `dtype`; if that is None, in float32 unless it proves too coarse.

    `target` is in float64.
    """
    # A lone chain gets a companion, or nothing could show that it sits in a false mode.
    count = max(chains, 2)
    collapsed = Target.of(target.net, np.asarray(target.X), np.asarray(target.y), collapsed=True)
    scales = modes.starting_scales(collapsed, count, rng) if plan.moves >= 3 else np.ones(count)
    starts = rng.standard_normal((count, target.size))
    if not np.isfinite(float(log_likelihood(target, starts[0]))):
        raise ValueError(
            "The likelihood is not finite at a draw from the prior. Standardise the data, raise "
            "`noise`, or lower `g_in`, `g_hidden` or `depth`."
        )

    def run(dtype: type | np.dtype) -> tuple[list[Chain], Modes]:
        typed = target.astype(dtype)
        cold = [
            Chain(typed, method, stream, start.astype(dtype), FIRST_STEP)
            for stream, start in zip(rng.spawn(count), starts, strict=True)
        ]
        with team.clock_stopped():
            cold[0].advance(Schedule.of([]))  # An empty block only compiles.
        return cold, _run_stages(cold, scales, plan, team)

    def is_too_coarse(positions: list[np.ndarray]) -> bool:
        return precision.float32_error(target, positions, rng) > precision.LARGEST_ROUNDING_ERROR

    messages = []
    use_single = not is_too_coarse(list(starts[:2])) if dtype is None else dtype == np.float32
    warm, found = run(np.float32 if use_single else np.float64)
    if use_single and is_too_coarse([np.asarray(chain.state.position) for chain in warm]):
        if dtype is None:
            warm, found = run(np.float64)
        else:
            messages.append("float32 is too coarse here, which slows the chains: use float64.")
    return WarmChains(warm[:chains], found, tuple(messages))


def _run_stages(chains: list[Chain], scales: np.ndarray, plan: WarmupPlan, team: Team) -> Modes:
    """Anneal, settle, refine the step, leave false modes."""
    window = plan.moves // 3
    # The prior is held at each chain's starting scale for a while, then brought to its own.
    remaining = np.minimum(np.linspace(1.5, 0, window), 1)
    settling = Schedule.of(np.linspace(0.8, 0.3, window))
    # Acceptance falls by about 0.45 per unit of ln(step), which makes 2/t the most accurate gain.
    refining = Schedule.of(2 / (6 + np.arange(plan.moves - 2 * window)))

    def arrive(index: int) -> np.ndarray:
        annealing = Schedule.of(1.0, Tilt(scale=scales[index] ** remaining))
        chains[index].follow(annealing, team, ANNEALING_STEPS)
        return chains[index].follow(settling, team)

    team.progress.stage("warm-up", plan.moves * len(chains))
    recent = team.map(arrive, range(len(chains)))
    for _ in range(1 + plan.extend * MOST_EXTRA_WINDOWS):
        earlier, recent = recent, team.map(lambda chain: chain.follow(refining, team), chains)
        if team.out_of_time or window < SHORTEST_TELLING_WINDOW:
            return Modes.UNCHECKED
        if not _is_drifting(earlier, recent):
            break
        team.progress.stage("warm-up, still drifting", window * len(chains))
    _pool_steps(chains)
    return modes.leave_false_modes(chains, [values[window // 3 :] for values in recent], team)


def _pool_steps(chains: list[Chain]) -> None:
    """Average out the tuning's noise. A chain that needs quite another step keeps its own."""
    log_steps = np.log([chain.step_size for chain in chains])
    for chain, own in zip(chains, log_steps, strict=True):
        chain.step_size = float(np.exp(log_steps[np.abs(log_steps - own) < 0.4].mean()))


def _is_drifting(earlier: list[np.ndarray], later: list[np.ndarray]) -> bool:
    """Whether the chains' log-likelihood moved, on average, by more than it fluctuates."""
    shift = np.mean([new.mean() - old.mean() for old, new in zip(earlier, later, strict=True)])
    return bool(abs(shift) > np.mean([values.std() for values in later]) + 0.1)
