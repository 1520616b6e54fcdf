"""From the prior to tuned chains in the posterior."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from bayesnet_fl.sampling import modes, precision
from bayesnet_fl.sampling.chain import Chain, Method, Team
from bayesnet_fl.sampling.step_size import BOLD, CAUTIOUS, StepTuner
from bayesnet_fl.sampling.target import Target, Tilt, log_likelihood

FIRST_STEP = 0.02
# Far from the posterior the step is tiny, and full trajectories would waste most of warm-up.
ANNEALING_STEPS = 32
MOST_EXTRA_WINDOWS = 10


@dataclass(frozen=True)
class WarmupPlan:
    """Moves per chain, in three equal stages, and whether to go on while the chains drift."""

    moves: int
    extend: bool


@dataclass(frozen=True)
class WarmChains:
    """Tuned chains, with what the user should know about them."""

    chains: list[Chain]
    one_mode: bool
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

    def run(dtype: type | np.dtype) -> tuple[list[Chain], bool]:
        typed = target.astype(dtype)
        cold = [
            Chain(typed, method, stream, start.astype(dtype), FIRST_STEP)
            for stream, start in zip(rng.spawn(count), starts, strict=True)
        ]
        return cold, _run_stages(cold, scales, plan, team)

    def is_too_coarse(positions: list[np.ndarray]) -> bool:
        return precision.float32_error(target, positions, rng) > precision.LARGEST_ROUNDING_ERROR

    messages = []
    use_single = not is_too_coarse(list(starts[:2])) if dtype is None else dtype == np.float32
    warm, one_mode = run(np.float32 if use_single else np.float64)
    if use_single and is_too_coarse([np.asarray(chain.state.position) for chain in warm]):
        if dtype is None:
            warm, one_mode = run(np.float64)
        else:
            messages.append("float32 is too coarse here, which slows the chains: use float64.")
    if team.out_of_time:
        messages.append("Warm-up was cut short by the time limit.")
    return WarmChains(warm[:chains], one_mode, tuple(messages))


def _run_stages(chains: list[Chain], scales: np.ndarray, plan: WarmupPlan, team: Team) -> bool:
    """Anneal, settle, leave false modes, refine the step. Returns whether one mode is left."""
    window = plan.moves // 3
    team.progress.stage("warm-up", plan.moves * len(chains))
    team.map(lambda job: _anneal(*job, window, team), list(zip(chains, scales, strict=True)))
    recent = team.map(partial(_tune, moves=window, firmness=BOLD, team=team), chains)
    refine = partial(_tune, moves=plan.moves - 2 * window, firmness=CAUTIOUS, team=team)
    for _ in range(1 + plan.extend * MOST_EXTRA_WINDOWS):
        earlier, recent = recent, team.map(refine, chains)
        if team.out_of_time or window < 10 or not _is_drifting(earlier, recent):
            break
        team.progress.stage("warm-up, still drifting", window * len(chains))
    if team.out_of_time or window < 10:
        return True
    return modes.leave_false_modes(chains, [values[window // 3 :] for values in recent], team)


def _anneal(chain: Chain, scale: float, moves: int, team: Team) -> None:
    """Hold the prior at the chain's starting scale for a while, then bring it to its own."""
    tuner = StepTuner(chain, BOLD)
    for remaining in np.minimum(np.linspace(1.5, 0, moves), 1):
        if team.out_of_time:
            break
        chain.tilt(Tilt(scale=float(scale**remaining)))
        tuner.update(chain.move(ANNEALING_STEPS))
        team.progress.advance()
    chain.tilt(Tilt())


def _tune(chain: Chain, moves: int, firmness: float, team: Team) -> np.ndarray:
    """Tune the step over full trajectories; return the log-likelihood after each."""
    tuner, levels = StepTuner(chain, firmness), []
    for _ in range(moves):
        if team.out_of_time:
            break
        tuner.update(chain.move())
        levels.append(float(chain.state.logdensity))
        team.progress.advance()
    tuner.finish()
    return np.array(levels)


def _is_drifting(earlier: list[np.ndarray], later: list[np.ndarray]) -> bool:
    """Whether the chains' log-likelihood moved, on average, by more than it fluctuates."""
    shift = np.mean([new.mean() - old.mean() for old, new in zip(earlier, later, strict=True)])
    return bool(abs(shift) > np.mean([values.std() for values in later]) + 0.1)
