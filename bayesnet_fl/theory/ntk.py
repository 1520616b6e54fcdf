"""Gradient flow to the end, at infinite width (Jacot et al., 2018; Lee et al., 2019)."""

import time
import warnings
from dataclasses import dataclass
from functools import cached_property

import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from bayesnet_fl.activations.slopes import truncated
from bayesnet_fl.fit import ConvergenceWarning, Fit
from bayesnet_fl.fit.held_out import HeldOut, LeftOut
from bayesnet_fl.fit.problem import Problem
from bayesnet_fl.gaussian.flow import GradientFlow
from bayesnet_fl.gaussian.mixture import Mixture
from bayesnet_fl.networks import Network
from bayesnet_fl.networks.infinite import LARGEST_SILENT_QUADRATURE_ERROR, batch_kernel, finite
from bayesnet_fl.networks.prior_average import BATCHES, draws_per_batch
from bayesnet_fl.networks.tangent import has_closed_form, tangent_kernel
from bayesnet_fl.runtime import double_precision
from bayesnet_fl.theory.kernel_fit import KernelFit, finished, solved
from bayesnet_fl.theory.nngp import kernel_warnings, left_out

# The longest inputs, on which a series errs most.
PROBED_ROWS = 8


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class NTKFit(KernelFit):
    """The features keep their prior kernel. The spread is that between starting weights."""

    KIND = "ntk"

    def output_kernel(self) -> np.ndarray:
        """The tangent kernel on the training inputs."""
        self.problem.check_kernels_fit()
        return _tangent(self.net, self.problem.X)

    def _last_kernel(self, X1: np.ndarray, X2: np.ndarray) -> np.ndarray:
        return super()._last_kernel(X1, X2) if has_closed_form(self.net) else self._drawn(X1, X2)[0]

    def _last_diagonal(self, X: np.ndarray) -> np.ndarray:
        return super()._last_diagonal(X) if has_closed_form(self.net) else self._drawn(X, X[:1])[1]

    def _drawn(self, X1: np.ndarray, X2: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Over the draws behind Θ, so that the errors of the two kernels cancel."""
        kernel, diagonal = np.zeros((len(X1), len(X2))), np.zeros(len(X1))
        for batch in range(BATCHES):
            own = batch_kernel(self.net, X1, X2, -1, batch)
            kernel, diagonal = kernel + own[0] / BATCHES, diagonal + own[1] / BATCHES
        return kernel, diagonal

    @cached_property
    def _flow(self) -> GradientFlow:
        X, y, weights = self.problem.X, self.problem.label_matrix, self.problem.sample_weight
        return GradientFlow(self.output_kernel(), self._kernel(X, X), y, weights)

    def _crosses(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        self._check_cross_kernels_fit(X, copies=7)
        return _tangent(self.net, X, self.problem.X), self._kernel(X, self.problem.X)

    def _mixture(self, X: np.ndarray) -> Mixture:
        return Mixture.gaussian(*self._flow.predict(*self._crosses(X), self._diagonal(X)))

    def _draw(self, X: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
        return self._flow.draw(*self._crosses(X), self._kernel(X, X), n, rng)

    def _training_covariance(self) -> np.ndarray:
        return self._flow.training_covariance()

    @property
    def _has_loo(self) -> bool:
        return True

    def _left_out(self, rng: np.random.Generator) -> LeftOut:
        means, variances = self._flow.held_out()
        y, precision = self.problem.label_matrix, 1 / (variances[:, None] + self.problem.noise)
        return left_out(y, (y - means) * precision, precision, rng)

    def _leave_one_out(self) -> HeldOut:
        (means, variances), y = self._flow.held_out(), self.problem.label_matrix
        likelihood, outputs = self.net.label_model, Mixture.gaussian(means, variances)
        labels = likelihood.predictive(
            outputs.weighted(likelihood.noise, self.problem.sample_weight)
        )
        return HeldOut(labels.log_density(y), y - means)


def ntk(net: Network, X: ArrayLike, y: ArrayLike, *, sample_weight: ArrayLike | None = None) -> Fit:
    """Where `train` ends at temperature 0, over starting weights, at infinite width.

    With Θ = `net.ntk`, K = `net.kernel` and A = Θ*Θ⁻¹, the mean is Ay and the variance
    K** − 2AK*ᵀ + AKAᵀ. A singular Θ takes its pseudo-inverse, as the flow does. Training knows no
    `noise`, which only widens the predicted labels. There is no evidence. `sample_weight`
    multiplies each row's loss, which moves the end only if the labels cannot all be met.
    """
    started = time.perf_counter()
    problem = Problem.checked(net, X, y, sample_weight=sample_weight)
    problem.check_kernels_fit(copies=10)
    if has_closed_form(net):
        messages = [*kernel_warnings(problem), *_slope_warnings(problem)]
    else:
        messages = [_averaging_note(problem)]
    flow = NTKFit(problem=problem, diagnostics=solved())._flow
    if not flow.is_resolved:
        messages.append(
            "The tangent kernel's eigenvalues reach down to its rounding error, which therefore "
            "decides where training ends. Remove rows that nearly coincide, use a rougher "
            'activation such as "relu", or run `bfl.train` for a finite time.'
        )
        warnings.warn(messages[-1], ConvergenceWarning, stacklevel=2)
    elif flow.rank < len(problem.X):
        messages.append(
            f"The tangent kernel has rank {flow.rank:,} on {len(problem.X):,} rows, so training "
            "ends at a least-squares fit."
        )
    if net.parameterization == "mean_field":
        messages.append(
            "A mean-field network's tangent kernel changes during training, at any width. This fit "
            "keeps it at its starting value, so the trained network will differ."
        )
    fit = NTKFit(
        problem=problem, diagnostics=solved(*messages, converged=flow.is_resolved), fitter=ntk
    )
    vars(fit)["_flow"] = flow
    return finished(fit, started)


@double_precision()
def _tangent(net: Network, X1: np.ndarray, X2: np.ndarray | None = None) -> np.ndarray:
    return finite(tangent_kernel(net, jnp.array(X1), None if X2 is None else jnp.array(X2)))


def _averaging_note(problem: Problem) -> str:
    draws = BATCHES * draws_per_batch(problem.net, problem.X)
    return (
        f"Both kernels are Monte Carlo means over {draws:,} networks from the prior, at their own "
        "width. `mean_se` and `var_se` leave that error out."
    )


def _slope_warnings(problem: Problem) -> tuple[str, ...]:
    """A slope is rougher than its activation, so its series can fail where the kernel's holds."""
    net, X = problem.net, problem.X
    if (shorter := truncated(net.phi)) is None:
        return ()
    rows = X[np.argsort(np.sum(X.reshape(len(X), -1) ** 2, axis=1))[-PROBED_ROWS:]]
    whole, part = (np.diag(_tangent(own, rows)) for own in (net, net.replace(activation=shorter)))
    error = np.max(np.abs(whole - part) / np.where(whole > 0, whole, 1))
    if error <= LARGEST_SILENT_QUADRATURE_ERROR:
        return ()
    message = (
        "The activation's slope is too sharp for quadrature: the tangent kernel of nearly parallel "
        f"inputs may be off by {error:.1e} of the diagonal. Use a named or a smooth activation."
    )
    warnings.warn(message, RuntimeWarning, stacklevel=3)
    return (message,)
