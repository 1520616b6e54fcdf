"""A network that `bfl.MLP` cannot describe: learnt Fourier features, with one length per input.

It ends in `Readout`, so `bfl.sample_model` picks split HMC. Run: python models/fourier_features.py
"""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import bayesnet_fl as bfl

FREQUENCIES, TRUE_NOISE = 12, 0.04


def model(X, y, X_test):
    inputs = X.shape[1]
    relevance = numpyro.sample("relevance", dist.LogNormal(-1.0, 1.0).expand((inputs,)).to_event(1))
    noise = numpyro.sample("noise", dist.LogNormal(-2.0, 1.0))
    W = numpyro.sample("W", dist.Normal().expand((inputs, FREQUENCIES)).to_event(2))

    def features(rows):
        phases = (rows * relevance) @ W
        return jnp.hstack([jnp.sin(phases), jnp.cos(phases)])

    readout = bfl.distributions.Readout(features(X), 2.0, noise)
    numpyro.sample("y", readout, obs=y)
    numpyro.deterministic("f_mean", readout.predict(y, features(X_test))[0])


def infer():
    """Only the first of three inputs matters."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30, 3))
    y = np.sin(2 * X[:, 0]) + np.sqrt(TRUE_NOISE) * rng.normal(size=len(X))
    return bfl.sample_model(model, (X, y, np.array([[0.5, 0.0, 0.0]])))


if __name__ == "__main__":
    posterior = infer()["posterior"]
    print("relevance of each input:", posterior["relevance"].median(("chain", "draw")).values)
    print(f"noise: {posterior['noise'].median().item():.3f}, truly {TRUE_NOISE}")
    print(f"f(0.5, 0, 0): {posterior['f_mean'].mean().item():.2f}, truly {np.sin(1):.2f}")
