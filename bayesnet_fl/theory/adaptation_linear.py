"""Kernel adaptation in a linear network.

Write the prior kernel as K = EEᵀ, with E of full column rank. The adapted kernel is C = ESEᵀ, where
S is the covariance of a neuron's whitened weights in the span of the training inputs. It maximises

    ℓ(C) − (N/2)(tr S − ln det S),   so that   S⁻¹ = I − EᵀBE/N.

This holds for a singular K too. Outside the span the weights keep their prior.
"""

import time
from dataclasses import dataclass

import numpy as np
from scipy.linalg import orth

from bayesnet_fl.fit.problem import Problem
from bayesnet_fl.gaussian.process import GaussianProcess
from bayesnet_fl.networks import Network
from bayesnet_fl.theory.kernel_fit import KernelFit, finished, solved

TOLERANCE, MOST_ITERATIONS = 1e-9, 2000


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LinearAdaptationFit(KernelFit):
    """`basis` spans the training inputs' features, and `covariance` is S in that basis."""

    KIND = "kernel_adaptation_linear"

    basis: np.ndarray
    covariance: np.ndarray

    def _last_kernel(self, X1: np.ndarray, X2: np.ndarray) -> np.ndarray:
        return self._adapted(X1) @ _features(self.net, X2).T

    def _last_diagonal(self, X: np.ndarray) -> np.ndarray:
        return np.sum(self._adapted(X) * _features(self.net, X), axis=1)

    def _adapted(self, X: np.ndarray) -> np.ndarray:
        features = _features(self.net, X)
        inside = features @ self.basis
        return features + (inside @ self.covariance - inside) @ self.basis.T


def adapt_linear(problem: Problem) -> LinearAdaptationFit:
    started = time.perf_counter()
    problem.check_kernels_fit(copies=12)
    features = _features(problem.net, problem.X)
    basis = orth(features.T)
    covariance, change = _climb(problem, np.sqrt(problem.net.readout_gain) * features @ basis)
    converged = change < TOLERANCE
    messages = [] if converged else [f"The kernel still changed by {change:.1e} per step."]
    diagnostics = solved(*messages, converged=converged)
    fit = LinearAdaptationFit(
        problem=problem, diagnostics=diagnostics, basis=basis, covariance=covariance
    )
    return finished(fit, started)


def _climb(problem: Problem, E: np.ndarray) -> tuple[np.ndarray, float]:
    """Repeatedly maximise a lower bound that touches the action. Returns S and its last change.

    With m = SEᵀa, the next S solves  S′ (N·I + outputs·EᵀA⁻¹E) S′ = N·S + mmᵀ. It stays positive
    definite, and needs no damping. For N ≥ outputs the action is concave, so it has one maximum.
    """
    net, neurons = problem.net, problem.net.widths[0]
    S = identity = np.eye(E.shape[1])
    for _ in range(MOST_ITERATIONS):
        process = GaussianProcess(E @ S @ E.T + net.g_bias, problem.label_matrix, net.noise)
        m, whitened = S @ (E.T @ process.a), process.whiten(E)
        root = np.linalg.cholesky(identity + problem.outputs / neurons * whitened.T @ whitened)
        values, vectors = np.linalg.eigh(root.T @ (S + m @ m.T / neurons) @ root)
        half = np.linalg.solve(root.T, vectors * values**0.25)
        S, previous = half @ half.T, S
        change = float(np.linalg.norm(S - previous)) / (float(np.linalg.norm(S)) or 1)
        if change < TOLERANCE:
            break
    return S, change


def _features(net: Network, X: np.ndarray) -> np.ndarray:
    """Rows whose inner products are the first layer's kernel; the bias is one more input."""
    bias = np.full((len(X), 1), np.sqrt(net.g_bias))
    return np.hstack([X * np.sqrt(net.g_in / X.shape[1]), bias])
