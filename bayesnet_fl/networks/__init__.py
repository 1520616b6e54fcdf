"""Descriptions of networks: their priors, NumPyro models and infinite-width kernels."""

from bayesnet_fl.networks.base import Network
from bayesnet_fl.networks.convnet import ConvNet
from bayesnet_fl.networks.custom import CustomNetwork
from bayesnet_fl.networks.mlp import MLP
from bayesnet_fl.networks.resnet import ResNet
from bayesnet_fl.networks.rnn import RNN

__all__ = ["MLP", "RNN", "ConvNet", "CustomNetwork", "Network", "ResNet"]
