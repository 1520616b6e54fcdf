"""A network inside a NumPyro model of your own: infer the label noise along with the weights.

python models/hierarchical_noise.py
"""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS

import bayesnet_fl as bfl

TRUE_NOISE = 0.04


def model(X, y):
    noise = numpyro.sample("noise", dist.LogNormal(-2.0, 2.0))
    bfl.MLP(10, g_bias=1.0, noise=noise).collapsed_model(X, y)


def infer_noise(seed=0):
    """Return posterior draws of the noise variance, for a noisy sine wave."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-2, 2, size=(40, 1))
    y = np.sin(1.5 * X[:, 0]) + np.sqrt(TRUE_NOISE) * rng.normal(size=40)
    mcmc = MCMC(NUTS(model, max_tree_depth=6), num_warmup=200, num_samples=400, progress_bar=False)
    mcmc.run(jax.random.key(seed), X, y)
    return np.asarray(mcmc.get_samples()["noise"])


if __name__ == "__main__":
    low, high = np.quantile(infer_noise(), [0.05, 0.95])
    print(f"The noise variance is {TRUE_NOISE}; its 90% interval is {low:.3f} to {high:.3f}.")
