"""Finite Bayesian neural networks: sampled fast, and set beside the theories that describe them.

The names in `__all__` are public, as are those that `bfl.data`, `bfl.activations`,
`bfl.distributions`, `bfl.estimators`, `bfl.foundations`, `bfl.likelihoods`, `bfl.plot` and
`bfl.propagation` export. Every other module may move.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bayesnet_fl import forks

if TYPE_CHECKING:
    from bayesnet_fl import (
        activations,
        data,
        distributions,
        estimators,
        foundations,
        likelihoods,
        plot,
        propagation,
    )
    from bayesnet_fl.bridge.api import sample_model
    from bayesnet_fl.bridge.numpyro_kernel import SplitHMC
    from bayesnet_fl.evaluation import agreement, compare
    from bayesnet_fl.fit import ConvergenceWarning, Diagnostics, Estimate, Fit, Prediction
    from bayesnet_fl.networks import MLP, RNN, ConvNet, CustomNetwork, Network, ResNet
    from bayesnet_fl.posterior.api import sample
    from bayesnet_fl.posterior.training import train
    from bayesnet_fl.theory.adaptation.api import kernel_adaptation
    from bayesnet_fl.theory.adaptation.mean_field import mean_field_readout
    from bayesnet_fl.theory.cavity.api import cavity
    from bayesnet_fl.theory.exact import exact
    from bayesnet_fl.theory.nngp import nngp
    from bayesnet_fl.theory.ntk import ntk
    from bayesnet_fl.theory.scaling.api import kernel_scaling
    from bayesnet_fl.theory.tuning import tune
    from bayesnet_fl.workflows.storage import load
    from bayesnet_fl.workflows.sweep.api import run_experiment
    from bayesnet_fl.workflows.teachers import Teacher

__version__ = "0.2.0"

forks.watch_forks()

__all__ = [
    "MLP",
    "RNN",
    "ConvNet",
    "ConvergenceWarning",
    "CustomNetwork",
    "Diagnostics",
    "Estimate",
    "Fit",
    "Network",
    "Prediction",
    "ResNet",
    "SplitHMC",
    "Teacher",
    "activations",
    "agreement",
    "cavity",
    "compare",
    "data",
    "distributions",
    "estimators",
    "exact",
    "foundations",
    "kernel_adaptation",
    "kernel_scaling",
    "likelihoods",
    "load",
    "mean_field_readout",
    "nngp",
    "ntk",
    "plot",
    "propagation",
    "run_experiment",
    "sample",
    "sample_model",
    "train",
    "tune",
]

# Loaded on first use: JAX takes seconds to import, and `bayesnet-fl --help` needs none of it.
_NAMESPACES = (
    "activations",
    "data",
    "distributions",
    "estimators",
    "foundations",
    "likelihoods",
    "plot",
    "propagation",
)
_EXPORTS = {
    "evaluation": ("agreement", "compare"),
    "fit": ("ConvergenceWarning", "Diagnostics", "Estimate", "Fit", "Prediction"),
    "networks": ("MLP", "RNN", "ConvNet", "CustomNetwork", "Network", "ResNet"),
    "bridge.api": ("sample_model",),
    "bridge.numpyro_kernel": ("SplitHMC",),
    "posterior.api": ("sample",),
    "posterior.training": ("train",),
    "theory.adaptation.api": ("kernel_adaptation",),
    "theory.adaptation.mean_field": ("mean_field_readout",),
    "theory.cavity.api": ("cavity",),
    "theory.exact": ("exact",),
    "theory.nngp": ("nngp",),
    "theory.ntk": ("ntk",),
    "theory.scaling.api": ("kernel_scaling",),
    "theory.tuning": ("tune",),
    "workflows.storage": ("load",),
    "workflows.sweep.api": ("run_experiment",),
    "workflows.teachers": ("Teacher",),
}


def __getattr__(name: str) -> Any:
    if name in _NAMESPACES:
        return import_module(f"{__name__}.{name}")
    for module, names in _EXPORTS.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
