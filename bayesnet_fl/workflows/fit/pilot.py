"""Correcting the first layer's variances by a step of Monte Carlo EM (Wei and Tanner, 1990).

In a nearly exact table the NNGP misjudges inputs with small, sharp effects. A few neurons then grow
large weights for those, and come and go so seldom that chains are slow to agree. Short runs
of the network show which inputs those are.
"""

from collections.abc import Collection, Sequence

import numpy as np
from scipy.stats import gmean

from bayesnet_fl.fit import Fit
from bayesnet_fl.networks.mlp import is_gaussian_mlp
from bayesnet_fl.networks.settings import shape_of
from bayesnet_fl.posterior.sampled_fit import SampledFit
from bayesnet_fl.theory.table_variances import HURRIED, has_low_floor
from bayesnet_fl.theory.tuning import Tuned

# The evidence is level in a variance whose unit normals have a mean square of 1. Multiplying by
# that mean square, as EM does, falls short, since most neurons follow the prior anywhere.
OVERSHOOT, LARGEST_FACTOR = 2, 4.0
# Of each chain. A time limit that leaves fewer has probably cut the warm-up short too.
FEWEST_DRAWS = 30


def corrected(tuned: Tuned, names: Collection[str], pilots: Sequence[Fit]) -> Tuned:
    """Only variances in `names` change. The `pilots` chose their own, each on most of the rows."""
    net, messages = tuned
    is_wanted = "g_in" in names and shape_of(net.g_in) and is_gaussian_mlp(net)
    alike = [own for own in pilots if isinstance(own, SampledFit) and has_low_floor(own.net)]
    if not is_wanted or not has_low_floor(net) or not alike or HURRIED in messages:
        return tuned
    if not (runs := [own for own in alike if own.records["weight_norm"].shape[1] >= FEWEST_DRAWS]):
        return Tuned(net, (*messages, HURRIED))
    net = net.replace(g_in=_raised(net.g_in, [_wanted(own, "w_1", own.net.g_in) for own in runs]))
    if "g_bias" in names:
        first = _raised(net.g_bias, [_wanted(own, "b_1", own.net.g_bias) for own in runs])
        net = net.replace(g_bias=[first, *[net.g_bias] * len(net.widths)])
    return Tuned(net.tuned_by(tuned.net.origin.tuning), messages)


def _wanted(pilot: SampledFit, site: str, variance: object) -> np.ndarray:
    """The site's unit normals are (chains, draws, …, neurons)."""
    squares = np.mean(np.square(pilot.weights[site]), axis=(0, 1, -1), dtype=float)
    return np.asarray(variance) * squares**OVERSHOOT


def _raised(variance: object, wanted: list[np.ndarray]) -> object:
    """Never lowered, or the few neurons that need a large weight would stick more."""
    least = np.asarray(variance)
    return np.clip(gmean(wanted), least, LARGEST_FACTOR * least).tolist()
