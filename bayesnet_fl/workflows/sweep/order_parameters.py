"""The squared norm of a linear network's readout, carried back through its layers."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesnet_fl.fit import Fit
from bayesnet_fl.mcmc.convergence import mean_error
from bayesnet_fl.networks import Network
from bayesnet_fl.networks.finite import Weights, features
from bayesnet_fl.posterior import kept_weights
from bayesnet_fl.posterior.readouts import Labels, integrated
from bayesnet_fl.posterior.sampled_fit import SampledFit
from bayesnet_fl.runtime import double_precision
from bayesnet_fl.theory.scaling.fits import ScalingFit


def products(fit: Fit) -> tuple[np.ndarray, np.ndarray] | None:
    """‖w‖², ‖W_Lᵀw‖², … with their errors, or None if the fit does not tell them.

    Scaling gives the products of its Q_l for them (Helias et al., 2026, 9.33).
    """
    if isinstance(fit, SampledFit):
        norms = _sampled(fit)
        return norms.mean(axis=(0, 1)), mean_error(norms)
    if isinstance(fit, ScalingFit):
        factors = fit.order_parameters[::-1]
    elif fit.KIND == "nngp":
        factors = fit.net.outgoing_gains[::-1]
    else:
        return None
    return np.cumprod(factors), np.zeros(len(factors))


@double_precision()
def _sampled(fit: SampledFit) -> np.ndarray:
    """(chains, kept, layers), with one draw of the readout for each of the hidden weights."""
    draws, data = kept_weights.one_by_one(fit.weights), (fit.problem.X, fit.problem.label_matrix)
    norms = [_norms(fit.net, own, *data, seed) for seed, own in enumerate(draws)]
    return np.reshape(norms, (*fit.weights[fit.net.INPUT_SITE].shape[:2], -1))


@jax.jit
def _norms(net: Network, weights: Weights, X: Array, y: Array, seed: int) -> Array:
    (net, weights), neurons = kept_weights.realised(net, weights), net.widths[-1]
    readout = integrated(net, weights, features(net, weights, X), Labels(y))
    normals = readout.draw(jax.random.normal(jax.random.key(seed), readout.normals_shape))
    vectors = [jnp.sqrt(net.readout_gain / neurons) * normals[:neurons]]
    for layer in range(len(net.widths), 1, -1):
        matrix = weights[f"w_{layer}"]
        vectors.append(jnp.sqrt(net.hidden_gain(layer) / len(matrix)) * matrix @ vectors[-1])
    return jnp.array([jnp.sum(vector**2) for vector in vectors])
