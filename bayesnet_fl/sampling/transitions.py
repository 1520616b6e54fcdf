"""One Markov step, by BlackJAX.

Every transition keeps the same state: the position, and the tilted log-likelihood with its
gradient. The prior is a unit normal, and is added where it is needed.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesnet_fl.sampling.target import Target, Tilt


class State(NamedTuple):
    position: Array
    logdensity: Array
    logdensity_grad: Array


class Randomness(NamedTuple):
    """Uniforms for the momentum, and a JAX key's data for everything else."""

    uniforms: Array | np.ndarray
    key: Array | np.ndarray


class Move(NamedTuple):
    """What a transition did; the names are ArviZ's."""

    acceptance_rate: Any
    diverging: Any
    n_steps: Any


def unit_normals(uniforms: Any) -> Array:
    """Map NumPy's uniforms on [0, 1) to normals: on a CPU, several times faster than JAX's own."""
    half_spacing = jnp.finfo(uniforms.dtype).eps / 2
    return 2**0.5 * jax.lax.erf_inv((2 * uniforms - 1) + half_spacing)


@jax.jit
def initial_state(target: Target, tilt: Tilt, position: Array) -> tuple[State, Array]:
    """The state at `position`, and the log-likelihood there without the spring."""
    (tilted, plain), gradient = jax.value_and_grad(target.tilted_log_likelihood, has_aux=True)(
        position, tilt
    )
    return State(position, tilted, gradient), plain


@jax.jit
def split_hmc(
    target: Target, tilt: Tilt, state: State, random: Randomness, step_size: float, steps: int
) -> tuple[State, Move]:
    """Split HMC (Shahbaba et al., 2014): the prior rotates exactly, and the likelihood kicks.

    BlackJAX is given the whole oscillator (p² + q²)/2 as its kinetic energy. The prior's energy is
    then summed only at a trajectory's ends, where float64 is affordable.
    """
    # Importing BlackJAX starts JAX's backend, which would fix the user's device count.
    from blackjax.mcmc import hmc, metrics

    oscillator = metrics.gaussian_euclidean(jnp.ones(1))._replace(
        sample_momentum=lambda key, position: unit_normals(random.uniforms),
        kinetic_energy=lambda momentum, position: _half_square(momentum) + _half_square(position),
    )
    new, info = hmc.build_kernel(_split_integrator)(
        _key(random),
        hmc.HMCState(*state),
        lambda position: target.tilted_log_likelihood(position, tilt)[0],
        step_size,
        oscillator,
        steps,
    )
    return State(*new), Move(info.acceptance_rate, info.is_divergent, info.num_integration_steps)


@jax.jit
def nuts(
    target: Target, tilt: Tilt, state: State, random: Randomness, step_size: float, steps: int
) -> tuple[State, Move]:
    """The No-U-Turn sampler with leapfrog steps. It chooses its own number of them."""
    from blackjax.mcmc import hmc, nuts

    def log_posterior(position: Array) -> Array:
        return target.tilted_log_likelihood(position, tilt)[0] - _half_square(position)

    def with_prior(state: Any, sign: int) -> State:
        position, value, gradient = state
        return State(position, value - sign * _half_square(position), gradient - sign * position)

    new, info = nuts.build_kernel()(
        _key(random),
        hmc.HMCState(*with_prior(state, 1)),
        log_posterior,
        step_size,
        jnp.ones_like(state.position),
    )
    move = Move(info.acceptance_rate, info.is_divergent, info.num_integration_steps)
    return with_prior(new, -1), move


def _split_integrator(log_likelihood: Callable[[Array], Array], _: object) -> Callable[..., Any]:
    def step(state: Any, step_size: Array) -> Any:
        h = jnp.asarray(step_size, state.position.dtype)
        cos, sin = jnp.cos(h), jnp.sin(h)
        q, p = state.position, state.momentum + h / 2 * state.logdensity_grad
        q, p = cos * q + sin * p, cos * p - sin * q
        value, gradient = jax.value_and_grad(log_likelihood)(q)
        return type(state)(q, p + h / 2 * gradient, value, gradient)

    return step


def _half_square(vector: Array) -> Array:
    return jnp.sum(vector.astype(jnp.float64) ** 2) / 2


def _key(random: Randomness) -> Array:
    return jax.random.wrap_key_data(jnp.asarray(random.key), impl="threefry2x32")
