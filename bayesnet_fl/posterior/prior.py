"""A network's prior, measured as its posterior is."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesnet_fl.fit.problem import Problem
from bayesnet_fl.mcmc.methods import TRANSITIONS
from bayesnet_fl.networks.finite import features, readout_weights
from bayesnet_fl.posterior.methods import Method
from bayesnet_fl.posterior.observables import NetworkObserver
from bayesnet_fl.posterior.readouts import likelihood_at, normal_noise
from bayesnet_fl.posterior.run import input_span, observed_target
from bayesnet_fl.posterior.target import NetworkTarget
from bayesnet_fl.runtime import double_precision, one_blas_thread

DRAWS = 500


@double_precision()
def prior_records(problem: Problem, method: str, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Records (1, draws, …), and labels "y".

    A summary that involves the labels takes that draw's own, so the data's never enter.
    """
    chosen = Method(TRANSITIONS[method]) if method in TRANSITIONS else Method()
    target = observed_target(problem, input_span(problem, chosen), chosen, None, 1.0)[0]
    with one_blas_thread:
        draws = [
            jax.device_get(_record(target, target.prior_draws(1, rng)[0], seed))
            for seed in rng.integers(2**31, size=DRAWS)
        ]
    return {name: np.array([[draw[name] for draw in draws]]) for name in draws[0]}


@jax.jit
def _record(target: NetworkTarget, position: Array, seed: Array) -> dict[str, Array]:
    for_readout, for_labels, for_record = jax.random.split(jax.random.key(seed), 3)
    net, weights = target.draw(position)
    F = features(net, weights, target.X)
    if target.collapsed:
        w = jax.random.normal(for_readout, (F.shape[1], target.outputs))
        deviations = jnp.sqrt(normal_noise(net, weights, F, target.labels))
        y = F @ w + deviations * jax.random.normal(for_labels, target.y.shape)
    else:
        likelihood = likelihood_at(net, weights, F, target.sample_weight)
        f = F @ readout_weights(net, weights)
        y = jnp.asarray(likelihood.distribution(f).sample(for_labels), float)
    own = replace(target, y=y)
    record = NetworkObserver().record(own, position, own.conditional(position), for_record)
    return record | {"y": own.y}
