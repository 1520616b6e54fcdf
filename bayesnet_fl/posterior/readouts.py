"""One draw of a network, from its last features to its labels."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from bayesnet_fl.gaussian.fixed_readout import FixedReadout
from bayesnet_fl.gaussian.readout import ReadoutPosterior
from bayesnet_fl.gaussian.weighted_readout import WeightedReadout, conditioned
from bayesnet_fl.likelihoods import Likelihood
from bayesnet_fl.networks import Network
from bayesnet_fl.networks.finite import Weights, readout_weights
from bayesnet_fl.networks.sites import NOISE_LAYER, PRECISION_SITE

AnyReadout = ReadoutPosterior | WeightedReadout | FixedReadout


class Labels(NamedTuple):
    """The training labels, (points, columns), and the rows' weights if they have any."""

    y: Array
    sample_weight: Array | None = None


def log_noise_factor(net: Network, weights: Weights, F: Array) -> Array | None:
    """The second readout at these features, if the likelihood has one."""
    has_one = net.label_model.HAS_NOISE_READOUT
    return F @ readout_weights(net, weights, NOISE_LAYER) if has_one else None


def likelihood_at(
    net: Network, weights: Weights, F: Array, sample_weight: Array | None = None
) -> Likelihood:
    """With the noise of the rows that have these features."""
    likelihood = net.label_model
    if sample_weight is not None:
        likelihood = likelihood.scaled(1 / sample_weight[:, None])
    factor = log_noise_factor(net, weights, F)
    return likelihood if factor is None else likelihood.scaled(jnp.exp(factor))


def can_integrate(net: Network, weights: Weights) -> bool:
    """Whether the labels are normal, given these sites."""
    likelihood = net.label_model
    return likelihood.COLLAPSES and (PRECISION_SITE in weights or not net.has_precisions)


def normal_noise(net: Network, weights: Weights, F: Array, labels: Labels) -> Array | float:
    noise = likelihood_at(net, weights, F, labels.sample_weight).noise
    return noise / weights[PRECISION_SITE] if PRECISION_SITE in weights else noise  # type: ignore[return-value]


def integrated(
    net: Network, weights: Weights, F: Array, labels: Labels, dtype: DTypeLike | None = None
) -> ReadoutPosterior | WeightedReadout:
    return conditioned(F, jnp.asarray(labels.y), normal_noise(net, weights, F, labels), dtype)


def fixed(net: Network, weights: Weights, F: Array, labels: Labels) -> FixedReadout:
    w, likelihood = (
        readout_weights(net, weights),
        likelihood_at(net, weights, F, labels.sample_weight),
    )
    terms = likelihood.log_prob((w.T @ F.T).T, labels.y)
    return FixedReadout(F, w, jnp.sum(terms, dtype=float))
