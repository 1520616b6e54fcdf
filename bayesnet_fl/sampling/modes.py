"""Finding the modes of the weights' overall scale, and leaving those that hold no mass.

The prior's scale can be a local mode, with nearly all the posterior at a far larger one. So chains
start from widely spread scales. If they settle at different log-likelihoods, a spring drags one
across the gap, and the work that it does weighs one side against the other (Jarzynski, 1997).
"""

from collections.abc import Sequence
from enum import Enum, auto

import numpy as np
from scipy.integrate import cumulative_trapezoid

from bayesnet_fl.sampling.chain import Chain, Schedule
from bayesnet_fl.sampling.target import Target, Tilt, log_likelihood
from bayesnet_fl.sampling.team import Team

# The starts differ at least by this factor on the output, either way.
LEAST_GAIN = 4.0
# A side is left only for one that is measured to be this many nats more probable. The measurement
# exceeds the truth by m nats with probability below exp(−m).
DECISIVE = 8.0
CROSSING_MOVES = (800, 3200)


class Modes(Enum):
    """What warm-up found out."""

    ONE = auto()
    SEVERAL = auto()
    UNCHECKED = auto()


def starting_scales(target: Target, chains: int, rng: np.random.Generator) -> np.ndarray:
    """A factor on the weights for each chain: 1, a large one, a small one, then others between.

    The range takes in the factor at which a prior draw explains the labels best. `target` is the
    collapsed one, in float64.
    """
    depth = len(target.net.widths)
    scales = np.clip(np.geomspace(1e-3, 1e6, 28) ** (1 / depth), 1 / 30, 30)
    draw = rng.standard_normal(target.size)
    fits = np.array([float(log_likelihood(target, scale * draw)) for scale in scales])
    fits = np.where(np.isfinite(fits), fits, -np.inf)
    # Saturating activations gain a little from any increase; go no further than is worth it.
    good = scales[fits >= fits.max() - 1 - 0.05 * abs(fits.max())]
    best = good[np.argmin(np.abs(np.log(good)))]
    least = LEAST_GAIN ** (1 / depth)
    large, small = max(best, least), min(best, 1 / least)
    return np.resize([1.0, large, small, np.sqrt(large)], chains)


def leave_false_modes(chains: list[Chain], recent: Sequence[np.ndarray], team: Team) -> Modes:
    """Replace the chains that sit in a mode of negligible mass.

    Args:
        chains: Changed in place.
        recent: Each chain's latest log-likelihoods.
        team: Runs the crossings.
    """
    levels = np.array([values.mean() for values in recent])
    spreads = np.array([values.std() for values in recent])
    for _ in chains:
        low, high = int(np.argmin(levels)), int(np.argmax(levels))
        apart = np.abs(levels - levels[:, None]) > 3 * (spreads + spreads[:, None]) + 1
        if not apart[low, high]:
            break
        winner = _heavier(chains, levels, spreads, low, high, team)
        if winner is None:
            return Modes.UNCHECKED if team.out_of_time else Modes.SEVERAL
        loser = low + high - winner
        for index in np.flatnonzero(apart[winner] & ~apart[loser]):
            chains[index] = chains[winner].fork()
            levels[index], spreads[index] = levels[winner], spreads[winner]
    return Modes.ONE


def _heavier(
    chains: list[Chain], levels: np.ndarray, spreads: np.ndarray, low: int, high: int, team: Team
) -> int | None:
    for moves in CROSSING_MOVES:
        team.progress.stage("weighing two modes", 2 * moves)
        upwards = springs(levels[[low, high]], spreads[[low, high]], moves)
        trips = [(chains[low].fork(), upwards), (chains[high].fork(), upwards[:, ::-1])]
        gain_up, gain_down = team.map(lambda trip: log_mass_ratio(*trip, team), trips)
        if max(gain_up, gain_down) > DECISIVE:
            return high if gain_up > gain_down else low
    return None


def springs(levels: np.ndarray, spreads: np.ndarray, count: int) -> np.ndarray:
    """The anchors and slacks of springs that lead from one log-likelihood to another, evenly.

    The slack is small enough to flatten a barrier about as high, in nats, as the gap is wide. Near
    either end it shrinks to that mode's spread, since a narrow mode has steep walls.
    """
    gap = levels[1] - levels[0]
    offsets = gap * (1 - np.cos(np.linspace(0, np.pi, 2000))) / 2
    near_ends = np.minimum(spreads[0] + offsets / 10, spreads[1] + (gap - offsets) / 10)
    slack = np.clip(near_ends, 0.05, np.sqrt(gap / 8))
    length = cumulative_trapezoid(1 / slack, offsets, initial=0)
    stops = np.linspace(0, length[-1], count)
    return np.array([np.interp(stops, length, values) for values in (levels[0] + offsets, slack)])


def log_mass_ratio(chain: Chain, path: np.ndarray, team: Team) -> float:
    """Drag a chain along a path of `springs`; estimate ln(mass at the end / mass at the start).

    Friction makes the estimate too low on average, which errs on the side of staying.
    """
    anchors, stiffnesses = path[0], path[1] ** -2
    levels = chain.follow(Schedule.of(0.3, Tilt(1.0, stiffnesses, anchors)), team)[1:]
    if team.out_of_time:
        return -np.inf
    before = Tilt(1.0, stiffnesses[:-1], anchors[:-1]).energy(levels)
    return float(np.sum(before - Tilt(1.0, stiffnesses[1:], anchors[1:]).energy(levels)))
