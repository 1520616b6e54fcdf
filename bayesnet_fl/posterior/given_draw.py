"""What follows from kept draws of the weights, in float64.

A function of `draws` goes through them one by one in a single program, so that its memory is that
of one draw.
"""

import jax
import jax.numpy as jnp
from jax import Array

from bayesnet_fl.fit.weights import realised
from bayesnet_fl.gaussian.fixed_readout import FixedReadout
from bayesnet_fl.gaussian.solved_readout import SolvedReadout
from bayesnet_fl.networks import Network
from bayesnet_fl.networks.finite import Weights, features, readout_weights
from bayesnet_fl.posterior import readouts
from bayesnet_fl.posterior.observables import LOG_NOISE
from bayesnet_fl.posterior.readouts import AnyReadout, Labels


@jax.jit
def solved(net: Network, draws: Weights, X: Array, labels: Labels) -> SolvedReadout:
    def of_draw(draw: Weights) -> SolvedReadout:
        own, draw = realised(net, draw)
        return SolvedReadout.of(readouts.integrated(own, draw, features(own, draw, X), labels))

    return jax.lax.map(of_draw, draws)


@jax.jit
def moments(
    net: Network, draws: Weights, posteriors: SolvedReadout | None, X_new: Array
) -> dict[str, Array]:
    """As the observer records them. Without `posteriors`, the readout is among the weights."""

    def of_draw(draw: Weights, posterior: SolvedReadout | None) -> dict[str, Array]:
        own, draw = realised(net, draw)
        F = features(own, draw, X_new)
        w = readout_weights(own, draw) if posterior is None else posterior.mean
        variance = jnp.zeros((len(F), 1)) if posterior is None else posterior.variance(F)
        return {"f_mean": (w.T @ F.T).T, "f_var": variance, **_noise(own, draw, F)}

    return jax.lax.map(lambda pair: of_draw(*pair), (draws, posteriors))


@jax.jit
def outputs(net: Network, draws: Weights, w: Array | None, X_new: Array) -> dict[str, Array]:
    """Under the readout weights `w`, or else those among the draws."""

    def of_draw(draw: Weights, w: Array | None) -> dict[str, Array]:
        own, draw = realised(net, draw)
        w = readout_weights(own, draw) if w is None else w
        return {"f": (w.T @ features(own, draw, X_new).T).T}

    return jax.lax.map(lambda pair: of_draw(*pair), (draws, w))


readout = jax.jit(jax.vmap(SolvedReadout.draw))


@jax.jit
def held_out(net: Network, draw: Weights, X: Array, labels: Labels) -> dict[str, Array]:
    """`moments` of one draw at each training point, given the other labels."""
    net, draw = realised(net, draw)
    posterior = _readout(net, draw, X, labels)
    F = posterior.F
    if isinstance(posterior, FixedReadout):
        mean, variance = F @ posterior.mean, posterior.variance(F)
    else:
        a, precision = posterior.held_out()
        spread = 1 / precision.reshape(len(a), -1)
        noise = readouts.normal_noise(net, draw, F, labels)
        mean, variance = labels.y - a * spread, jnp.maximum(spread - noise, 0)
    return {"f_mean": mean, "f_var": variance, **_noise(net, draw, F)}


@jax.jit
def covariance(net: Network, draw: Weights, X: Array, labels: Labels) -> Array:
    return _readout(*realised(net, draw), X, labels).training_covariance()


def _readout(net: Network, draw: Weights, X: Array, labels: Labels) -> AnyReadout:
    find = readouts.fixed if "w_out" in draw else readouts.integrated
    return find(net, draw, features(net, draw, X), labels)


def _noise(net: Network, draw: Weights, F: Array) -> dict[str, Array]:
    factor = readouts.log_noise_factor(net, draw, F)
    return {} if factor is None else {LOG_NOISE: factor}
