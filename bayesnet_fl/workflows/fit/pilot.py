"""Correcting each input's `g_in` by a short run: a step of Monte Carlo EM (Wei and Tanner, 1990).

In a nearly exact table the NNGP misjudges inputs with small, sharp effects. A few neurons then grow
large weights for those, and come and go so seldom that chains are slow to agree.
"""

from collections.abc import Callable

import numpy as np

from bayesnet_fl.fit import Fit
from bayesnet_fl.networks import Network
from bayesnet_fl.networks.mlp import is_gaussian_mlp
from bayesnet_fl.networks.settings import shape_of
from bayesnet_fl.theory.table_variances import HURRIED, has_low_floor
from bayesnet_fl.theory.tuning import Tuned

# The evidence is level in a g_in whose unit normals have a mean square of 1. Multiplying by that
# mean square, as EM does, falls short, since most neurons follow the prior wherever it goes.
OVERSHOOT, LARGEST_FACTOR = 2, 4.0


def corrected(tuned: Tuned, run: Callable[[Network], Fit], draws: int) -> Tuned:
    """`run` makes so many `draws` of each chain, unless time runs out."""
    net, messages = tuned
    is_wanted = is_gaussian_mlp(net) and shape_of(net.g_in) and has_low_floor(net)
    if not is_wanted or HURRIED in messages:
        return tuned
    fit = run(net)
    if fit.records["weight_norm"].shape[1] < draws:
        return Tuned(net, (*messages, HURRIED))
    weights = fit.get_samples()[net.INPUT_SITE]
    factors = np.mean(np.square(weights), axis=(0, 2), dtype=float) ** OVERSHOOT
    factors = factors.clip(1 / LARGEST_FACTOR, LARGEST_FACTOR)
    return Tuned(net.replace(g_in=(factors * net.g_in).tolist()), messages)
