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
from bayesnet_fl.likelihoods.categorical import Categorical
from bayesnet_fl.networks.hyperpriors import median
from bayesnet_fl.networks.settings import shape_of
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
# Under the categorical likelihood, g_out sets how sharp the borders are. Classes that can be told
# apart would take it to thousands, which gains little and makes the posterior stiff.
LOGIT_RANGE = 0.5, 100.0


def default_variances(
    problem: Problem, names: Sequence[str], *, infer_noise: bool, deadline: Deadline | None = None
) -> Tuned:
    """The problem's network with the variances in `names` chosen, from its training rows alone.

    With `infer_noise`, a noise among them gets `noise_prior`. Hyperpriors stay as they are.
    """
    net = problem.net
    if isinstance(net.label_model, Categorical):
        usual = {**CENTRES, "g_out": LogUniform(*LOGIT_RANGE)}
        return Tuned(net.replace(**{name: usual[name] for name in names}), ())
    if not net.has_normal_labels:
        return _by_normal_fit(problem, names, infer_noise=infer_noise, deadline=deadline)
    floor, is_exact = least_noise(problem.y), are_classes(problem.y)
    centres = {
        name: (CLASS_CENTRES if is_exact else CENTRES)[name] for name in names if name != "noise"
    }
    # The mean field divides g_out by the width, and the centre is meant for what is left.
    if "g_out" in centres and net.parameterization == "mean_field":
        centres["g_out"] *= net.widths[-1]
    medians = {name: median(prior) for name, prior in net.hyperpriors.items()}
    # A kernel that is nearly right finds the same variances, at a fraction of the cost.
    tuned = Tuned(net.replace(**medians, **centres, activation=net.phi.rough), ())
    some = some_rows(replace(problem, net=tuned.net))
    if centres and not is_exact:
        tuned = maximise_evidence(some, names, floor, prior_sd=LOOSE_SD, deadline=deadline)
    if centres and (is_exact or np.min(tuned.net.noise) < NOISE_FOR_LOOSE):
        tuned = maximise_evidence(some, names, floor, prior_sd=TIGHT_SD, deadline=deadline)
    if "noise" in names and not infer_noise and (len(some.X) < len(problem.X) or not centres):
        tuned = maximise_evidence(replace(problem, net=tuned.net), ["noise"], floor)

    priors = net.hyperpriors
    if "noise" in names and infer_noise:
        priors["noise"] = noise_prior(problem.y).expand(shape_of(net.noise))
    is_floor_expected = "noise" in priors or is_exact
    messages = (text for text in tuned.messages if not (is_floor_expected and "`noise`" in text))
    tuned = Tuned(tuned.net.replace(**priors, activation=net.activation), tuple(messages))
    return tuned.recorded(problem, "moderate", names)


def _by_normal_fit(
    problem: Problem, names: Sequence[str], *, infer_noise: bool, deadline: Deadline | None
) -> Tuned:
    """Other likelihoods have no closed evidence, so they borrow that of a like regression."""
    net, likelihood = problem.net, problem.net.label_model
    y = likelihood.as_regression(problem.y)
    normal = replace(problem, net=net.replace(likelihood="normal"), y=y)
    searched = names if likelihood.HAS_NOISE else [*names, "noise"]
    found, messages = default_variances(
        normal, searched, infer_noise=infer_noise, deadline=deadline
    )
    messages = tuple(text for text in messages if likelihood.HAS_NOISE or "`noise`" not in text)
    tuned = Tuned(net.replace(**{name: getattr(found, name) for name in names}), messages)
    return tuned.recorded(problem, "moderate", names)


def some_rows(problem: Problem, most: int = MOST_ROWS) -> Problem:
    """Few enough to tune on, spread evenly."""
    rows = np.unique(np.linspace(0, len(problem.X) - 1, most).round().astype(int))
    weights = None if problem.sample_weight is None else problem.sample_weight[rows]
    return replace(problem, X=problem.X[rows], y=problem.y[rows], sample_weight=weights)


def noise_prior(y: np.ndarray) -> LogUniform:
    return LogUniform(least_noise(y), MOST_NOISE)


def least_noise(y: np.ndarray) -> float:
    return LEAST_CLASS_NOISE if are_classes(y) else LEAST_NOISE


def are_classes(y: np.ndarray) -> bool:
    return all(len(np.unique(column)) <= 2 for column in y.reshape(len(y), -1).T)
