"""The exact posterior of a linear network.

Given every weight after the first layer, the output is Gaussian with the NNGP's kernel times
s = ∏ u_l, where u_l ~ χ²(N_l)/N_l. So the posterior is a mixture of Gaussian processes over s.
"""

import time
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import logsumexp

from bayesnet_fl.fit import Estimate, Fit
from bayesnet_fl.fit.estimates import Effort, KernelEstimate
from bayesnet_fl.fit.held_out import EXPORTED_DRAWS, HeldOut, LeftOut
from bayesnet_fl.fit.problem import Problem
from bayesnet_fl.fit.summaries import VarianceSplit
from bayesnet_fl.gaussian.mixture import Mixture
from bayesnet_fl.gaussian.process import held_out_log_density
from bayesnet_fl.gaussian.scale import ScalePosterior
from bayesnet_fl.gaussian.scale_grid import ScaleGrid
from bayesnet_fl.gaussian.spectrum import ScaleSpectrum
from bayesnet_fl.networks import Network
from bayesnet_fl.networks.infinite import prior_diagonal, prior_kernel
from bayesnet_fl.networks.mlp import is_linear_mlp
from bayesnet_fl.posterior.api import sample
from bayesnet_fl.theory.kernel_fit import finished, solved
from bayesnet_fl.theory.scaling.fits import scale_spectrum


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ExactFit(Fit):
    KIND = "exact"

    @cached_property
    def _spectrum(self) -> ScaleSpectrum:
        return scale_spectrum(self.problem)

    @cached_property
    def _grid(self) -> ScaleGrid:
        return ScalePosterior(self._spectrum, self.net.widths).quadrature()

    @cached_property
    def _weights(self) -> np.ndarray:
        return self._grid.weights()

    @property
    def readout_norm(self) -> float:
        last = len(self.net.widths) - 1
        return self.net.readout_gain * float(self._grid.weights(times=[last]).sum())

    def readout_norm_density(self) -> pd.Series:
        """The posterior density of Q, indexed by Q on a grid that is uniform in ln Q."""
        u, density = self._grid.last_factor()
        gain, matters = self.net.readout_gain, density > 0
        return pd.Series(
            density[matters] / gain, pd.Index(gain * u[matters], name="Q"), name="density"
        )

    def variance_split(self, X: ArrayLike) -> VarianceSplit:
        """The total is exact. Its split has no closed form, and is taken from the sampler."""
        if self.net.noise == 0:
            raise ValueError(
                "`exact` splits its variance by sampling, which needs `noise` above 0."
            )
        problem, total = self.problem, self.predict(X).var
        drawn = sample(
            self.net,
            problem.X,
            problem.y,
            sample_weight=problem.sample_weight,
            X_test=self._inputs(X),
            keep=0,
            target_ess=4000,
        ).variance_split(self._inputs(X))
        split = drawn.of_total(total)
        return replace(split, noise=super().variance_split(X).noise)

    def output_kernel(self) -> np.ndarray:
        return self._weights @ self._grid.scales * self._kernel(self.problem.X, self.problem.X)

    def _log_evidence(self, effort: Effort) -> Estimate:
        return Estimate(self._grid.log_evidence, 0.0, "quadrature")

    @property
    def _has_loo(self) -> bool:
        return True

    def _leave_one_out(self) -> HeldOut:
        a, precision, weights, log_density = self._without_each_point()
        return HeldOut(log_density, np.einsum("sp,spk->pk", weights / precision, a))

    def _left_out(self, rng: np.random.Generator) -> LeftOut:
        a, precision, weights, log_density = self._without_each_point()
        chosen = np.transpose(
            [rng.choice(len(a), EXPORTED_DRAWS, p=p / p.sum()) for p in weights.T]
        )
        own = chosen[None], np.arange(len(log_density))
        drawn = LeftOut.of_processes(self.problem.label_matrix, a[own], precision[own], rng)
        return drawn._replace(log_density=log_density + np.zeros_like(drawn.log_density))

    def _prior_outputs(self, rng: np.random.Generator) -> np.ndarray:
        widths = np.array(self.net.widths)
        factors = rng.chisquare(widths, (EXPORTED_DRAWS, len(widths))) / widths
        return np.sqrt(factors.prod(axis=1))[:, None, None] * super()._prior_outputs(rng)

    def _without_each_point(self) -> tuple[np.ndarray, ...]:
        """a and diag A⁻¹ at each s, the posterior of s without each point, and its label's density.

        That posterior is the whole one, divided by p(y_i | s, the other labels).
        """

        def reweighting(scales: np.ndarray) -> np.ndarray:
            return -held_out_log_density(*self._spectrum.held_out(scales))

        grid = ScalePosterior(self._spectrum, self.net.widths).quadrature(reweighting)
        a, precision = self._spectrum.held_out(grid.scales)
        log_weights = grid.log_weights()[:, None] - held_out_log_density(a, precision)
        log_density = -logsumexp(log_weights, axis=0)
        return a, precision, np.exp(log_weights + log_density), log_density

    def _training_covariance(self) -> np.ndarray:
        return self._spectrum.training_covariance(self._grid.scales, self._weights)

    def _kernel(self, X1: np.ndarray, X2: np.ndarray) -> np.ndarray:
        return self.net.readout_gain * prior_kernel(self.net, X1, X2)

    def _mixture(self, X: np.ndarray) -> Mixture:
        diagonal = self.net.readout_gain * prior_diagonal(self.net, X)
        cross = self._kernel(X, self.problem.X)
        means, variances = self._spectrum.predict(self._grid.scales, cross, diagonal)
        return Mixture(means[..., None], variances[..., None], self._weights)

    def _draw(self, X: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
        scales = rng.choice(self._grid.scales, n, p=self._weights / self._weights.sum())
        # A linear function is its d slopes, so the prior is drawn without any kernel matrix.
        features = X.shape[1]
        variance = np.multiply(self.net.g_in, np.prod(self.net.outgoing_gains) / features)
        slopes = np.sqrt(variance * scales[:, None]) * rng.standard_normal((n, features))
        errors = np.sqrt(np.ravel(self.problem.noise)) * rng.standard_normal(
            (n, len(self.problem.X))
        )
        cross, unexplained = self._kernel(X, self.problem.X), slopes @ self.problem.X.T + errors
        return (slopes @ X.T + self._spectrum.correction(scales, cross, unexplained))[..., None]

    def _hidden_kernel(self, layer: int, X1: np.ndarray, X2: np.ndarray | None) -> KernelEstimate:
        """The data move one direction in each layer; the other N − 1 keep their conditional prior.

        H_l = (1 − 1/N_l) g_hidden H_{l−1} + (G_l/N_l) E[(∏_{k<l} u_k)(K + s K B(s) K)]

        K is the NNGP's output kernel, and G_l the ratio of layer l's prior kernel to it.
        """
        net, X2 = self.net, X1 if X2 is None else X2
        K, sides = self._kernel(X1, X2), [self._kernel(X, self.problem.X) for X in (X1, X2)]
        below = prior_kernel(net, X1, X2, 0)
        for index, neurons in enumerate(net.widths[: layer + 1]):
            weights = self._grid.weights(times=range(index))
            update = self._spectrum.average_update(self._grid.scales, weights, *sides)
            moved = weights.sum() * K + update
            ratio = 1 / np.prod(net.outgoing_gains[index:])
            kernel = (1 - 1 / neurons) * below + ratio * moved / neurons
            below = net.outgoing_gains[index] * kernel
        return KernelEstimate(kernel)


def exact(
    net: Network, X: ArrayLike, y: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> Fit:
    """The exact posterior, by quadrature, of a linear network with no biases and one output.

    Row i has the variance noise/`sample_weight[i]`. The quadrature covers 45 nats of the
    posterior, so `log_density` is too low for a label that is far enough out to need more.
    """
    started = time.perf_counter()
    problem = Problem.checked(net, X, y, sample_weight=sample_weight)
    if not is_linear_mlp(net) or net.has_bias or problem.outputs > 1:
        raise ValueError(
            '`exact` needs an MLP with `activation="linear"`, `g_bias=0`, normal weights and one '
            "output. For any other network, use `bfl.sample`."
        )
    problem.check_kernels_fit()
    return finished(ExactFit(problem=problem, diagnostics=solved(), fitter=exact), started)
