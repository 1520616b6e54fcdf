"""A plain NumPyro model whose posterior has a closed form."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from cases import worst_z

from bayesnet_fl.mcmc.convergence import mean_error

COUNTS, PRIOR_SPREAD = np.array([6, 1, 3]), 1e3


def regression_data():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(12, 2)) * [30.0, 0.1]
    return X, X @ [2.0, -40.0] + rng.normal(size=12)


def regression(X, y):
    """Conjugate, with a vague prior, scales 300 times apart and two constrained sites."""
    precision = numpyro.sample("precision", dist.Gamma(3.0, 2.0))
    with numpyro.plate("feature", X.shape[1]):
        slope = numpyro.sample("slope", dist.Normal(0.0, PRIOR_SPREAD))
    shares = numpyro.sample("shares", dist.Dirichlet(jnp.ones(3)))
    numpyro.deterministic("doubled", 2 * shares)
    numpyro.sample("counts", dist.Multinomial(int(np.sum(COUNTS)), shares), obs=COUNTS)
    numpyro.sample("y", dist.Normal(X @ slope, precision**-0.5), obs=y)


def assert_regression_posterior(draws):
    """The slopes' prior is so wide that the flat prior's closed form holds."""
    X, y = regression_data()
    slope, (misfit,), *_ = np.linalg.lstsq(X, y)
    shape, rate = 3 + (len(y) - 2) / 2, 2 + misfit / 2
    slope_variance = rate / (shape - 1) * np.diag(np.linalg.inv(X.T @ X))
    shares = (COUNTS + 1) / (COUNTS + 1).sum()
    draws = {name: np.asarray(draws[name]) for name in ("slope", "precision", "shares", "doubled")}
    checks = [
        (draws["slope"], slope),
        ((draws["slope"] - slope) ** 2, slope_variance),
        (draws["precision"], shape / rate),
        (draws["shares"], shares),
        (draws["doubled"], 2 * shares),
    ]
    for values, expected in checks:
        assert worst_z(values.mean(axis=(0, 1)), expected, mean_error(values)) < 4
    # Without the Jacobian, the precision's shape would be smaller by one.
    precision = draws["precision"]
    assert worst_z(precision.mean(), (shape - 1) / rate, mean_error(precision)) > 4
