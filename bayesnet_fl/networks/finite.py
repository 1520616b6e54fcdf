"""Running a finite network's NumPyro model on given weights."""

import threading
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from numpyro import handlers

from bayesnet_fl.gaussian.readout import scaled_features
from bayesnet_fl.networks.base import VARIANCES, Network
from bayesnet_fl.networks.sites import to_uniform

# NumPyro keeps one stack of handlers for the whole process, so threads take turns to trace.
HANDLER_LOCK = threading.RLock()

READOUT_SITES = ("w_out", "b_out")
Weights = Mapping[str, Any]
Shapes = tuple[tuple[str, tuple[int, ...]], ...]


def weight_shapes(model: Callable[..., None], X: Any, y: Any) -> Shapes:
    """The names and shapes of a model's weights, found without computing anything."""

    def weights(X: Array, y: Array) -> dict[str, Array]:
        return {name: site["value"] for name, site in weight_sites(model, X, y).items()}

    return tuple((name, value.shape) for name, value in jax.eval_shape(weights, X, y).items())


def layer_sizes(net: Network, X: Any) -> list[int]:
    """The features of each hidden layer: its neurons, times its positions if it has any."""

    def layers(X: Array) -> list[Array]:
        with HANDLER_LOCK:
            return handlers.seed(lambda: net._with_sampled_variances().hidden_layers(X), 0)()

    return [layer.shape[1] for layer in jax.eval_shape(layers, X[:1])]


def weight_variances(net: Network, X: Any, y: Any) -> dict[str, float]:
    """The prior variance of the weights that each unit-normal site of `net.model` stands for."""
    variances = {}

    def collect(X: Array, y: Array) -> None:
        for name, site in weight_sites(net.model, X, y).items():
            variances[name] = float(site["infer"]["weight_variance"])

    jax.eval_shape(collect, X, y)
    return variances


def weight_sites(model: Callable[..., None], X: ArrayLike, y: ArrayLike) -> dict[str, Any]:
    with HANDLER_LOCK:
        sites = handlers.trace(handlers.seed(model, 0)).get_trace(X, y)
    samples = {name: site for name, site in sites.items() if site["type"] == "sample"}
    return {name: site for name, site in samples.items() if name not in ("y", *VARIANCES)}


def is_built_in(net: Network) -> bool:
    return type(net).__module__.startswith(f"{__package__}.")


def activity(net: Network, weights: Weights, X: Array) -> list[Array]:
    """Each hidden layer's φ(h), (points, neurons)."""
    if is_built_in(net):
        return net._with_weights(weights).hidden_layers(X)
    # A user's layers may sample their own sites.
    with HANDLER_LOCK:
        return handlers.substitute(net.hidden_layers, dict(weights))(X)


def dense_features(net: Network, inputs: Array, gain: Any, layer: int | str = "out") -> Array:
    """Features F such that a dense layer, bias included, is F times weights of unit variance."""
    return scaled_features(inputs, gain, net.bias_variance(layer) if net.has_bias else None)


def readout_features(net: Network, last_layer: Array) -> Array:
    return dense_features(net, last_layer, net.readout_gain)


def readout_weights(net: Network, weights: Weights) -> Array:
    """The weights on `readout_features`, from the sites of `net.model`."""
    w = weights["w_out"] if net.is_gaussian else to_uniform(weights["w_out"])
    return jnp.vstack([w, weights["b_out"]]) if net.has_bias else w


def features(net: Network, weights: Weights, X: Array) -> Array:
    """`readout_features` of the inputs X."""
    return readout_features(net, activity(net, weights, X)[-1])
