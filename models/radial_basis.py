"""Radial basis functions in plain JAX, whose centres and widths are inferred.

python models/radial_basis.py
"""

import jax.numpy as jnp
import numpy as np

import bayesnet_fl as bfl

BUMPS = 10


def features(params, X):
    squares = jnp.sum((X[:, None, :] - params["centres"]) ** 2, axis=2)
    return jnp.exp(-squares * jnp.exp(params["log_sharpness"]))


def network():
    params = {"centres": np.zeros((BUMPS, 1)), "log_sharpness": np.zeros(BUMPS)}
    variances = {"centres": 2.0, "log_sharpness": 0.5}
    return bfl.CustomNetwork(features, params, variances=variances, g_out=4.0, noise=0.04)


def toy_data():
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, size=(130, 1))
    return bfl.data.Data(X, np.sin(2 * X[:, 0]) + 0.2 * rng.normal(size=len(X))).split(30)


if __name__ == "__main__":
    data = toy_data()
    fit = bfl.sample(network(), data.X, data.y)
    print(fit)
    print("A draw's centres:", np.sort(fit.get_samples(scaled=True)["features.centres"][0, :, 0]))
