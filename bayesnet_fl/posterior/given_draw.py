"""What follows from one kept draw of the weights, in float64.

Each function takes the network, the draw, the training inputs and their labels.
"""

import jax
import jax.numpy as jnp
from jax import Array

from bayesnet_fl.fit.weights import realised
from bayesnet_fl.gaussian.fixed_readout import FixedReadout
from bayesnet_fl.networks import Network
from bayesnet_fl.networks.finite import Weights, features
from bayesnet_fl.posterior import readouts
from bayesnet_fl.posterior.observables import LOG_NOISE
from bayesnet_fl.posterior.readouts import AnyReadout, Labels


@jax.jit
def moments(
    net: Network, draw: Weights, X: Array, labels: Labels, X_new: Array
) -> dict[str, Array]:
    """As the observer records them."""
    net, draw = realised(net, draw)
    posterior, F = _readout(net, draw, X, labels), features(net, draw, X_new)
    return {"f_mean": F @ posterior.mean, "f_var": posterior.variance(F), **_noise(net, draw, F)}


@jax.jit
def held_out(net: Network, draw: Weights, X: Array, labels: Labels, _: Array) -> dict[str, Array]:
    """The same at each training point, given the other labels."""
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
def readout(net: Network, draw: Weights, X: Array, labels: Labels, normals: Array) -> Array:
    posterior = _readout(*realised(net, draw), X, labels)
    return posterior.draw(normals[: posterior.normals_shape[0]])


@jax.jit
def covariance(net: Network, draw: Weights, X: Array, labels: Labels) -> Array:
    return _readout(*realised(net, draw), X, labels).training_covariance()


@jax.jit
def function(
    net: Network, draw: Weights, X: Array, labels: Labels, X_new: Array, normals: Array
) -> Array:
    return features(*realised(net, draw), X_new) @ readout(net, draw, X, labels, normals)


def _readout(net: Network, draw: Weights, X: Array, labels: Labels) -> AnyReadout:
    find = readouts.fixed if "w_out" in draw else readouts.integrated
    return find(net, draw, features(net, draw, X), labels)


def _noise(net: Network, draw: Weights, F: Array) -> dict[str, Array]:
    factor = readouts.log_noise_factor(net, draw, F)
    return {} if factor is None else {LOG_NOISE: factor}
