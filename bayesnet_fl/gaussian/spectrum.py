"""One kernel at every overall scale, from one eigendecomposition."""

from typing import NamedTuple

import numpy as np

from bayesnet_fl.gaussian.process import singular_kernel_error

# Scales are handled this many at a time, so that memory stays near that of the kernel.
CHUNK = 1024


class ScaleProfile(NamedTuple):
    """For each s, with M = sK: ℓ = ln N(y | 0, A) − `constant`, and R = tr(A⁻¹M) − aᵀMa."""

    log_likelihood: np.ndarray
    residual: np.ndarray


class ScaleSpectrum:
    """The Gaussian processes with A = sK + g_bias + κI, for one output y of shape (points,)."""

    def __init__(self, K: np.ndarray, y: np.ndarray, g_bias: float, noise: float) -> None:
        eigenvalues, self._vectors = np.linalg.eigh(K)
        rounding = len(K) * np.finfo(float).eps * eigenvalues[-1]
        self._eigenvalues = np.where(eigenvalues > rounding, eigenvalues, 0)
        if noise == 0 and self._eigenvalues[0] == 0:
            raise singular_kernel_error(noise)
        self._y = self._vectors.T @ y
        self._bias = np.sqrt(g_bias) * self._vectors.sum(axis=0)
        self._noise = noise
        # What neither K nor the bias can fit costs the same at every scale. It is set apart, since
        # it can be large enough to round away all that does depend on the scale.
        null = self._eigenvalues == 0
        bias, unfitted = self._bias[null], self._y[null]
        unfitted -= bias * (bias @ unfitted) / (bias @ bias or 1)
        self._y[null] -= unfitted
        self.constant = -float(unfitted @ unfitted) / (2 * noise) if null.any() else 0.0

    def profile(self, log_scales: np.ndarray) -> ScaleProfile:
        chunks = np.split(log_scales, range(CHUNK, len(log_scales), CHUNK))
        parts = [self._profile(np.exp(chunk)[:, None]) for chunk in chunks]
        return ScaleProfile(*map(np.concatenate, zip(*parts, strict=True)))

    def _profile(self, scales: np.ndarray) -> ScaleProfile:
        signal = scales * self._eigenvalues
        total = signal + self._noise
        share = signal / total
        # The bias is a rank-one term, handled by Sherman and Morrison's formula.
        bias_precision = 1 + np.sum(self._bias**2 / total, axis=1)
        bias = np.sum(self._bias * self._y / total, axis=1) / bias_precision
        misfit = (self._y - bias[:, None] * self._bias) ** 2 / total
        log_det = np.sum(np.log(2 * np.pi * total), axis=1) + np.log(bias_precision)
        trace = share.sum(axis=1) - np.sum(share * self._bias**2 / total, axis=1) / bias_precision
        return ScaleProfile(
            -(misfit.sum(axis=1) + bias**2 + log_det) / 2, trace - np.sum(share * misfit, axis=1)
        )

    def predict(
        self, scales: np.ndarray, cross: np.ndarray, diagonal: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Means and variances (scales, new) without a bias, from the unscaled K* and diag K**."""
        projected, gains = (cross @ self._vectors).T, self._gains(scales)
        variances = scales[:, None] * (diagonal - gains @ projected**2)
        return (gains * self._y) @ projected, np.maximum(variances, 0)

    def correction(self, scales: np.ndarray, cross: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """What turns prior draws, with noisy `labels`, into posterior draws (Matheron's rule)."""
        return (self._gains(scales) * (self._y - labels @ self._vectors)) @ (
            cross @ self._vectors
        ).T

    def average_update(self, scales: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Σ weight·s·K B(s) K without a bias, where B = aaᵀ − A⁻¹."""
        shrunk = self._gains(scales) * self._eigenvalues
        fitted = shrunk * self._y
        update = (fitted.T * (weights / scales)) @ fitted
        update -= np.diag(weights @ shrunk * self._eigenvalues)
        return self._vectors @ update @ self._vectors.T

    def _gains(self, scales: np.ndarray) -> np.ndarray:
        """s/(sλ + κ). K* has no part along a null vector of K, so rounding is kept out of it."""
        gains = scales[:, None] / (scales[:, None] * self._eigenvalues + self._noise)
        return np.where(self._eigenvalues > 0, gains, 0)
