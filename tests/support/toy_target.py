"""A Gaussian target for the chains, with no network behind it."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from bayesnet_fl.mcmc.program import Observer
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
