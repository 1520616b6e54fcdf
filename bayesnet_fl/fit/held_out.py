"""How well a fit predicts each training label from the others."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from bayesnet_fl.fit import arviz_adapter
from bayesnet_fl.fit.units import LabelUnits
from bayesnet_fl.gaussian.process import held_out_log_density

# Pareto smoothing fits a fifth of the draws.
FEWEST_SMOOTHED_DRAWS = 50
# What a fit without chains of its own gives ArviZ.
EXPORTED_DRAWS = 1000


class LeftOut(NamedTuple):
    """For each draw and point, given the other labels.

    Attributes:
        log_density: Of the point's label, (chains, draws, points).
        labels: A new label in its place, (chains, draws, points, outputs).
    """

    log_density: np.ndarray
    labels: np.ndarray

    @classmethod
    def of_process(
        cls, y: np.ndarray, a: np.ndarray, precision: np.ndarray, rng: np.random.Generator
    ) -> "LeftOut":
        a, precision = (np.broadcast_to(v, (1, EXPORTED_DRAWS, *v.shape)) for v in (a, precision))
        return cls.of_processes(y, a, precision, rng)

    @classmethod
    def of_processes(
        cls, y: np.ndarray, a: np.ndarray, precision: np.ndarray, rng: np.random.Generator
    ) -> "LeftOut":
        """From A⁻¹y and diag A⁻¹ of a Gaussian process for each draw."""
        variances = 1 / precision[..., None]
        labels = y - a * variances + np.sqrt(variances) * rng.standard_normal(a.shape)
        return cls(held_out_log_density(a, precision), labels)


@dataclass(frozen=True, eq=False)
class HeldOut:
    """For each point, given labels other than its own.

    Attributes:
        errors: The label less its predicted mean, (points, outputs).
        converged: Whether any fits that were made for this converged.
        pareto_k: Of the importance weights, if there were any.
    """

    log_density: np.ndarray
    errors: np.ndarray
    converged: bool = True
    pareto_k: np.ndarray | None = None
    n_draws: int = 1

    @classmethod
    def of_draws(
        cls, terms: np.ndarray, errors: np.ndarray, posterior: arviz_adapter.Group
    ) -> "HeldOut":
        """By Pareto-smoothed importance sampling (Vehtari, Gelman and Gabry, 2017).

        Args:
            terms: Each label's log density given a draw and the others, (chains, draws, points).
            errors: The label less its mean likewise, (chains, draws, points, outputs).
            posterior: ArviZ's group, from which it takes the effective share of the draws.
        """
        log_density, pareto_k = arviz_adapter.smoothed_loo(terms, posterior)
        mean_errors = np.einsum("cdp,cdpk->pk", softmax(-terms, axis=(0, 1)), errors)
        return cls(log_density, mean_errors, True, pareto_k, math.prod(terms.shape[:2]))

    @property
    def good_k(self) -> float | None:
        """The highest k at which so many draws give a reliable estimate (Vehtari et al., 2024)."""
        return None if self.pareto_k is None else min(1 - 1 / math.log10(self.n_draws), 0.7)

    @property
    def problem(self) -> str:
        """Why the importance weights cannot be trusted; empty if they can."""
        if self.pareto_k is None or not (high := np.sum(~(self.pareto_k <= self.good_k))):
            return ""
        return (
            f"Pareto k is above {self.good_k:.2f} at {high} of {len(self.pareto_k)} points, so "
            'leave-one-out is unreliable. Use `bfl.compare` with `method="kfold"`.'
        )

    def restored(self, units: LabelUnits, labels: np.ndarray) -> "HeldOut":
        """In the user's units. A logarithmic target's errors are from its predicted median."""
        errors = self.errors * units.scale.ravel()
        if units.is_logarithmic:
            errors = units.restored(labels) - units.restored(labels - self.errors)
        log_density = self.log_density - units.log_jacobian(labels)
        return replace(self, log_density=log_density, errors=errors)
