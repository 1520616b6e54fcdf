"""NumPyro likelihoods for anyone's model."""

from bayesnet_fl.distributions.adaptive import AdaptiveKernel
from bayesnet_fl.distributions.normalised import NNGP, ScaledKernel
from bayesnet_fl.gaussian.likelihood import Readout

__all__ = ["NNGP", "AdaptiveKernel", "Readout", "ScaledKernel"]
