"""NumPyro likelihoods for anyone's model."""

from bayesnet_fl.gaussian.likelihood import Readout

__all__ = ["Readout"]
