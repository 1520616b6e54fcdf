"""Tuning a chain's step size while it moves."""

import math
from typing import Any

import jax

from bayesnet_fl.sampling.chain import LARGEST_STEP, Chain

SMALLEST_STEP = 1e-12
# How firmly dual averaging holds to its starting step. A bold tuner finds the right order of
# magnitude in a few moves, but swings so widely that its average misses the target rate.
BOLD, CAUTIOUS = 0.06, 0.25


class StepTuner:
    """BlackJAX's dual averaging (Hoffman and Gelman, 2014), centred on the chain's present step."""

    def __init__(self, chain: Chain, firmness: float) -> None:
        from blackjax.adaptation.step_size import DualAveragingAdaptationState

        self._chain, self._firmness = chain, firmness
        start = math.log(chain.step_size)
        self._state = DualAveragingAdaptationState(start, start, 1, 0.0, start)

    def update(self, acceptance: float) -> None:
        target = self._chain.method.acceptance
        self._state = _dual_averaging(self._state, acceptance, target, self._firmness)
        _set_step(self._chain, self._state.log_step_size)

    def finish(self) -> None:
        _set_step(self._chain, self._state.log_step_size_avg)


def follow(chain: Chain, acceptance: float) -> None:
    """Keep up with a target that goes on changing, which dual averaging, by settling, cannot."""
    _set_step(chain, math.log(chain.step_size) + 0.3 * (acceptance - chain.method.acceptance))


def _set_step(chain: Chain, log_step: Any) -> None:
    # Under a flat likelihood every step is accepted, and a tuner would grow it for ever.
    chain.step_size = max(math.exp(min(float(log_step), math.log(LARGEST_STEP))), SMALLEST_STEP)


@jax.jit
def _dual_averaging(state: Any, acceptance: float, target: float, firmness: float) -> Any:
    from blackjax.adaptation.step_size import dual_averaging_adaptation

    return dual_averaging_adaptation(target, gamma=firmness)[1](state, acceptance)
