"""Gaussian-process conditioning, in float64.

A = C + κI,   a = A⁻¹y,   mean = C*·a,   var = C** − C* A⁻¹ C*ᵀ
"""

import warnings
from typing import Any

import numpy as np
from scipy.linalg import LinAlgError, cho_solve, cholesky, solve_triangular
from scipy.linalg.lapack import dpotri


def singular_kernel_error(noise: float) -> ValueError:
    return ValueError(
        f"`noise` = {noise:g} is too small for this kernel, which is singular to rounding error "
        "(repeated rows, or more points than a linear network has features). Raise `noise`, or "
        "standardise the data."
    )


def held_out_log_density(a: Any, precision: Any) -> Any:
    """ln p(y_i | the other labels), from a, (…, points, outputs), and diag A⁻¹; NumPy or JAX.

    That label's mean is y_i − a_i/A⁻¹_ii, and its variance 1/A⁻¹_ii. The diagonal has a last axis
    of outputs if they do not share it.
    """
    xp = precision.__array_namespace__()
    precision = precision if precision.ndim == a.ndim else precision[..., None]
    return xp.sum(xp.log(precision / (2 * np.pi)) - a**2 / precision, axis=-1) / 2


def covariance_root(covariance: np.ndarray) -> np.ndarray:
    """R with RRᵀ = covariance, for a singular one too."""
    variances, directions = np.linalg.eigh(covariance)
    return directions * np.sqrt(np.maximum(variances, 0))


class GaussianProcess:
    """A process with training kernel C, conditioned on labels y of shape (points, outputs)."""

    def __init__(self, kernel: np.ndarray, y: np.ndarray, noise: float) -> None:
        covariance = kernel + noise * np.eye(len(kernel))
        try:
            # No jitter: it would change κ, and with it the model being tested.
            self._root = cholesky(covariance, lower=True)
        except LinAlgError:
            raise singular_kernel_error(noise) from None
        rounding = 4 * len(kernel) * np.finfo(float).eps
        if np.any(np.diag(self._root) ** 2 < rounding * np.diag(covariance)):
            raise singular_kernel_error(noise)
        self._y, self._noise = y, noise
        self.a = self.solve(y)

    def solve(self, right: np.ndarray) -> np.ndarray:
        return cho_solve((self._root, True), right)

    def whiten(self, right: np.ndarray) -> np.ndarray:
        return solve_triangular(self._root, right, lower=True)

    def log_evidence(self) -> float:
        points, outputs = self._y.shape
        log_det = 2 * np.sum(np.log(np.diag(self._root)))
        misfit = np.sum(self._y * self.a)
        return float(-(misfit + outputs * (log_det + points * np.log(2 * np.pi))) / 2)

    def precision(self) -> np.ndarray:
        lower = dpotri(self._root, lower=True)[0]
        return lower + np.tril(lower, -1).T

    def training_covariance(self) -> np.ndarray:
        """Of the noiseless output at the training inputs: κI − κ²A⁻¹."""
        return self._noise * (np.eye(len(self._y)) - self._noise * self.precision())

    def sensitivity(self) -> np.ndarray:
        """B = aaᵀ − outputs·A⁻¹: twice the log evidence's gradient in the kernel."""
        return self.a @ self.a.T - self._y.shape[1] * self.precision()

    def predict(self, cross: np.ndarray, diagonal: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Means (new, outputs) and variances (new,), from C* (new × training) and diag C**."""
        variances = diagonal - np.sum(self.whiten(cross.T) ** 2, axis=0)
        if negative := np.count_nonzero(variances < -1e-4 * np.abs(diagonal)):
            warnings.warn(
                f"The kernel is not positive semidefinite, so {negative} of {len(variances)} "
                "variances came out below 0. They are reported as 0.",
                RuntimeWarning,
                stacklevel=4,
            )
        return cross @ self.a, np.maximum(variances, 0)

    def draw(
        self, cross: np.ndarray, kernel: np.ndarray, n: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Joint draws (n, new, outputs), from C* and the whole of C**."""
        whitened = self.whiten(cross.T)
        # The covariance is singular on a fine grid, where a Cholesky factor would need jitter.
        root = covariance_root(kernel - whitened.T @ whitened)
        return cross @ self.a + root @ rng.standard_normal((n, len(cross), self._y.shape[1]))
