"""The posterior of a kernel's overall scale s = ∏ u_l, where u_l ~ χ²(N_l)/N_l independently.

Its saddle points maximise  S = ℓ(sK) − Σ (N_l/2)(u_l − 1 − ln u_l)  and obey  N_l (1 − u_l) = R.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import gammainccinv, gammaincinv, gammaln, logsumexp

from bayesnet_fl.gaussian.spectrum import ScaleSpectrum

# The scan covers s from e^−120 to e^120, in steps of ln s no longer than this.
LOG_SCALE_LIMIT, SCAN_STEP = 120.0, 0.04
# Quadrature leaves out what is this many nats less probable than the peak.
NEGLIGIBLE = 45.0
MOST_CONVOLUTION_TERMS = 2e9


class ScalePosterior:
    """Saddle points and quadrature for the scale of the kernel in `spectrum`."""

    def __init__(self, spectrum: ScaleSpectrum, widths: Sequence[int]) -> None:
        self._spectrum = spectrum
        self._widths = np.array(widths, dtype=float)
        # All saddles lie on one curve, along which the narrowest layer's ln u runs.
        narrowest = np.sum(self._widths == self._widths.min())
        step = SCAN_STEP / len(widths)
        scan = np.arange(-LOG_SCALE_LIMIT / narrowest, LOG_SCALE_LIMIT / narrowest, step)
        self._scan = scan[np.abs(self._log_factors(scan).sum(axis=1)) < LOG_SCALE_LIMIT]
        slope = self._slope(self._scan)
        if not slope[0] > 0 > slope[-1]:
            raise ValueError(
                "The labels pull the kernel's scale to zero or infinity. Standardise the data, "
                "or raise `noise`."
            )
        crossings = np.flatnonzero((slope[:-1] > 0) & (slope[1:] <= 0))
        peaks = np.array([self._refine(*self._scan[i : i + 2]) for i in crossings])
        self._peaks = peaks[np.argsort(-self._action(peaks))]

    def saddles(self) -> np.ndarray:
        """u_l at each local maximum of S, (maxima, layers), the highest first."""
        return np.exp(self._log_factors(self._peaks))

    def quadrature(self) -> "ScaleGrid":
        """Lay a uniform grid in ln s over all scales that matter."""
        # Sampled more finely round the peaks, which a wide network makes narrower than the scan.
        near = np.geomspace(1e-6, SCAN_STEP, 40)
        around = (self._peaks[:, None] + np.concatenate([-near, [0], near])).ravel()
        scan = np.sort(np.concatenate([self._scan, around]))
        action = self._action(scan)
        likely = np.flatnonzero(action > action.max() - NEGLIGIBLE)
        ends = scan[[max(likely[0] - 1, 0), min(likely[-1] + 1, len(scan) - 1)]]
        low, high = self._log_factors(ends)

        # Given s, each u_l is close to a Gamma variable with its mean on the curve.
        shapes, tail = self._widths / 2, np.exp(-NEGLIGIBLE)
        upper = np.log(gammainccinv(shapes * np.exp(high) + 2, tail) / shapes)
        lower = np.log(np.maximum(gammaincinv(shapes * np.exp(low), tail), 1e-300) / shapes)
        lower = np.maximum(lower, low.sum() - (upper.sum() - upper))
        curvature = np.max(shapes * np.exp(high))
        step = min(0.15, 0.5 / np.sqrt(curvature), (high.sum() - low.sum()) / 200)
        first, last = np.floor(lower / step), np.ceil(upper / step)
        if np.sum(last - first) * np.sum(np.sort(last - first)[:-1]) > MOST_CONVOLUTION_TERMS:
            raise ValueError(
                "These widths are too many or too unequal for quadrature. Use `bfl.sample`, with "
                '`method="hmc"`.'
            )
        factors = [
            _Density(int(a), _log_gamma_mass(shape, step * np.arange(a, b + 1), step))
            for shape, a, b in zip(shapes, first, last, strict=True)
        ]
        prior = _convolve(factors)
        log_scales = prior.points(step)
        inside = (log_scales >= low.sum()) & (log_scales <= high.sum())
        likelihood = self._spectrum.profile(log_scales[inside]).log_likelihood
        log_total = float(logsumexp(prior.log_mass[inside] + likelihood))
        scales, log_evidence = np.exp(log_scales[inside]), log_total + self._spectrum.constant
        return ScaleGrid(scales, log_evidence, likelihood - log_total, inside, factors, step)

    def _log_factors(self, t: np.ndarray) -> np.ndarray:
        """ln u_l, (len(t), layers), where the narrowest layer has ln u = t."""
        ratios = self._widths.min() / self._widths
        return np.log((1 - ratios) + ratios * np.exp(t)[:, None])

    def _slope(self, t: np.ndarray) -> np.ndarray:
        """N(1 − u) − R, which has the sign of dS/dt."""
        residual = self._spectrum.profile(self._log_factors(t).sum(axis=1)).residual
        return -self._widths.min() * np.expm1(t) - residual

    def _refine(self, left: float, right: float) -> float:
        return brentq(lambda t: self._slope(np.array([t]))[0], left, right, xtol=1e-14)

    def _action(self, t: np.ndarray) -> np.ndarray:
        log_u = self._log_factors(t)
        likelihood = self._spectrum.profile(log_u.sum(axis=1)).log_likelihood
        return likelihood - (np.expm1(log_u) - log_u) @ self._widths / 2


@dataclass(frozen=True, eq=False)
class _Density:
    """ln(probability) at the consecutive grid points first·step, (first + 1)·step, …"""

    first: int
    log_mass: np.ndarray

    def points(self, step: float) -> np.ndarray:
        return step * (self.first + np.arange(len(self.log_mass)))


@dataclass(frozen=True, eq=False)
class ScaleGrid:
    """The posterior of s on a grid, and the evidence ln ∫ p(s) exp ℓ(sK) ds."""

    scales: np.ndarray
    log_evidence: float
    _log_posterior_over_prior: np.ndarray
    _inside: np.ndarray
    _factors: list[_Density]
    _step: float

    def factor_priors(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each layer, the grid of ln u_l that matters, and ln(prior probability) on it."""
        return [(u.points(self._step), u.log_mass) for u in self._factors]

    def weights(self, times: Sequence[int] = ()) -> np.ndarray:
        """p(s | y), times the mean given s of the product of u_l over the layers in `times`."""
        factors = [
            _Density(u.first, u.log_mass + u.points(self._step)) if layer in times else u
            for layer, u in enumerate(self._factors)
        ]
        log_prior = _convolve(factors).log_mass[self._inside]
        return np.exp(log_prior + self._log_posterior_over_prior)


def _log_gamma_mass(shape: float, log_u: np.ndarray, step: float) -> np.ndarray:
    normaliser = shape * (np.log(shape) - 1) - gammaln(shape) + np.log(step)
    return normaliser - shape * (np.expm1(log_u) - log_u)


def _convolve(densities: Sequence[_Density]) -> _Density:
    """Directly and in logarithms: the posterior can lie far below an FFT's rounding error."""
    total = densities[0].log_mass
    for density in densities[1:]:
        short, long = sorted([total, density.log_mass], key=len)
        total = np.full(len(short) + len(long) - 1, -np.inf)
        for shift, log_mass in enumerate(short):
            window = total[shift : shift + len(long)]
            np.logaddexp(window, long + log_mass, out=window)
    return _Density(sum(density.first for density in densities), total)
