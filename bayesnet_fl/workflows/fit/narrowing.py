"""Keeping the noise's floor out of the intervals.

In a nearly exact table the floor lets the chains meet, but it overstates the error of a new row.
So the training rows get a weight below 1, and the noise shrinks with it. That leaves the posterior
of the function as it is, while a new row, whose weight is 1, has the smaller noise.
"""

from collections.abc import Sequence

import numpy as np
from numpyro.distributions import LogUniform

from bayesnet_fl.fit import Fit
from bayesnet_fl.networks.sites import unwrapped
from bayesnet_fl.theory.table_variances import has_low_floor, noise_floor
from bayesnet_fl.workflows.pipeline import Pipeline


def narrow(pipeline: Pipeline, share: float, pilots: Sequence[Fit]) -> None:
    """Give new rows the `share` of the noise that suited the `pilots`, if it carries over."""
    net = pipeline.net
    if share == 1 or not has_low_floor(net):
        return
    # Their floor may have overstated the error only because it was higher than this one.
    if any(noise_floor(own.net) > noise_floor(net) for own in pilots):
        return
    support = unwrapped(net.hyperpriors["noise"]).support
    prior = LogUniform(share * support.lower_bound, share * support.upper_bound)
    pipeline.net = net.replace(noise=prior)
    weights = pipeline.sample_weight
    pipeline.sample_weight = share * (np.ones(len(pipeline.data.X)) if weights is None else weights)


def share_in(fit: Fit) -> float:
    """The share that `narrow` has put into this fit."""
    weights = fit.problem.sample_weight
    return 1.0 if weights is None else float(weights.max())
