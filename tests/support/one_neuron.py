"""Theories by brute force, for a network so small that quadrature covers a neuron."""

from types import SimpleNamespace

import numpy as np
from cases import gaussian_process, log_likelihood
from scipy.special import erf, logsumexp, softmax, xlogy
from scipy.stats import multivariate_normal

import bayesnet_fl as bfl

NET = bfl.MLP(12, g_in=2.0, g_out=1.5, g_bias=0.5, noise=0.1)
X, X_TEST = np.linspace(-2, 2, 6)[:, None], np.array([[-2.6], [0.1], [0.9]])
Y = 2 * np.sin(2 * X[:, 0]) + 0.5


def quadrature(net):
    """The prior's mass at each node, and φ there at the training and test inputs."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(100)
    prior = np.outer(weights, weights).ravel() / (2 * np.pi)
    h = np.sqrt(net.g_in) * np.vstack([X, X_TEST])[..., None] * nodes[:, None]
    return prior, erf(h + np.sqrt(net.g_bias) * nodes).reshape(len(h), -1)


def solve(net, form="full"):
    """Iterate the equation of this `form`, "full", "second" or "mean field", with damping."""
    prior, phi = quadrature(net)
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


def solve_cavity(net):
    """Expectation propagation as it is first written: iterate one site's m and S, with damping."""
    (prior, phi), N, P = quadrature(net), net.widths[0], len(X)
    psi, R = phi * np.sqrt(net.readout_gain / N), net.noise * np.eye(P) + net.g_bias
    m, S = np.zeros(len(psi)), (psi * prior) @ psi.T
    b, L = np.zeros(len(psi)), np.zeros_like(S)
    for _ in range(2000):
        L[:P, :P] = np.linalg.inv((N - 1) * S[:P, :P] + R)
        b[:P] = L[:P, :P] @ (Y - (N - 1) * m[:P])
        spread = 1 / (1 + np.sum(psi * (L @ psi), axis=0))
        a = spread * (b @ psi)
        log_mass = np.log(prior) + (np.log(spread) + a**2 / spread) / 2
        mass = softmax(log_mass)
        mu = psi @ (mass * a)
        V = (psi * mass * (spread + a**2)) @ psi.T - np.outer(mu, mu)
        S_new = np.linalg.solve(np.eye(len(V)) - V @ L, V)
        m_new = mu - S_new @ (b - L @ mu)
        m, S = m + 0.3 * (m_new - m), S + 0.3 * (S_new - S)
        if np.abs(m_new - m).max() + np.abs(S_new - S).max() < 1e-10:
            break
    else:
        raise AssertionError("The iteration has not settled.")

    def log_normal(count):
        return multivariate_normal(count * m[:P], count * S[:P, :P] + R).logpdf(Y)

    shift, var = gaussian_process(N * S + net.g_bias, Y - N * m[:P], net.noise)
    return SimpleNamespace(
        moments={"mean": N * m[P:] + shift, "var": var},
        hidden=(phi[:P] * mass) @ phi[:P].T,
        readout_norm=net.readout_gain * mass @ (spread + a**2),
        log_evidence=N * (log_normal(N - 1) + logsumexp(log_mass)) - (N - 1) * log_normal(N),
    )
