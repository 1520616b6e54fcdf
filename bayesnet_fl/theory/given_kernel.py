"""Gaussian-process regression with any kernel (Helias et al., 2026, chapter 4)."""

import time
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from bayesnet_fl.checks import as_nonnegative
from bayesnet_fl.fit import Fit
from bayesnet_fl.fit.problem import Problem
from bayesnet_fl.networks import Network
from bayesnet_fl.networks.process import KernelFunction, Process
from bayesnet_fl.theory.kernel_fit import finished, solved
from bayesnet_fl.theory.nngp import NNGPFit

# A kernel function gives whole matrices, so its diagonal is read off blocks of this many rows.
DIAGONAL_BLOCK = 128


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ProcessFit(NNGPFit):
    KIND = "gaussian_process"

    def _last_kernel(self, X1: np.ndarray, X2: np.ndarray) -> np.ndarray:
        return np.asarray(self.net.kernel(X1, X2))

    def _last_diagonal(self, X: np.ndarray) -> np.ndarray:
        blocks = np.split(X, range(DIAGONAL_BLOCK, len(X), DIAGONAL_BLOCK))
        return np.concatenate([np.diag(self._last_kernel(rows, rows)) for rows in blocks])

    def _refit(
        self,
        net: Network,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        only_at: np.ndarray | None = None,
    ) -> Fit:
        assert isinstance(net, Process)
        return gaussian_process(net.function, X, y, noise=net.noise, sample_weight=sample_weight)


def gaussian_process(
    kernel: KernelFunction,
    X: ArrayLike,
    y: ArrayLike,
    *,
    noise: float = 0.01,
    sample_weight: ArrayLike | None = None,
) -> Fit:
    """The posterior of a Gaussian process with mean 0, as a `Fit` that `bfl.compare` takes.

    Args:
        kernel: `LinearKernel`, `RBFKernel`, or any function from two NumPy arrays of rows to the
            matrix of their covariances, such as a kernel of scikit-learn. Files hold no code, so
            only a fit with one of the first two can be saved.
        X: Training inputs, (points, features).
        y: Labels, (points,) or (points, outputs).
        noise: The variance of the label noise.
        sample_weight: Row i has the variance noise/weight_i.
    """
    started = time.perf_counter()
    if not callable(kernel) or isinstance(kernel, type):
        raise TypeError(f"`kernel` must be a function such as `RBFKernel(1.0)`, not {kernel!r}.")
    prior = Process(function=kernel, noise=as_nonnegative("noise", noise))
    problem = Problem.checked(prior, X, y, sample_weight=sample_weight, any_scale=True)
    problem.check_kernels_fit()
    matrix = prior.kernel(problem.X)
    _check_covariance(matrix)
    # scikit-learn's `WhiteKernel` shows in `diag`, but never between two sets of rows.
    if hasattr(kernel, "diag") and not np.allclose(kernel.diag(problem.X), np.diag(matrix)):
        raise ValueError("`kernel` holds white noise. Leave it out, and give it as `noise`.")
    return finished(ProcessFit(problem=problem, diagnostics=solved()), started)


def _check_covariance(matrix: np.ndarray) -> None:
    """The tolerance lets through a kernel that was computed in float32."""
    tolerance = 1e-5 * np.abs(matrix).max()
    if np.abs(matrix - matrix.T).max() > tolerance:
        raise ValueError("`kernel` is not symmetric on the training inputs.")
    if (lowest := np.linalg.eigvalsh(matrix)[0]) < -tolerance * np.sqrt(len(matrix)):
        raise ValueError(
            "`kernel` is not a covariance: on the training inputs it has the negative eigenvalue "
            f"{lowest:.3g}."
        )
