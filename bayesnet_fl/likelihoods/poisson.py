"""Counts."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import gammaln

from bayesnet_fl.checks import check_whole
from bayesnet_fl.likelihoods.base import Likelihood


@dataclass(frozen=True)
class Poisson(Likelihood):
    """y ~ Poisson(exp f)."""

    NAME, HAS_NOISE = "poisson", False

    def distribution(self, f: Array) -> dist.Distribution:
        return dist.Poisson(jnp.exp(f))

    def check_labels(self, name: str, y: np.ndarray) -> None:
        remedy = 'Give the counts as they were observed, or use `likelihood="normal"`.'
        check_whole(name, y, "counts, which are", remedy)

    def as_regression(self, y: np.ndarray) -> np.ndarray:
        return np.log(y + 0.5)

    def log_prob(self, f: Array, y: Array) -> Array:
        return y * f - jnp.exp(f) - gammaln(y + 1)
