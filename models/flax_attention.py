"""A Flax network with attention and LayerNorm, on sequences. It needs `pip install flax`.

python models/flax_attention.py
"""

import flax.linen as nn
import jax
import numpy as np

import bayesnet_fl as bfl

TOKENS, CHANNELS, WIDTH = 4, 2, 8


class Encoder(nn.Module):
    @nn.compact
    def __call__(self, X):
        h = nn.Dense(WIDTH)(X)
        h = h + nn.MultiHeadDotProductAttention(num_heads=1, use_bias=False)(nn.LayerNorm()(h))
        return nn.tanh(h).mean(axis=1)


def variance(path, weights):
    """1/fan-in for a matrix. None leaves LayerNorm's scale and shift as they were initialised."""
    name = jax.tree_util.keystr(path)
    if "LayerNorm" in name:
        return None
    return 1.0 if "bias" in name else 1 / (CHANNELS if "Dense" in name else WIDTH)


def network():
    module = Encoder()
    params = module.init(jax.random.key(0), np.zeros((1, TOKENS, CHANNELS)))
    variances = jax.tree.map_with_path(variance, params)
    return bfl.CustomNetwork(module.apply, params, variances=variances, g_bias=1.0, noise=0.1)


def toy_data():
    """The label is the first channel's largest value in the sequence."""
    X = np.random.default_rng(0).normal(size=(130, TOKENS, CHANNELS))
    return bfl.data.Data(X, X[:, :, 0].max(axis=1)).split(30).standardized()


if __name__ == "__main__":
    net, data = network(), toy_data()
    fits = {"network": bfl.sample(net, data.X, data.y), "nngp": bfl.nngp(net, data.X, data.y)}
    print(bfl.compare(fits, data.X_test, data.y_test))
