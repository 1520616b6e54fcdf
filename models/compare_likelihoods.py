"""Infer the variances and the noise under each theory's likelihood, and rank the results.

python models/compare_likelihoods.py
"""

from functools import partial

import arviz as az
import numpy as np
import numpyro
import numpyro.distributions as dist

import bayesnet_fl as bfl
from bayesnet_fl.distributions import NNGP, AdaptiveKernel, ScaledKernel

NET, TRUE_NOISE = bfl.MLP(60, g_bias=1.0), 0.05
PRIORS = {
    "g_in": dist.LogNormal(0.0, 0.7),
    "g_out": dist.LogNormal(0.0, 0.7),
    "noise": dist.LogNormal(-2.0, 1.0),
}
# The network's own model ends in `Readout`, and samples its hidden weights too.
LIKELIHOODS = {
    "network": None,
    "nngp": NNGP,
    "scaling": ScaledKernel,
    "adaptation": partial(AdaptiveKernel, particles=400),
}
FITTERS = {
    "network": bfl.sample,
    "nngp": bfl.nngp,
    "scaling": bfl.kernel_scaling,
    "adaptation": bfl.kernel_adaptation,
}


def model(name, X, y):
    net = NET.replace(**{site: numpyro.sample(site, prior) for site, prior in PRIORS.items()})
    if name == "network":
        net.collapsed_model(X, y)
    else:
        numpyro.sample("y", LIKELIHOODS[name](net, X), obs=y)


def toy_data():
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, size=(124, 1))
    y = np.sin(1.5 * X[:, 0]) + np.sqrt(TRUE_NOISE) * rng.normal(size=len(X))
    return bfl.data.Data(X, y).split(24)


def infer(name, data):
    # An adapted kernel has seen every label, so it has no leave-one-out terms.
    terms = name != "adaptation" and "loo"
    return bfl.sample_model(model, (name, data.X, data.y), method="hmc", log_likelihood=terms)


def medians(result):
    return {site: result["posterior"][site].median().item() for site in PRIORS}


def rank_by_loo(results):
    return az.compare({name: r for name, r in results.items() if name != "adaptation"})


def rank_on_test_set(results, data):
    """All four, each with its posterior medians."""
    nets = {name: NET.replace(**medians(result)) for name, result in results.items()}
    fits = {name: FITTERS[name](net, data.X, data.y) for name, net in nets.items()}
    return bfl.compare(fits, data.X_test, data.y_test)


if __name__ == "__main__":
    data, results = toy_data(), {}
    for name in LIKELIHOODS:
        results[name] = infer(name, data)
        print(name, *(f"{site} {value:.3g}" for site, value in medians(results[name]).items()))
    print(rank_by_loo(results))
    print(rank_on_test_set(results, data))
