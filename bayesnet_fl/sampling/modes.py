"""Finding the modes of the weights' overall scale, and leaving those that hold no mass.

The prior's scale can be a local mode, with nearly all the posterior at a far larger one. So chains
start from widely spread scales. If they settle at different log-likelihoods, a spring drags one
across the gap, and the work that it does weighs one side against the other (Jarzynski, 1997).
"""

from collections.abc import Sequence

import numpy as np

from bayesnet_fl.sampling.chain import Chain, Team
from bayesnet_fl.sampling.step_size import CAUTIOUS, StepTuner
from bayesnet_fl.sampling.target import Target, Tilt, log_likelihood

# The starts differ at least by this factor on the output, either way.
LEAST_GAIN = 4.0
# A side is left only for one that is measured to be this many nats more probable. The measurement
# exceeds the truth by m nats with probability below exp(−m).
DECISIVE = 8.0
CROSSING_MOVES = (300, 1200)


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


def leave_false_modes(chains: list[Chain], recent: Sequence[np.ndarray], team: Team) -> bool:
    """Replace the chains that sit in a mode of negligible mass. Return whether one mode is left.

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
        winner = _heavier(chains, levels, low, high, team)
        if winner is None:
            return False
        loser = low + high - winner
        for index in np.flatnonzero(apart[winner] & ~apart[loser]):
            chains[index] = chains[winner].fork()
            levels[index], spreads[index] = levels[winner], spreads[winner]
    return True


def _heavier(chains: list[Chain], levels: np.ndarray, a: int, b: int, team: Team) -> int | None:
    for moves in CROSSING_MOVES:
        team.progress.stage("weighing two modes", 2 * moves)
        trips = [
            (chains[start].fork(), np.linspace(levels[start], levels[end], moves + 1))
            for start, end in ((a, b), (b, a))
        ]
        towards_b, towards_a = team.map(lambda trip: log_mass_ratio(*trip, team), trips)
        if max(towards_a, towards_b) > DECISIVE:
            return a if towards_a > towards_b else b
    return None


def log_mass_ratio(chain: Chain, anchors: np.ndarray, team: Team) -> float:
    """Drag the log-likelihood along `anchors`; estimate ln(mass at the end / mass at the start).

    Friction makes the estimate too low on average, which errs on the side of staying.
    """
    # Stiff enough to flatten a barrier that is about as high, in nats, as the gap is wide.
    stiffness = 8 / abs(anchors[-1] - anchors[0])
    tuner, gain = StepTuner(chain, CAUTIOUS), 0.0
    previous = anchors[0]
    for anchor in [previous] * 10 + anchors[1:].tolist():
        if team.out_of_time:
            return -np.inf
        level = chain.tilt(Tilt(stiffness=float(stiffness), anchor=float(anchor)))
        gain += stiffness / 2 * ((level - previous) ** 2 - (level - anchor) ** 2)
        tuner.update(chain.move().acceptance_rate)
        team.progress.advance()
        previous = anchor
    return gain
