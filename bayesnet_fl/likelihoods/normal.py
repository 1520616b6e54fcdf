"""Labels with normal noise, under which a normal readout integrates out."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array

from bayesnet_fl.gaussian.mixture import Mixture
from bayesnet_fl.likelihoods.base import Likelihood
from bayesnet_fl.likelihoods.predictive import NormalPredictive


@dataclass(frozen=True)
class Normal(Likelihood):
    """y ~ N(f, noise)."""

    NAME, COLLAPSES = "normal", True

    def distribution(self, f: Array) -> dist.Distribution:
        return dist.Normal(f, jnp.sqrt(self.noise))

    def predictive(self, outputs: Mixture) -> NormalPredictive:
        return NormalPredictive(outputs, self.noise if outputs.noise is None else outputs.noise)


@dataclass(frozen=True)
class Heteroscedastic(Normal):
    """y ~ N(f, noise·exp g), where g is a second readout with the first one's prior."""

    NAME, HAS_NOISE_READOUT = "heteroscedastic", True
