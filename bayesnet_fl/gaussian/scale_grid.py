"""Densities of ln u_l and ln s on a uniform grid, where s = ∏ u_l and u_l ~ χ²(N_l)/N_l."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln


@dataclass(frozen=True, eq=False)
class Density:
    """ln(probability) at the consecutive grid points first·step, (first + 1)·step, …"""

    first: int
    log_mass: np.ndarray

    @classmethod
    def of_factor(cls, shape: float, first: int, last: int, step: float) -> "Density":
        """The prior of ln u, for u ~ Gamma(shape) with mean 1."""
        log_u = step * np.arange(first, last + 1)
        normaliser = shape * (np.log(shape) - 1) - gammaln(shape) + np.log(step)
        return cls(first, normaliser - shape * (np.expm1(log_u) - log_u))

    def points(self, step: float) -> np.ndarray:
        return step * (self.first + np.arange(len(self.log_mass)))


@dataclass(frozen=True, eq=False)
class ScaleGrid:
    """The posterior of s on a grid, and the evidence ln ∫ p(s) exp ℓ(sK) ds."""

    scales: np.ndarray
    log_evidence: float
    _log_posterior_over_prior: np.ndarray
    _inside: np.ndarray
    _factors: list[Density]
    _step: float

    def factor_priors(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each layer, the grid of ln u_l that matters, and ln(prior probability) on it."""
        return [(u.points(self._step), u.log_mass) for u in self._factors]

    def last_factor(self) -> tuple[np.ndarray, np.ndarray]:
        """The grid of u_L, and its posterior density."""
        *others, last = self._factors
        rest = convolve([Density(0, np.zeros(1)), *others]).log_mass
        ratio = np.full(len(self._inside), -np.inf)
        ratio[self._inside] = self._log_posterior_over_prior
        mass = [
            np.exp(own + rest + ratio[shift : shift + len(rest)]).sum()
            for shift, own in enumerate(last.log_mass)
        ]
        u = np.exp(last.points(self._step))
        return u, np.array(mass) / (u * self._step)

    def weights(self, times: Sequence[int] = ()) -> np.ndarray:
        return np.exp(self.log_weights(times))

    def log_weights(self, times: Sequence[int] = ()) -> np.ndarray:
        """Of p(s | y), times the mean given s of the product of the layers' u_l in `times`."""
        factors = [
            Density(u.first, u.log_mass + u.points(self._step)) if layer in times else u
            for layer, u in enumerate(self._factors)
        ]
        log_prior = convolve(factors).log_mass[self._inside]
        return log_prior + self._log_posterior_over_prior


def convolve(densities: Sequence[Density]) -> Density:
    """Directly and in logarithms: the posterior can lie far below an FFT's rounding error."""
    total = densities[0].log_mass
    for density in densities[1:]:
        short, long = sorted([total, density.log_mass], key=len)
        total = np.full(len(short) + len(long) - 1, -np.inf)
        for shift, log_mass in enumerate(short):
            window = total[shift : shift + len(long)]
            np.logaddexp(window, long + log_mass, out=window)
    return Density(sum(density.first for density in densities), total)
