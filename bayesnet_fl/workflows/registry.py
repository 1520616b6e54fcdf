"""Every fitter, as `compare`, sweeps, the estimator and `load` know it."""

import inspect
import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field

from bayesnet_fl.fit import Fit
from bayesnet_fl.fit.problem import Problem
from bayesnet_fl.mcmc.methods import TRANSITIONS
from bayesnet_fl.networks.finite import layer_sizes
from bayesnet_fl.posterior.api import sample
from bayesnet_fl.posterior.sampled_fit import SampledFit
from bayesnet_fl.theory.adaptation.api import kernel_adaptation
from bayesnet_fl.theory.adaptation.deep_linear import DeepLinearAdaptationFit
from bayesnet_fl.theory.adaptation.linear import LinearAdaptationFit
from bayesnet_fl.theory.adaptation.mean_field import (
    LinearMeanFieldFit,
    ParticleMeanFieldFit,
    mean_field_readout,
)
from bayesnet_fl.theory.adaptation.particles import ParticleAdaptationFit
from bayesnet_fl.theory.adaptation.second_order import SecondOrderFit
from bayesnet_fl.theory.cavity import api as cavity
from bayesnet_fl.theory.cavity.fits import CavityFit
from bayesnet_fl.theory.exact import ExactFit, exact
from bayesnet_fl.theory.kernel_fit import has_noise_by_output, unless_normal_labels
from bayesnet_fl.theory.nngp import MonteCarloNNGPFit, NNGPFit, nngp
from bayesnet_fl.theory.ntk import NTKFit, ntk
from bayesnet_fl.theory.scaling.api import kernel_scaling
from bayesnet_fl.theory.scaling.fits import MatrixScalingFit, ScalingFit
from bayesnet_fl.theory.scaling.local import LocalScalingFit
from bayesnet_fl.workflows.rules import COUNT, FLAG, POSITIVE, Rule, one_of, whole

MOST_POINTS_FOR_DEEP_ADAPTATION = 100
# Summed over the training rows. Each holds thousands of particles.
MOST_POSITIONS_FOR_ADAPTATION = 7000
# Readout weights to a neuron: the outputs times its positions.
MOST_READOUTS_FOR_CAVITY, MOST_POINTS_FOR_CAVITY = 2, 150


def _never(problem: Problem) -> str:
    return ""


def _unless_normal(problem: Problem) -> str:
    return unless_normal_labels(problem) if problem.net.is_gaussian else "it needs normal weights"


def _unless_scalable(problem: Problem) -> str:
    by_output = "it does not cover a `noise` for each output" * has_noise_by_output(problem)
    return _unless_normal(problem) or by_output


@dataclass(frozen=True)
class Fitter:
    """
    Attributes:
        function: Takes a network, X and y; and `seed`, `max_seconds` and `sample_weight` if it
            has a use for them.
        title: Its name within a sentence.
        kinds: The classes of its fits.
        options: Those that an experiment file may set.
        compared: Whether `compare` runs it.
        refusal: Why it cannot fit a problem, if that can be told at once.
        obstacle: Why `compare` should not run it unasked on a problem, if there is a reason.
    """

    function: Callable[..., Fit]
    title: str
    kinds: tuple[type[Fit], ...]
    _: KW_ONLY
    options: dict[str, Rule] = field(default_factory=dict)
    compared: bool = True
    refusal: Callable[[Problem], str] = _unless_normal
    obstacle: Callable[[Problem], str] = _never

    def takes(self, argument: str) -> bool:
        return argument in inspect.signature(self.function).parameters


def _slow_adaptation(problem: Problem) -> str:
    shape, most = problem.X.shape, MOST_POINTS_FOR_DEEP_ADAPTATION
    if problem.net.unrolled_depth(shape) > 1 and shape[0] > most:
        return f"in a deep or recurrent network it is slow beyond {most} training rows"
    if len(shape) > 2 and math.prod(shape[:-1]) > (most := MOST_POSITIONS_FOR_ADAPTATION):
        return f"it is slow beyond {most:,} positions, over all training rows"
    return ""


def _unsuited_to_cavity(problem: Problem) -> str:
    if cavity.is_outside_range(problem):
        return f"it holds {cavity.RANGE}"
    readouts = problem.outputs * layer_sizes(problem.net, problem.X)[0] // problem.net.widths[0]
    is_slow = readouts > MOST_READOUTS_FOR_CAVITY or len(problem.X) > MOST_POINTS_FOR_CAVITY
    return "it is slow for so many outputs, positions or training rows" * is_slow


FITTERS = {
    "sample": Fitter(
        sample,
        "the sampled network",
        (SampledFit,),
        options={
            "method": one_of("auto", *TRANSITIONS, "direct"),
            **dict.fromkeys(("chains", "draws", "keep", "batch_size", "max_steps"), COUNT),
            **dict.fromkeys(("target_ess", "max_seconds", "step_size"), POSITIVE),
            "warmup": whole(0),
            **dict.fromkeys(("dtype", "layer_dtype"), one_of("float32", "float64")),
        },
        refusal=_never,
    ),
    "nngp": Fitter(nngp, "the NNGP", (NNGPFit, MonteCarloNNGPFit), refusal=unless_normal_labels),
    "scaling": Fitter(
        kernel_scaling,
        "kernel scaling",
        (ScalingFit, MatrixScalingFit, LocalScalingFit),
        options={"centered": FLAG, "local": FLAG},
        refusal=_unless_scalable,
    ),
    "adaptation": Fitter(
        kernel_adaptation,
        "kernel adaptation",
        (LinearAdaptationFit, DeepLinearAdaptationFit, ParticleAdaptationFit, SecondOrderFit),
        options={"order": one_of(2), "max_seconds": POSITIVE},
        obstacle=_slow_adaptation,
    ),
    "cavity": Fitter(
        cavity.cavity,
        "the cavity theory",
        (CavityFit,),
        options={"max_seconds": POSITIVE},
        refusal=cavity.refusal,
        obstacle=_unsuited_to_cavity,
    ),
    "mean_field": Fitter(
        mean_field_readout,
        "the mean field",
        (LinearMeanFieldFit, ParticleMeanFieldFit),
        options={"max_seconds": POSITIVE},
        compared=False,
    ),
    "exact": Fitter(
        exact, "the exact posterior", (ExactFit,), compared=False, refusal=_unless_scalable
    ),
    "ntk": Fitter(ntk, "the NTK", (NTKFit,), compared=False, refusal=unless_normal_labels),
}


def compared() -> dict[str, Fitter]:
    """Those of `compare`, by the names that it gives their fits."""
    named = {"network" if name == "sample" else name: own for name, own in FITTERS.items()}
    return {name: own for name, own in named.items() if own.compared}


def title(name: str) -> str:
    return compared()[name].title
