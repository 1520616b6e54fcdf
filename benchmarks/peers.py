"""Other samplers on all the weights of `net.model`: in float32, with one thread per chain."""

import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import blackjax
import jax
import numpy as np
from numpyro.infer import NUTS
from numpyro.infer.util import initialize_model
from scipy.special import erf

from bayesnet_fl.sampling.convergence import mixing

CHAINS = 4
NUTS_MOVES = 200  # Of warm-up, and again of sampling.
# The tuner takes about a third of the steps that it is told of.
MCLMC_TUNING, MCLMC_DRAWS = 10_000, 600


class Result(NamedTuple):
    """`preparing` is compilation and warm-up, in seconds."""

    f_mean: np.ndarray
    preparing: float
    sampling: float

    @property
    def rate(self):
        return mixing(self.f_mean).ess / self.sampling


def numpyro_nuts(net, data, seed):
    started = time.perf_counter()
    kernel, arguments = NUTS(net.model), (data.X, data.y)
    keys = jax.random.split(jax.random.key(seed), CHAINS)
    states = [kernel.init(key, NUTS_MOVES, None, arguments, {}) for key in keys]

    def step(state, _):
        state = kernel.sample(state, arguments, {})
        return state, state.z

    run = compiled(lambda state: jax.lax.scan(step, state, length=NUTS_MOVES), states[0])
    warm = [state for state, _ in on_threads(run, states)]
    return sampled(net, data, lambda state: run(state)[1], warm, started)


def blackjax_mclmc(net, data, seed, *, thinning):
    """Without the diagonal mass that its tuner estimates by default, which slows it here."""
    started, kernel = time.perf_counter(), blackjax.mcmc.mclmc.build_kernel()
    model = initialize_model(jax.random.key(seed), net.model, model_args=(data.X, data.y))

    def log_density(weights):
        return -model.potential_fn(weights)

    def tune(key):
        for_weights, for_direction, for_tuning, for_sampling = jax.random.split(key, 4)
        weights = blackjax.util.generate_gaussian_noise(for_weights, model.param_info.z)
        state = blackjax.mcmc.mclmc.init(weights, log_density, for_direction)

        def tune_once(state, key):
            return blackjax.mclmc_find_L_and_step_size(
                kernel, MCLMC_TUNING, state, key, log_density, diagonal_preconditioning=False
            )[:2]

        # Twice, because a step that is tuned on the way in from the prior stays far too small.
        state, tuned = jax.lax.scan(tune_once, state, jax.random.split(for_tuning))
        return state, jax.tree.map(lambda rounds: rounds[-1], tuned), for_sampling

    def draws(start):
        state, tuned, key = start
        options = log_density, tuned.inverse_mass_matrix, tuned.L, tuned.step_size

        def draw(state, keys):
            state, _ = jax.lax.scan(lambda s, key: (kernel(key, s, *options)[0], None), state, keys)
            return state, state.position

        keys = jax.random.split(key, (MCLMC_DRAWS, thinning))
        return jax.lax.scan(draw, state, keys)[1]

    keys = list(jax.random.split(jax.random.key(seed), CHAINS))
    warm = on_threads(compiled(tune, keys[0]), keys)
    return sampled(net, data, compiled(draws, warm[0]), warm, started)


def compiled(function, example):
    return jax.jit(function).lower(example).compile()


def on_threads(function, starts):
    with ThreadPoolExecutor(len(starts)) as pool:
        return list(pool.map(lambda start: jax.block_until_ready(function(start)), starts))


def sampled(net, data, draws, warm, started):
    warmed = time.perf_counter()
    chains = on_threads(draws, warm)
    finished = time.perf_counter()
    f_mean = np.array([conditional_means(net, data, chain) for chain in chains])
    return Result(f_mean, warmed - started, finished - warmed)


def conditional_means(net, data, draws):
    """The test means given each draw's hidden weights, so that all are judged on one quantity."""
    points, means = len(data.X), []
    layers = [np.asarray(draws[f"w_{layer + 1}"]) for layer in range(net.depth)]
    for weights in zip(*layers, strict=True):
        hidden = np.concatenate([data.X, data.X_test])
        for matrix in weights:
            hidden = erf(hidden @ matrix / np.sqrt(len(matrix)))
        train, test = np.split(hidden / np.sqrt(net.width), [points])
        precision = train.T @ train + net.noise * np.eye(net.width)
        means.append(test @ np.linalg.solve(precision, train.T @ data.y))
    return means
