"""Markov chain Monte Carlo for a network's posterior."""

from bayesnet_fl.sampling.api import sample

__all__ = ["sample"]
