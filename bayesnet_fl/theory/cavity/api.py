"""`cavity`: expectation propagation (Minka, 2001) with the neurons as identical sites."""

import warnings

from numpy.typing import ArrayLike

from bayesnet_fl.checks import as_seed, as_time_limit
from bayesnet_fl.deadline import Deadline
from bayesnet_fl.fit import Fit
from bayesnet_fl.fit.problem import Problem
from bayesnet_fl.mcmc.diagnostics import OUTSIDE_RANGE
from bayesnet_fl.networks import Network
from bayesnet_fl.networks.finite import is_built_in
from bayesnet_fl.theory.cavity.solver import solve
from bayesnet_fl.theory.kernel_fit import (
    annotated,
    finished,
    has_noise_by_output,
    unless_normal_labels,
)

# The range in which it is measured to hold.
FEWEST_NEURONS = 20
RANGE = f"reliably only with at least {FEWEST_NEURONS} neurons and no more points than neurons"


def cavity(
    net: Network,
    X: ArrayLike,
    y: ArrayLike,
    *,
    seed: int = 0,
    max_seconds: float | None = None,
    sample_weight: ArrayLike | None = None,
) -> Fit:
    """One neuron, treated exactly, among others whose summed output is taken as Gaussian.

    With ψ the neuron's share of the output on the training points, its weights have the density

        q(w) ∝ p(w) (1 + s)^(−1/2) exp((bᵀψ)²/(2(1 + s))),   s = ψᵀΛψ

    The field b and the reaction Λ follow from q's moments. So the features adapt, and the readout
    scales. It warns where there are too few neurons for the points, and if it does not converge.

    In a `ConvNet` a channel takes the neuron's place, with a readout weight for each position, and
    s is a matrix. Several outputs get a b and a Λ each, along the eigenvectors of yᵀA⁻¹y under the
    NNGP; their remaining correlation is ignored. The time grows with the outputs and positions,
    but not with the width. `variance_split` counts all of the output's variance as the readout's.

    Args:
        net: A network with one hidden layer.
        X: Training inputs, with one row per point.
        y: Labels, (points,) or (points, outputs).
        seed: Of the particles that stand for q, which give predictions a Monte Carlo error.
        max_seconds: Time limit, not counting compilation. A fit that it cuts short warns.
        sample_weight: Row i has the variance noise/weight_i.
    """
    deadline = Deadline(as_time_limit(max_seconds))
    problem, seed = Problem.checked(net, X, y, sample_weight=sample_weight), as_seed(seed)
    if why := refusal(problem):
        raise ValueError(f"`cavity` does not apply: {why}. Use `bfl.sample`.")
    fit = solve(problem, seed, deadline)
    fit.diagnostics.warn_if_unconverged("cavity")
    remarks = []
    if is_outside_range(problem):
        remarks.append(
            f"{OUTSIDE_RANGE} {RANGE}. With {len(problem.X):,} points and "
            f"{net.widths[0]:,} neurons, its variances and Q may be far off."
        )
        warnings.warn(remarks[0], stacklevel=2)
    if has_noise_by_output(problem):
        remarks.append("With a `noise` for each output, the outputs are taken as uncorrelated.")
    seconds = None if max_seconds is None else deadline.seconds
    fit = annotated(fit, *remarks, fitter=cavity, seed=seed, max_seconds=seconds)
    return finished(fit, deadline.started)


def refusal(problem: Problem) -> str:
    """Why the theory does not apply, if there is a reason."""
    net = problem.net
    if why := unless_normal_labels(problem):
        return why
    if net.unrolled_depth(problem.X.shape) > 1:
        return "it takes one hidden layer"
    if not (is_built_in(net) and net.HAS_WIDTH):
        return "it needs neurons that do not interact, which it cannot verify in your own network"
    if not net.is_gaussian:
        return "it needs normal weights"
    if net.noise == 0 or net.widths[0] == 1:
        return "it needs `noise` above 0, and two neurons or more"
    return ""


def is_outside_range(problem: Problem) -> bool:
    return problem.net.widths[0] < max(FEWEST_NEURONS, len(problem.X))
