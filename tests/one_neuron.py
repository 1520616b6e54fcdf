"""Kernel adaptation by brute force, for a network so small that quadrature covers a neuron."""

from types import SimpleNamespace

import numpy as np
from cases import gaussian_process, log_likelihood
from scipy.special import erf, softmax, xlogy

import bayesnet_fl as bfl

NET = bfl.MLP(12, g_in=2.0, g_out=1.5, g_bias=0.5, noise=0.1)
X, X_TEST = np.linspace(-2, 2, 6)[:, None], np.array([[-2.6], [0.1], [0.9]])
Y = 2 * np.sin(2 * X[:, 0]) + 0.5


def solve(net, form="full"):
    """Iterate the equation of this `form`, "full", "second" or "mean field", with damping."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(100)
    prior = np.outer(weights, weights).ravel() / (2 * np.pi)
    h = np.sqrt(net.g_in) * np.vstack([X, X_TEST])[..., None] * nodes[:, None]
    phi = erf(h + np.sqrt(net.g_bias) * nodes).reshape(len(h), -1)
    neurons, train = net.widths[0], len(X)
    gain = net.g_out / neurons if net.parameterization == "mean_field" else net.g_out
    mass = prior
    for _ in range(600):
        kernel = gain * (phi * mass) @ phi.T + net.g_bias
        inverse = np.linalg.inv(kernel[:train, :train] + net.noise * np.eye(train))
        B = np.outer(inverse @ Y, inverse @ Y) - (form != "mean field") * inverse
        q = gain / (2 * neurons) * np.sum(phi[:train] * (B @ phi[:train]), axis=0)
        tilted = prior * (1 + q - prior @ q) if form == "second" else softmax(np.log(prior) + q)
        mass = mass + 0.05 * (tilted - mass)
    assert np.abs(tilted - mass).sum() < 1e-8
    mean, var = gaussian_process(kernel, Y, net.noise)
    cost = neurons * xlogy(abs(mass), abs(mass) / prior).sum()
    return SimpleNamespace(
        moments={"mean": mean, "var": var},
        hidden=(kernel[:train, :train] - net.g_bias) / gain,
        action=log_likelihood(kernel[:train, :train], Y, net.noise) - cost,
    )
