"""The fits that `kernel_scaling` returns."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from bayesnet_fl.fit import Estimate, Fit
from bayesnet_fl.fit.estimates import Effort, KernelEstimate
from bayesnet_fl.fit.problem import Problem
from bayesnet_fl.gaussian.mixture import Mixture
from bayesnet_fl.gaussian.scale import ScalePosterior
from bayesnet_fl.gaussian.spectrum import ScaleSpectrum
from bayesnet_fl.netcdf import stored_names
from bayesnet_fl.networks.infinite import prior_kernel, prior_mean
from bayesnet_fl.theory.kernel_fit import KernelFit


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ScalingFit(KernelFit):
    """`factors` holds u_l, each hidden layer's order parameter over its prior value."""

    KIND = "kernel_scaling"
    STORED = stored_names("factors")

    factors: np.ndarray

    @property
    def order_parameters(self) -> np.ndarray:
        """Q_l = g_l·u_l for each hidden layer, with the g_l of its outgoing weights."""
        return self.net.outgoing_gains * self.factors

    @property
    def action(self) -> float:
        """S = ℓ(C) − Σ (N_l/2)(u_l − 1 − ln u_l) at the saddle point. It is not the evidence."""
        cost = np.dot(self.net.widths, self.factors - 1 - np.log(self.factors)) / 2
        return self._process.log_evidence() - float(cost)

    @property
    def readout_norm(self) -> float:
        return float(self.order_parameters[-1])

    def _conditioned(self, hidden: np.ndarray) -> "ScalingFit":
        """Hand over the prior's last hidden kernel, which spares building it again."""
        kernel = self._scaled(hidden, self.problem.X, self.problem.X)
        vars(self)["_process"] = self.problem.process(kernel)
        return self

    def output_kernel(self) -> np.ndarray:
        self.problem.check_kernels_fit()
        return self._kernel(self.problem.X, self.problem.X)

    @property
    def _gain(self) -> float:
        return self.net.readout_gain * float(np.prod(self.factors))

    @property
    def _is_centered(self) -> bool:
        return self.options.get("centered", False)

    def _kernel(self, X1: np.ndarray, X2: np.ndarray) -> np.ndarray:
        return self._scaled(self._last_kernel(X1, X2), X1, X2)

    def _diagonal(self, X: np.ndarray) -> np.ndarray:
        squares = prior_mean(self.net, X) ** 2 if self._is_centered else 0.0
        return super()._diagonal(X) + (self.net.readout_gain - self._gain) * squares

    def _scaled(self, hidden: np.ndarray, X1: np.ndarray, X2: np.ndarray) -> np.ndarray:
        """The output kernel, from the prior's `hidden` one. If centred, μμᵀ is left unscaled."""
        if not self._is_centered:
            return self._output(hidden)
        means = np.outer(prior_mean(self.net, X1), prior_mean(self.net, X2))
        return self._output(hidden) + (self.net.readout_gain - self._gain) * means

    def _log_evidence(self, effort: Effort) -> Estimate:
        spectrum = scale_spectrum(self.problem, centered=self._is_centered)
        grid = ScalePosterior(spectrum, self.net.widths).quadrature()
        return Estimate(grid.log_evidence, 0.0, "quadrature")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MatrixScalingFit(Fit):
    """Several outputs. Along each column of `axes` they are one `ScalingFit`'s.

    `factors` holds those fits' u_l, (layers, outputs).
    """

    KIND = "kernel_scaling_matrix"
    STORED = stored_names("factors", "axes")

    factors: np.ndarray
    axes: np.ndarray

    @cached_property
    def _along_axes(self) -> list[ScalingFit]:
        shared: dict[str, Any] = {"diagnostics": self.diagnostics, "options": self.options}
        problem = self.problem
        hidden = prior_kernel(self.net, problem.X, problem.X)
        return [
            ScalingFit(problem=replace(problem, y=y), factors=u, **shared)._conditioned(hidden)
            for y, u in zip((problem.y @ self.axes).T, self.factors.T, strict=True)
        ]

    @property
    def order_parameters(self) -> np.ndarray:
        """The matrices Q_l, (layers, outputs, outputs). The last is the readout's WᵀW."""
        eigenvalues = self.net.outgoing_gains[:, None] * self.factors
        return (self.axes * eigenvalues[:, None, :]) @ self.axes.T

    @property
    def action(self) -> float:
        """S at the saddle point, with tr and ln det of the matrices u_l."""
        return sum(fit.action for fit in self._along_axes)

    @property
    def readout_norm(self) -> float:
        return self.net.readout_gain * float(self.factors[-1].mean())

    def output_kernel(self) -> np.ndarray:
        """The mean over the outputs."""
        hidden, X = self.hidden_kernel(), self.problem.X
        total = sum(fit._scaled(hidden, X, X) for fit in self._along_axes)
        return np.asarray(total) / len(self.axes)

    def _hidden_kernel(self, layer: int, X1: np.ndarray, X2: np.ndarray | None) -> KernelEstimate:
        return self._along_axes[0]._hidden_kernel(layer, X1, X2)

    def _mixture(self, X: np.ndarray) -> Mixture:
        fits, train = self._along_axes, self.problem.X
        fits[0]._check_cross_kernels_fit(X, copies=5)
        hidden = prior_kernel(self.net, X, train)
        parts = [
            fit._process.predict(fit._scaled(hidden, X, train), fit._diagonal(X)) for fit in fits
        ]
        means, variances = (np.column_stack(own)[None] for own in zip(*parts, strict=True))
        return Mixture(means @ self.axes.T, variances, np.ones(1), axes=self.axes)

    def _draw(self, X: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
        return np.concatenate([fit._draw(X, n, rng) for fit in self._along_axes], 2) @ self.axes.T

    def _training_covariance(self) -> np.ndarray:
        along_axes = [fit._training_covariance()[0] for fit in self._along_axes]
        return np.tensordot(self.axes**2, along_axes, 1)


def scale_spectrum(
    problem: Problem, hidden: np.ndarray | None = None, *, centered: bool = False
) -> ScaleSpectrum:
    """For the first output. `hidden` is the prior's last hidden kernel, if that is at hand."""
    net, X = problem.net, problem.X
    kernel = net.readout_gain * (prior_kernel(net, X, X) if hidden is None else hidden)
    unscaled = np.full((len(X), int(net.has_bias)), np.sqrt(net.readout_bias))
    if centered:
        mean = np.sqrt(net.readout_gain) * prior_mean(net, X)[:, None]
        kernel, unscaled = kernel - mean * mean.T, np.hstack([unscaled, mean])
    y, noise = problem.label_matrix[:, 0], np.asarray(net.noise).item()
    return ScaleSpectrum(kernel, y, noise, unscaled, problem.sample_weight)
