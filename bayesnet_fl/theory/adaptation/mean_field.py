"""The most likely output under a readout of variance g_out/N² (Helias et al., 2026, ex. 9.18b).

Its equations are those of kernel adaptation with B = aaᵀ, so it borrows those solvers.
"""

from dataclasses import dataclass

from numpy.typing import ArrayLike

from bayesnet_fl.checks import as_seed, as_time_limit
from bayesnet_fl.deadline import Deadline
from bayesnet_fl.fit import Fit
from bayesnet_fl.fit.problem import Problem
from bayesnet_fl.networks import Network
from bayesnet_fl.networks.mlp import is_linear_mlp
from bayesnet_fl.theory.adaptation.linear import LinearAdaptationFit, adapt_linear
from bayesnet_fl.theory.adaptation.particles import ParticleAdaptationFit, adapt_particles
from bayesnet_fl.theory.kernel_fit import KernelFit, annotated, finished

VARIANCE_REMARK = (
    "The theory gives the most likely output only. Its variance is a heuristic: that of the "
    "Gaussian process with the same kernel."
)


class _MeanField(KernelFit):
    @property
    def readout_norm(self) -> float:
        """(g_out/N)(1 + g_out·tᵀHt/(outputs·N²)), for the hidden kernel H.

        Each weight has its prior's variance, about the mean g_out·tᵀφ/N².
        """
        return self.net.readout_gain * (1 + self._readout_growth)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LinearMeanFieldFit(_MeanField, LinearAdaptationFit):
    KIND = "mean_field_readout_linear"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ParticleMeanFieldFit(_MeanField, ParticleAdaptationFit):
    KIND = "mean_field_readout_particles"


def mean_field_readout(
    net: Network,
    X: ArrayLike,
    y: ArrayLike,
    *,
    seed: int = 0,
    max_seconds: float | None = None,
    sample_weight: ArrayLike | None = None,
) -> Fit:
    """The most likely output of one hidden layer with `parameterization="mean_field"`.

        ω = exp(g_out (tᵀφ)²/(2N²)),   C = (g_out/N) ⟨φφᵀω⟩/⟨ω⟩,   (C + g_bias + κI) t = y

    At fixed noise the output shrinks to zero as N grows; let the noise fall as 1/N to prevent that.
    `seed`, `max_seconds` and `sample_weight` are as for `kernel_adaptation`.
    """
    deadline = Deadline(as_time_limit(max_seconds))
    problem, seed = Problem.checked(net, X, y, sample_weight=sample_weight), as_seed(seed)
    net.check_gaussian("`mean_field_readout`")
    if net.parameterization != "mean_field" or net.unrolled_depth(problem.X.shape) > 1:
        raise ValueError(
            '`mean_field_readout` needs `parameterization="mean_field"` and one hidden layer. For '
            "any other network, use `bfl.kernel_adaptation`."
        )
    fit: Fit
    if is_linear_mlp(net):
        fit = adapt_linear(problem, deadline, LinearMeanFieldFit, mean_field=True)
    else:
        fit = adapt_particles(problem, seed, deadline, ParticleMeanFieldFit, mean_field=True)
    fit.diagnostics.warn_if_unconverged("mean_field_readout")
    seconds = None if max_seconds is None else deadline.seconds
    fit = annotated(fit, VARIANCE_REMARK, fitter=mean_field_readout, seed=seed, max_seconds=seconds)
    return finished(fit, deadline.started)
