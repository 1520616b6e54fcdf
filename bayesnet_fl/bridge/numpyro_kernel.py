"""Split HMC as a kernel for `numpyro.infer.MCMC`."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from numpyro.infer.mcmc import MCMCKernel
from numpyro.util import is_prng_key

from bayesnet_fl.bridge.api import checked_call
from bayesnet_fl.bridge.target import MOST_STARTING_TRIES, ModelTarget
from bayesnet_fl.mcmc import adaptation
from bayesnet_fl.mcmc.adaptation import ANNEALING_STEPS, SHORTEST_WINDOW
from bayesnet_fl.mcmc.program import MOST_STEPS
from bayesnet_fl.mcmc.target import Tilt
from bayesnet_fl.mcmc.transitions.base import Parameters, State, evaluated
from bayesnet_fl.mcmc.transitions.randomness import Randomness
from bayesnet_fl.mcmc.transitions.split_hmc import SplitTrajectory

# Shares of warm-up. Up to the first, the chain only finds the posterior. Each later one ends a
# window that estimates the frequencies, and after the last the step is refined.
WINDOW_ENDS = (0.12, 0.2, 0.32, 0.5, 0.8)


class Tuning(NamedTuple):
    """`sums` are of the position and the gradient, less `origin`, and of their squares."""

    step_size: Array
    frequency: Array
    warmup: Array
    moves: Array
    origin: Array
    sums: Array


class SplitHMCState(NamedTuple):
    """Any of these can be named in `extra_fields`. `z` is the flat, whitened position."""

    i: Array
    z: Array
    potential_energy: Array
    num_steps: Array
    accept_prob: Array
    diverging: Array
    state: State
    adapt_state: Tuning
    rng_key: Array


class SplitHMC(MCMCKernel):
    """Split HMC for `numpyro.infer.MCMC`, with any `chain_method`.

    Normal sites are whitened and rotate exactly, and all others take leapfrog steps. Warm-up tunes
    the step and a diagonal mass. It is meant for models that end in `bfl.distributions.Readout`.

    It computes in the caller's precision. Unlike `bfl.sample_model`, it does not look for false
    modes or judge convergence.
    """

    sample_field = "z"
    default_fields = ("z", "diverging")

    def __init__(self, model: Callable[..., Any]) -> None:
        self._model = checked_call(model, (), None).model

    @property
    def model(self) -> Callable[..., Any]:
        return self._model

    def init(
        self, rng_key: Any, num_warmup: int, init_params: Any, model_args: Any, model_kwargs: Any
    ) -> SplitHMCState:
        target = self._target(model_args, model_kwargs)
        first = partial(_first_state, target, num_warmup)
        state = jax.jit(first if is_prng_key(rng_key) else jax.vmap(first))(rng_key, init_params)
        is_finite = jnp.isfinite(state.potential_energy).all()
        if not isinstance(is_finite, jax.core.Tracer) and not is_finite:
            raise ValueError("`model` has no finite density at the start. Check the data for NaN.")
        return state

    def sample(self, state: SplitHMCState, model_args: Any, model_kwargs: Any) -> SplitHMCState:
        move = partial(_move, self._target(model_args, model_kwargs))
        with jax.default_matmul_precision("highest"):
            return (jax.vmap(move) if jnp.ndim(state.i) else move)(state)

    def postprocess_fn(self, model_args: Any, model_kwargs: Any) -> Callable[..., Any]:
        return self._target(model_args, model_kwargs).constrained

    def get_diagnostics_str(self, state: SplitHMCState) -> str:
        return f"{state.num_steps} steps of size {state.adapt_state.step_size:.2e}"

    def _target(self, args: Any, kwargs: Any) -> ModelTarget:
        return ModelTarget.of(checked_call(self._model, args, kwargs), whiten=True)


def _first_state(target: ModelTarget, warmup: int, key: Array, params: Any) -> SplitHMCState:
    key, for_start = jax.random.split(key)
    spread, shape = target.starting_spread(), (target.size,)

    def attempt(carry: tuple[Any, Any]) -> tuple[Any, State]:
        keys = jax.random.split(jax.random.fold_in(for_start, carry[0]))
        normals, uniforms = jax.random.normal(keys[0], shape), jax.random.uniform(keys[1], shape)
        position = target.start_from(normals, 2 * uniforms - 1, spread)
        if params is not None:
            position = target.position_of(params).astype(position.dtype)
        return carry[0] + 1, evaluated(target, Tilt(), position)

    _, state = jax.lax.while_loop(
        lambda carry: (carry[0] < MOST_STARTING_TRIES) & ~jnp.isfinite(carry[1].logdensity),
        attempt,
        (0, State(jnp.zeros(shape), jnp.asarray(jnp.nan, float), jnp.zeros(shape))),
    )
    zero, none = jnp.zeros(()), jnp.zeros((), int)
    sums = jnp.zeros((4, target.size))
    tuning = Tuning(zero + SplitTrajectory.FIRST_STEP, spread, none + warmup, none, sums[:2], sums)
    energy = _potential_energy(target, state)
    diverging = jnp.zeros((), bool)
    return SplitHMCState(none, state.position, energy, none, zero, diverging, state, tuning, key)


def _move(target: ModelTarget, old: SplitHMCState) -> SplitHMCState:
    key, for_words, for_uniforms = jax.random.split(old.rng_key, 3)
    words = jax.random.bits(for_words, (4,), jnp.uint32)
    random = Randomness(words, *jax.random.uniform(for_uniforms, (2,)))
    transition, tuning = SplitTrajectory(), old.adapt_state
    parameters = Parameters(target, Tilt(), tuning.frequency, tuning.step_size)
    most_steps = jnp.where(old.i < WINDOW_ENDS[0] * tuning.warmup, ANNEALING_STEPS, MOST_STEPS)
    steps = jnp.clip(jnp.round(transition.steps(tuning.step_size)), 1, most_steps).astype(int)
    phase = transition.begin(parameters, old.state, random)
    _, state, (statistics, slack) = transition.leg(parameters, old.state, phase, random, steps)
    tuning = jax.lax.cond(
        old.i < tuning.warmup, lambda: _tuned(target, tuning, old.i, state, slack), lambda: tuning
    )
    return SplitHMCState(
        old.i + 1,
        state.position,
        _potential_energy(target, state),
        steps,
        statistics["acceptance_rate"],
        statistics["diverging"],
        state,
        tuning,
        key,
    )


def _tuned(target: ModelTarget, old: Tuning, i: Array, state: State, slack: Array) -> Tuning:
    ends = jnp.floor(jnp.array(WINDOW_ENDS) * old.warmup)
    gain = jnp.where(i <= ends[-1], 0.6, adaptation.refining_gain(i - ends[-1]))
    gradient = state.logdensity_grad - target.is_normal(state.position.dtype) * state.position
    # Measured from the window's first draw, or float32 would lose a small spread to a large mean.
    origin = jnp.where(old.moves == 0, jnp.stack([state.position, gradient]), old.origin)
    sums = old.sums + adaptation.moments(state.position - origin[0], gradient - origin[1])
    count = old.moves + 1

    is_complete = jnp.any(i == ends[1:]) & (count >= SHORTEST_WINDOW)
    estimate = adaptation.from_moments(sums / count, old.frequency)
    frequency = jnp.where(is_complete, estimate, old.frequency)
    factor = adaptation.step_factor(old.frequency, frequency, sums / count, sums / count)
    largest = SplitTrajectory.LARGEST_STEP
    step_size = adaptation.tuned_step(factor * old.step_size, gain, slack, largest)
    starts_anew = is_complete | (i <= ends[0])
    count, sums = jnp.where(starts_anew, 0, count), jnp.where(starts_anew, 0, sums)
    return Tuning(step_size, frequency, old.warmup, count, origin, sums)


def _potential_energy(target: ModelTarget, state: State) -> Array:
    return target.normal_energy(state.position) - state.logdensity
