"""What is recorded of each draw, given its hidden weights."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesnet_fl.gaussian.readout import ReadoutPosterior, log_marginal
from bayesnet_fl.networks.finite import activity, readout_features
from bayesnet_fl.sampling.blocks import first_rows, scan_first
from bayesnet_fl.sampling.chain import Chain
from bayesnet_fl.sampling.target import Target
from bayesnet_fl.sampling.transitions import unit_normals

# Summaries of the hidden weights alone. Nothing in them is redrawn, so a chain that is frozen
# cannot look alive; and they ignore the neurons' symmetries, which would inflate R-hat.
MONITORS = ("collapsed_log_likelihood", "kernel_trace", "label_overlap", "weight_norm")


class Observer:
    """Measures a chain's draws, with predictions if there are test inputs.

    The test inputs may have more columns than the target's. The weights for those lie outside the
    training span, and are drawn from the prior each time.
    """

    def __init__(self, target: Target, test_inputs: np.ndarray | None) -> None:
        self._test_inputs = None
        points, outputs = target.y.shape
        neurons = target.net.widths[-1] + target.net.has_bias
        self._random_numbers = (neurons + points) * outputs
        if test_inputs is not None:
            self._test_inputs = jax.device_put(test_inputs.astype(target.dtype))
            first = dict(target.shapes)[target.net.INPUT_SITE]
            outside = test_inputs.shape[1] - first[-2]
            self._random_numbers += outside * math.prod(first) // first[-2]

    def __call__(self, chain: Chain, positions: Array, count: int) -> dict[str, np.ndarray]:
        """Measure the first `count` positions of a block."""
        rows = positions, chain.uniforms(count, self._random_numbers)
        return first_rows(count, _observe_block(chain.target, self._test_inputs, rows, count))


@jax.jit
def _observe_block(
    target: Target, test_inputs: Array | None, rows: tuple[Array, Array], count: int
) -> dict[str, Array]:
    return scan_first(
        count, lambda _, row: (None, _observe(target, test_inputs, *row)), None, rows
    )[1]


@jax.jit
def _observe(
    target: Target, test_inputs: Array | None, position: Array, uniforms: Array
) -> dict[str, Array]:
    net, y, weights = target.net, target.y, target.weights(position)
    layers = activity(net, weights, target.X)
    F = readout_features(net, layers[-1])
    readout = ReadoutPosterior.of(F, y, net.noise)
    for_readout, for_outside = jnp.split(unit_normals(uniforms), [sum(F.shape) * y.shape[1]])
    w = readout.draw(for_readout.reshape(-1, y.shape[1]))
    record = {
        "collapsed_log_likelihood": log_marginal(F, y, readout.noise),
        "kernel_trace": jnp.stack([jnp.mean(layer**2) for layer in layers]),
        "label_overlap": jnp.mean((y.T @ layers[-1] / len(y)) ** 2),
        "weight_norm": jnp.mean(position**2),
        "readout_norm": net.readout_gain * jnp.mean(w[: net.widths[-1]] ** 2),
    }
    if test_inputs is None:
        return record

    inside = weights[net.INPUT_SITE]
    outside = for_outside.reshape(
        *inside.shape[:-2], test_inputs.shape[1] - inside.shape[-2], inside.shape[-1]
    )
    weights[net.INPUT_SITE] = jnp.concatenate([inside, outside], axis=-2)
    F_test = readout_features(net, activity(net, weights, test_inputs)[-1])
    return record | {
        "f": F_test @ w,
        "f_mean": F_test @ readout.mean(),
        "f_var": readout.variance(F_test),
    }
