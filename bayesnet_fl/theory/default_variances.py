"""The variances that a sampled network gets where its user gives none.

Left to itself, the NNGP's evidence climbs a flat ridge to variances of thousands. A finite network
predicts no better there, and its chains stick. So a prior keeps them moderate.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpyro.distributions import LogUniform

from bayesnet_fl.deadline import Deadline
from bayesnet_fl.fit.problem import Problem
from bayesnet_fl.networks.hyperpriors import median
from bayesnet_fl.theory.tuning import Tuned, maximise_evidence

# For standardised data: each ln g is normal, around the logarithm of its centre.
CENTRES = {"g_in": 2.0, "g_hidden": 1.0, "g_out": 2.0, "g_bias": 2.0}
# The tight prior takes over where the loose one leaves less noise than this, and stiff chains.
LOOSE_SD, TIGHT_SD, NOISE_FOR_LOOSE = 1.0, 0.1, 0.05
# The evidence grows with the rows, and more of them would overrule the prior.
MOST_ROWS = 300
# Of the labels' variance. Sampling slows down as the noise vanishes.
LEAST_NOISE, MOST_NOISE = 1e-4, 10.0
# Class labels are exact, so the evidence would have the network pass through every one of them. A
# few saturated neurons with large readouts then do that, and the posterior splits into modes.
CLASS_CENTRES, LEAST_CLASS_NOISE = CENTRES | {"g_out": 1.0}, 0.1


def default_variances(
    problem: Problem, names: Sequence[str], *, infer_noise: bool, deadline: Deadline | None = None
) -> Tuned:
    """The problem's network with the variances in `names` chosen, from its training rows alone.

    With `infer_noise`, a noise among them gets `noise_prior`. Hyperpriors stay as they are.
    """
    net, floor = problem.net, least_noise(problem.y)
    are_classes = floor == LEAST_CLASS_NOISE
    centres = {
        name: (CLASS_CENTRES if are_classes else CENTRES)[name] for name in names if name != "noise"
    }
    # The mean field divides g_out by the width, and the centre is meant for what is left.
    if "g_out" in centres and net.parameterization == "mean_field":
        centres["g_out"] *= net.widths[-1]
    medians = {name: median(prior) for name, prior in net.hyperpriors.items()}
    # A kernel that is nearly right finds the same variances, at a fraction of the cost.
    tuned = Tuned(net.replace(**medians, **centres, activation=net.phi.rough), ())
    rows = np.unique(np.linspace(0, len(problem.X) - 1, MOST_ROWS).round().astype(int))
    some = Problem(tuned.net, problem.X[rows], problem.y[rows])
    if centres and not are_classes:
        tuned = maximise_evidence(some, names, floor, prior_sd=LOOSE_SD, deadline=deadline)
    if centres and (are_classes or tuned.net.noise < NOISE_FOR_LOOSE):
        tuned = maximise_evidence(some, names, floor, prior_sd=TIGHT_SD, deadline=deadline)
    if "noise" in names and not infer_noise and (len(rows) < len(problem.X) or not centres):
        tuned = maximise_evidence(replace(problem, net=tuned.net), ["noise"], floor)

    priors = net.hyperpriors
    if "noise" in names and infer_noise:
        priors["noise"] = noise_prior(problem.y)
    is_floor_expected = "noise" in priors or are_classes
    messages = (text for text in tuned.messages if not (is_floor_expected and "`noise`" in text))
    return Tuned(tuned.net.replace(**priors, activation=net.activation), tuple(messages))


def noise_prior(y: np.ndarray) -> LogUniform:
    return LogUniform(least_noise(y), MOST_NOISE)


def least_noise(y: np.ndarray) -> float:
    are_classes = all(len(np.unique(column)) <= 2 for column in y.reshape(len(y), -1).T)
    return LEAST_CLASS_NOISE if are_classes else LEAST_NOISE
