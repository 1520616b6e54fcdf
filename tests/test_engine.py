"""The engine on a toy target, with no network."""

from dataclasses import dataclass
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from bayesnet_fl.deadline import Deadline
from bayesnet_fl.mcmc.convergence import mean_error
from bayesnet_fl.mcmc.methods import TRANSITIONS, checked_settings
from bayesnet_fl.mcmc.modes import starting_scales
from bayesnet_fl.mcmc.precision import Precision
from bayesnet_fl.mcmc.program import Observer, Sampler
from bayesnet_fl.mcmc.run import Allowance, run_chains
from bayesnet_fl.mcmc.target import Evaluation, Target

OBSERVED, NOISE = np.array([2.0, -1.0, 0.5]), np.array([0.1, 1.0, 10.0])


@jax.tree_util.register_dataclass
@dataclass(frozen=True, kw_only=True)
class Gaussian(Target):
    """Each unit normal is observed once."""

    def evaluate(self, position):
        return Evaluation(-jnp.sum((position - OBSERVED) ** 2 / NOISE) / 2)

    def astype(self, dtype, *, mixed=False):
        return self

    def starts(self, count, rng):
        return rng.standard_normal((count, self.size))


@jax.tree_util.register_static
@dataclass(frozen=True)
class Position(Observer):
    def __call__(self, target, state, key):
        return {"x": state.position, "weight_norm": jnp.mean(state.position**2)}

    def monitored(self, target):
        return {"x": "x"}

    def monitored_numbers(self, target):
        return target.size


@jax.tree_util.register_static
@dataclass(frozen=True)
class AlongTheWay(Position):
    def most_legs(self, target):
        return 4


TARGET = Gaussian(normal_sites=(("x", (3,)),), other_sites=())


@cache
def finished(name):
    kind, automatic = TRANSITIONS[name], dict.fromkeys(("warmup", "draws", "step_size", "progress"))
    settings = checked_settings(
        kind, 120, chains=4, target_ess=2000, precisions=(Precision.DOUBLE,), seed=0, **automatic
    )
    sampler = Sampler(TARGET, kind(), AlongTheWay(), np.ones(3))
    return run_chains(sampler, np.ones(4), settings, Deadline())


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("name", ["hmc", "mala"])
def test_the_draws_have_the_conjugate_moments(name):
    run = finished(name)
    assert run.diagnostics.converged
    squares = (run.records["x"] - OBSERVED / (1 + NOISE)) ** 2 / (NOISE / (1 + NOISE))
    assert np.all(np.abs(squares.mean(axis=(0, 1)) - 1) < 4 * mean_error(squares))
    assert np.all(4 * mean_error(squares) < 0.2), "A variance that is a fifth off would fail."


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("name", ["hmc", "nuts"])
def test_the_energy_is_the_hamiltonian_and_changes_by_one_redrawn_momentum(name):
    """In d dimensions the kinetic energy has the mean d/2, and two of them differ by √d."""
    x, energy = (finished(name).records[key] for key in ("x", "energy"))
    kinetic = energy - np.sum(x**2 + (x - OBSERVED) ** 2 / NOISE, axis=-1) / 2
    assert kinetic.min() > -1e-9
    assert abs(kinetic.mean() - 1.5) < 4 * mean_error(kinetic) < 0.3
    jumps = np.diff(energy) ** 2
    assert abs(jumps.mean() - 3) < 4 * mean_error(jumps) < 1, "Two legs of one energy give 1.5."


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("chains", [2, 3, 4, 8])
def test_some_chain_starts_small_and_some_large(chains):
    scales = starting_scales(TARGET, 1, chains, 0, Deadline())
    assert (len(scales), scales.min() <= 1 / 4, scales.max() >= 4) == (chains, True, True)


def test_a_budget_holds_half_as_many_positions_in_float64():
    allowance = Allowance(most=100, fewest=4, budget=4000, size=50)
    assert [allowance.positions(np.dtype(name)) for name in ("float32", "float64")] == [20, 10]
