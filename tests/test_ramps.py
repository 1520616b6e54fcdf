"""Ramps of shorter steps at the ends of a stiff trajectory's legs, on Gaussian targets."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from test_engine import AlongTheWay, Gaussian

from bayesnet_fl.deadline import Deadline
from bayesnet_fl.mcmc.convergence import mean_error
from bayesnet_fl.mcmc.methods import checked_settings
from bayesnet_fl.mcmc.precision import Precision
from bayesnet_fl.mcmc.program import Sampler
from bayesnet_fl.mcmc.run import run_chains
from bayesnet_fl.mcmc.target import Evaluation, Tilt
from bayesnet_fl.mcmc.transitions import split_hmc
from bayesnet_fl.mcmc.transitions.base import Parameters
from bayesnet_fl.mcmc.transitions.randomness import Randomness
from bayesnet_fl.runtime import double_precision

SIZE, NOISE, STEP = 6, 1e-5, 4e-3
# The deviation of the coordinates' mean, times √SIZE.
NARROW = (1 + 1 / NOISE) ** -0.5


@jax.tree_util.register_dataclass
@dataclass(frozen=True, kw_only=True)
class Ridge(Gaussian):
    """One stiff direction, which no diagonal mass removes. Above some step, it is unstable."""

    def evaluate(self, position):
        return Evaluation(-(jnp.sum(position) ** 2) / SIZE / NOISE / 2)


TARGET = Ridge(normal_sites=(("x", (SIZE,)),), other_sites=())
HMC = split_hmc.SplitTrajectory(has_ramps=True)


def flown(position, momentum, steps):
    """The end of a leg, its momentum, and its chance of acceptance."""
    random = Randomness(jnp.zeros(4, jnp.uint32), 0.5, 0.5)
    parameters = Parameters(TARGET, Tilt(), jnp.ones(SIZE), jnp.asarray(STEP))
    start = HMC.state_at(TARGET, Tilt(), position)
    phase = HMC.begin(parameters, start, random)
    phase = phase._replace(momentum=momentum, first_momentum=momentum)
    phase, _, move = HMC.leg(parameters, start, phase, random, steps)
    return phase.state.position, phase.momentum, move.statistics["acceptance_rate"]


def exact_draws(seed, count):
    positions, momenta = np.random.default_rng(seed).normal(size=(2, count, SIZE))
    return positions - (1 - NARROW) * positions.mean(axis=1, keepdims=True), momenta


compiled = jax.jit(flown)


@given(seed=st.integers(0, 1000), steps=st.integers(1, 12))
def test_a_leg_of_any_length_is_reversible(seed, steps):
    (position,), (momentum,) = exact_draws(seed, 1)
    with double_precision():
        end, last, _ = compiled(position, momentum, steps)
        back, first, _ = compiled(end, -last, steps)
    assert np.abs(np.asarray(end) - position).max() > 1e-4
    np.testing.assert_allclose([back, first], [position, -momentum], atol=1e-9)


@pytest.mark.usefixtures("float64")
def test_ramps_cut_the_rejections(monkeypatch):
    def rejected():
        legs = jax.vmap(lambda *own: flown(*own)[2])
        return 1 - legs(*exact_draws(0, 400), np.arange(400) % 40 + 20).mean()

    with_ramps = rejected()
    monkeypatch.setattr(split_hmc, "RAMP", 0)
    assert with_ramps < rejected() / 3


@pytest.mark.usefixtures("float64")
def test_draws_are_exact_and_stay_clear_of_the_unstable_steps():
    automatic = dict.fromkeys(("warmup", "draws", "step_size", "progress"))
    options = {"chains": 4, "target_ess": 4000, "precisions": (Precision.DOUBLE,), "seed": 0}
    settings = checked_settings(type(HMC), 120, **options, **automatic)
    sampler = Sampler(TARGET, HMC, AlongTheWay(), np.ones(SIZE))
    run = run_chains(sampler, np.ones(4), settings, Deadline())
    assert HMC.steps(run.step_size) > split_hmc.RAMPING_STEPS[1]
    assert run.diagnostics.converged
    assert run.diagnostics.divergences == 0
    x = run.records["x"]
    squares = np.stack([x.sum(-1) ** 2 / SIZE / NARROW**2, (x[..., 0] - x[..., 1]) ** 2 / 2], -1)
    assert np.all(np.abs(squares.mean(axis=(0, 1)) - 1) < 4 * mean_error(squares))
