"""The variances of a network for a table, with a `g_in` for each input (Neal, 1996).

Sampling those would mix slowly, so the NNGP's evidence on some of the rows chooses them.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpyro.distributions import LogUniform
from scipy.special import ndtri

from bayesnet_fl.deadline import Deadline
from bayesnet_fl.fit.problem import Problem
from bayesnet_fl.gaussian.process import GaussianProcess
from bayesnet_fl.likelihoods.categorical import Categorical
from bayesnet_fl.networks import Network
from bayesnet_fl.networks.hyperpriors import median
from bayesnet_fl.networks.settings import shape_of
from bayesnet_fl.networks.sites import unwrapped
from bayesnet_fl.runtime import double_precision
from bayesnet_fl.theory.default_variances import (
    MOST_NOISE,
    are_classes,
    default_variances,
    least_noise,
    some_rows,
)
from bayesnet_fl.theory.tuning import Tuned, maximise_evidence

CENTRES = {"g_in": 8.0, "g_hidden": 0.5, "g_out": 4.0, "g_bias": 2.0}
# Of each ln g_in. A table is nearly exact if the NNGP leaves less noise than this. Small effects
# matter there, and the loose prior may take them for noise, so the tight one is tried too.
LOOSE_SD, TIGHT_SD, NEARLY_EXACT = 0.5, 0.1, 0.01
# Every input then has a large g_in, under which neurons saturate. Half of it mixes twice as fast.
SHARE_OF_TIGHT = 0.5
# A network can lower the noise of such a table for ever, by bending single neurons to single
# rows, and chains then never meet. So the floor rises with the rows, as the cost of sampling does,
# but never beyond this share of the NNGP's noise.
SHARE_OF_NNGP, LOWEST_FLOOR, HIGHEST_FLOOR, ROWS_FOR_HIGHEST = 0.5, 8e-5, 6e-4, 600
# In other tables the noise is real. A few rows show only the smooth part of the function, so more
# of them choose g_hidden. A narrow network needs sharper neurons than the NNGP to follow many
# rows, so beyond some that choice grows with them.
MORE_ROWS, HIDDEN_SD, ROWS_TO_GROW, MOST_G_HIDDEN = 1000, 1.0, 500, 8.0
# A narrow network takes some noise for signal, and its intervals shrink, so the NNGP's noise gives
# a floor. The share is less with fewer rows, which leave that uncertain, and with more, from which
# the network can learn what the NNGP has not seen.
SHARE_OF_REAL = 2 / 3
# Outliers would raise that floor. They lie so many robust deviations from what other rows predict.
WILD, MOST_ROUNDS, WILD_WEIGHT = 5.0, 3, 1e-6
HURRIED = "Time ran out while the variances were chosen. A longer limit may predict better."


def table_variances(
    problem: Problem, names: Sequence[str], *, infer_noise: bool, deadline: Deadline | None = None
) -> Tuned:
    """The problem's network with the variances in `names` chosen, for standardised data."""
    net = problem.net
    if isinstance(net.label_model, Categorical):
        return default_variances(problem, names, infer_noise=False)
    chosen: dict[str, object] = {name: CENTRES[name] for name in names if name != "noise"}
    if "g_out" in names and net.parameterization == "mean_field":
        chosen["g_out"] = CENTRES["g_out"] * net.widths[-1]
    by_input = ["g_in"] * ("g_in" in names)
    chosen |= {name: [CENTRES[name]] * problem.X.shape[-1] for name in by_input}
    medians = {name: median(prior) for name, prior in net.hyperpriors.items()}
    like = net.replace(**medians, **chosen, likelihood="normal", activation=net.phi.rough)
    whole = replace(problem, net=like, y=net.label_model.as_regression(problem.y))
    some, rows = some_rows(whole), len(problem.X)
    least, searched = least_noise(problem.y), [*by_input, "noise"]

    found = maximise_evidence(some, searched, least, prior_sd=LOOSE_SD, deadline=deadline).net
    noise = np.asarray(found.noise)
    by_size = HIGHEST_FLOOR * min(rows / ROWS_FOR_HIGHEST, 1) ** 3
    floor = min(by_size, SHARE_OF_NNGP * float(noise.min()))
    hidden = ["g_hidden"] * ("g_hidden" in names)
    # The kernel of so many images or sequences would take minutes.
    wants_more = (hidden or (infer_noise and "noise" in names)) and problem.X.ndim == 2
    if noise.max() >= NEARLY_EXACT and wants_more and not are_classes(problem.y):
        more = some_rows(replace(whole, net=found), MORE_ROWS)
        finer = _without_outliers(more, [*hidden, "noise"], least, deadline)
        grown = np.minimum(np.multiply(finer.g_hidden, max(rows / ROWS_TO_GROW, 1)), MOST_G_HIDDEN)
        chosen |= dict.fromkeys(hidden, grown.tolist())
        share = SHARE_OF_REAL * min(rows / MORE_ROWS, MORE_ROWS / rows)
        floor = max(floor, share * min(float(np.min(finer.noise)), 1))
    elif noise.max() < NEARLY_EXACT and by_input:
        tight = maximise_evidence(some, searched, least, prior_sd=TIGHT_SD, deadline=deadline).net
        if np.max(tight.noise) < noise.max():
            found = tight.replace(g_in=[SHARE_OF_TIGHT * g for g in np.ravel(tight.g_in)])
    chosen |= dict.fromkeys(by_input, found.g_in)
    if "noise" in names:
        lowest = least if are_classes(problem.y) else LOWEST_FLOOR
        prior = LogUniform(max(floor, lowest), MOST_NOISE).expand(shape_of(net.noise))
        chosen["noise"] = prior if infer_noise else found.noise
    is_hurried = deadline is not None and deadline.has_passed
    return Tuned(net.replace(**chosen), (HURRIED,) * is_hurried).recorded(problem, "table", names)


def has_low_floor(net: Network) -> bool:
    """Whether the noise may fall as low as `table_variances` lets that of a nearly exact table."""
    return "noise" in net.hyperpriors and noise_floor(net) <= HIGHEST_FLOOR


def noise_floor(net: Network) -> float:
    """Of a noise that is inferred."""
    return float(np.max(unwrapped(net.hyperpriors["noise"]).support.lower_bound))


def _without_outliers(
    problem: Problem, names: Sequence[str], least: float, deadline: Deadline | None
) -> Network:
    """The NNGP's variances. Outliers stay, without weight, so that one shape compiles."""
    weights = np.ones(len(problem.X)) if problem.sample_weight is None else problem.sample_weight
    for _ in range(MOST_ROUNDS):
        problem = replace(problem, sample_weight=weights)
        net = maximise_evidence(
            problem, names, least, prior_sd=HIDDEN_SD, deadline=deadline, quick=True
        ).net
        # The prior of g_hidden stays where it was.
        problem = replace(problem, net=problem.net.replace(noise=net.noise))
        with double_precision():
            kernel = np.asarray(net.kernel(problem.X))
        process = GaussianProcess(kernel, problem.label_matrix, problem.noise)
        errors = np.abs(process.a) / np.sqrt(process.held_out_precision())
        is_wild = np.any(errors > WILD * np.median(errors, axis=0) / ndtri(0.75), axis=1)
        if not is_wild.any() or (deadline is not None and deadline.has_passed):
            break
        weights = np.where(is_wild, WILD_WEIGHT * weights, weights)
    return net
