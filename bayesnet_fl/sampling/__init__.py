"""Markov chain Monte Carlo for a network's posterior, or for any NumPyro model."""

from bayesnet_fl.sampling.any_model import sample_model
from bayesnet_fl.sampling.api import sample
from bayesnet_fl.sampling.numpyro_kernel import SplitHMC

__all__ = ["SplitHMC", "sample", "sample_model"]
