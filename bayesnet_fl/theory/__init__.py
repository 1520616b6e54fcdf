"""What each theory predicts for a network."""

from bayesnet_fl.theory.adaptation import kernel_adaptation
from bayesnet_fl.theory.exact_linear import exact
from bayesnet_fl.theory.infinite_width import nngp
from bayesnet_fl.theory.mean_field import mean_field_readout
from bayesnet_fl.theory.scaling import kernel_scaling
from bayesnet_fl.theory.tuning import tune

__all__ = ["exact", "kernel_adaptation", "kernel_scaling", "mean_field_readout", "nngp", "tune"]
