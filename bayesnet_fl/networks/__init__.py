"""Descriptions of networks: their priors, NumPyro models and infinite-width kernels."""

from bayesnet_fl.networks.base import Network
from bayesnet_fl.networks.mlp import MLP

__all__ = ["MLP", "Network"]
