"""Reading saved fits."""

import os
from pathlib import Path

from bayesnet_fl.fit import Fit, archive
from bayesnet_fl.fit.netcdf import reading
from bayesnet_fl.networks import Network
from bayesnet_fl.networks.base import check_network
from bayesnet_fl.sampling.sampled_fit import SampledFit
from bayesnet_fl.theory.adaptation_deep_linear import DeepLinearAdaptationFit
from bayesnet_fl.theory.adaptation_linear import LinearAdaptationFit
from bayesnet_fl.theory.adaptation_particles import ParticleAdaptationFit
from bayesnet_fl.theory.adaptation_second_order import SecondOrderFit
from bayesnet_fl.theory.exact_linear import ExactFit
from bayesnet_fl.theory.given_kernel import ProcessFit
from bayesnet_fl.theory.infinite_width import NNGPFit
from bayesnet_fl.theory.mean_field import LinearMeanFieldFit, ParticleMeanFieldFit
from bayesnet_fl.theory.scaling_fits import MatrixScalingFit, ScalingFit

_CLASSES: tuple[type[Fit], ...] = (
    SampledFit,
    NNGPFit,
    ScalingFit,
    LinearAdaptationFit,
    ParticleAdaptationFit,
    ExactFit,
    MatrixScalingFit,
    DeepLinearAdaptationFit,
    SecondOrderFit,
    LinearMeanFieldFit,
    ParticleMeanFieldFit,
    ProcessFit,
)


def load(path: str | os.PathLike[str], *, net: Network | None = None) -> Fit:
    """Read a file written by `Fit.save`. Loading runs no code from the file.

    Args:
        path: The file.
        net: The network that was fitted. Needed only if it has a Python activation, which files
            do not hold.
    """
    file = Path(path).expanduser()
    if net is not None:
        check_network(net)
    with reading(file):
        kind, arguments = archive.read(file, net)
        for fit_class in _CLASSES:
            if kind == fit_class.KIND:
                return fit_class(**arguments)
    raise ValueError(f"{file} holds a fit of a kind unknown here, {kind!r}. Upgrade bayesnet-fl.")
