"""Labels with normal noise, under which a normal readout integrates out."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from bayesnet_fl.gaussian.mixture import Mixture
from bayesnet_fl.gaussian.process import GaussianProcess
from bayesnet_fl.gaussian.readout import ReadoutPosterior
from bayesnet_fl.likelihoods.predictive import NormalPredictive


class Normal(NamedTuple):
    """y ~ N(f, noise). Labels and outputs are (points, outputs), and features (points, neurons)."""

    noise: float

    def distribution(self, f: Array) -> dist.Distribution:
        return dist.Normal(f, jnp.sqrt(self.noise)).to_event(f.ndim)

    def collapsed(self, F: Array, y: ArrayLike, dtype: DTypeLike | None = None) -> ReadoutPosterior:
        """The unit-normal readout of the features F, given the labels; and their density."""
        return ReadoutPosterior.of(F, jnp.asarray(y), self.noise, dtype)

    def process(self, kernel: np.ndarray, y: np.ndarray) -> GaussianProcess:
        """The same for an output with this kernel."""
        return GaussianProcess(kernel, y, self.noise)

    def predictive(self, outputs: Mixture) -> NormalPredictive:
        return NormalPredictive(outputs, self.noise if outputs.noise is None else outputs.noise)
