"""Correcting the first layer's variances by a step of Monte Carlo EM (Wei and Tanner, 1990).

In a nearly exact table the NNGP misjudges inputs with small, sharp effects. A few neurons then grow
large weights for those, and come and go so seldom that chains are slow to agree.
"""

from collections.abc import Callable, Collection

import numpy as np

from bayesnet_fl.fit import Fit
from bayesnet_fl.networks import Network
from bayesnet_fl.networks.mlp import is_gaussian_mlp
from bayesnet_fl.networks.settings import shape_of
from bayesnet_fl.posterior.sampled_fit import SampledFit
from bayesnet_fl.theory.table_variances import HURRIED, has_low_floor
from bayesnet_fl.theory.tuning import Tuned

# The evidence is level in a variance whose unit normals have a mean square of 1. Multiplying by
# that mean square, as EM does, falls short, since most neurons follow the prior anywhere.
OVERSHOOT, LARGEST_FACTOR = 2, 4.0


def corrected(
    tuned: Tuned, names: Collection[str], run: Callable[[Network], Fit], draws: int
) -> Tuned:
    """Only variances in `names` change. `run` makes so many `draws` of each chain, given time."""
    net, messages = tuned
    is_wanted = "g_in" in names and shape_of(net.g_in) and is_gaussian_mlp(net)
    if not is_wanted or not has_low_floor(net) or HURRIED in messages:
        return tuned
    if "g_bias" in names:
        # One for each layer already, so that the run's program serves again.
        net = net.replace(g_bias=[net.g_bias] * (len(net.widths) + 1))
    fit = run(net)
    assert isinstance(fit, SampledFit)
    if fit.records["weight_norm"].shape[1] < draws:
        return Tuned(net, (*messages, HURRIED))
    sites = fit.get_samples()
    net = net.replace(g_in=(_factors(sites["w_1"]) * net.g_in).tolist())
    if "g_bias" in names:
        first, *later = np.ravel(net.g_bias).tolist()
        net = net.replace(g_bias=[float(_factors(sites["b_1"])) * first, *later])
    return Tuned(net, messages)


def _factors(normals: np.ndarray) -> np.ndarray:
    """From (draws, …, neurons). None is below 1, or the few that need a weight would stick more."""
    squares = np.mean(np.square(normals), axis=(0, -1), dtype=float)
    return np.clip(squares**OVERSHOOT, 1, LARGEST_FACTOR)
