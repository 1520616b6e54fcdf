"""Choosing a network's variances by a theory's evidence."""

import math
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike
from scipy.optimize import OptimizeResult, minimize

from bayesnet_fl.checks import as_positive, check_choice
from bayesnet_fl.deadline import Deadline
from bayesnet_fl.fit import ConvergenceWarning
from bayesnet_fl.fit.problem import Problem
from bayesnet_fl.gaussian.ascent import UNUSABLE
from bayesnet_fl.gaussian.process import GaussianProcess
from bayesnet_fl.gaussian.scale_mixture import CUT_OFF, is_cut_off, log_mixture
from bayesnet_fl.networks import RNN, Network
from bayesnet_fl.networks.base import VARIANCES, Variance
from bayesnet_fl.networks.hyperpriors import median
from bayesnet_fl.runtime import double_precision, one_blas_thread
from bayesnet_fl.theory.scaling.mixture import check_mixable, mixture_parts

# The search range of each variance, in multiples of its natural size.
RANGES = {
    "g_in": (1e-3, 1e3),
    "g_hidden": (1e-2, 1e2),
    "g_out": (1e-4, 1e4),
    "g_bias": (1e-6, 1e3),
    "noise": (1e-6, 1e1),
}
# The evidence often has one peak that calls the labels signal, and one that calls them noise.
STARTING_NOISES = (0.03, 0.5)

# Each number that is tuned: its variance, and the entries of that which it sets, if it has several.
Entries = tuple[tuple[str, tuple[int, ...]], ...]
Loss = Callable[[np.ndarray, Problem, Entries], tuple[float, np.ndarray]]


class Tuned(NamedTuple):
    net: Network
    messages: tuple[str, ...]


def tune(
    net: Network,
    X: ArrayLike,
    y: ArrayLike,
    *,
    parameters: Sequence[str] | None = None,
    theory: str = "nngp",
    prior_sd: float | None = None,
) -> Network:
    """Return the network whose variances give the labels the highest evidence.

    Warns with `ConvergenceWarning` if the search fails or ends at the edge of its range, and if it
    tunes the `g_out` of a mean-field network, which makes that a standard one.

    Args:
        net: The network, which also gives one starting point.
        X: Training inputs, with one row per point.
        y: Labels, (points,) or (points, outputs).
        parameters: Which of g_in, g_hidden, g_out, g_bias and noise to tune. By default, all that
            the network uses: not one that is 0, nor g_hidden if no weights have it. One that is a
            distribution is always tuned, starting from its median. A tuple is tuned entry by
            entry, and its zeros stay.
        theory: Whose evidence: "nngp", or for one output "scaling", which allows for the width.
        prior_sd: If given, each tuned ln g has a normal prior of this deviation around the
            network's own value, and evidence times prior is maximised. The noise has none.
    """
    problem = Problem.checked(net, X, y, hyperpriors=True, any_scale=True)
    check_choice("theory", theory, ("nngp", "scaling"))
    prior_sd = None if prior_sd is None else as_positive("prior_sd", prior_sd)
    medians = {name: median(prior) for name, prior in net.hyperpriors.items()}
    problem = replace(problem, net=problem.net.replace(**medians))
    if parameters is None:
        used = tunable_variances(net, problem.X)
        names = [name for name in used if np.any(getattr(problem.net, name))]
    else:
        names = [parameters] if isinstance(parameters, str) else list(dict.fromkeys(parameters))
    for name in names:
        check_choice("parameters", name, VARIANCES)
    names += [name for name in medians if name not in names]
    names = [name for name in names if name in tunable_variances(net, problem.X)]
    if theory == "scaling":
        final = problem.net.replace(noise=1.0) if "noise" in names else problem.net
        net.check_gaussian("Kernel scaling")
        check_mixable(final, problem.outputs, 'Use `theory="nngp"`.')
    tuned = maximise_evidence(problem, names, theory=theory, prior_sd=prior_sd)
    for message in tuned.messages:
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return tuned.net


def tunable_variances(net: Network, X: np.ndarray) -> list[str]:
    return list(net.used_variances(X.shape))


def maximise_evidence(
    problem: Problem,
    names: Sequence[str],
    least_noise: float = RANGES["noise"][0],
    theory: str = "nngp",
    prior_sd: float | None = None,
    deadline: Deadline | None = None,
) -> Tuned:
    """L-BFGS-B in the logarithms of `names`. `least_noise` is relative to the labels' power."""
    if not (entries := _entries(problem.net, names)):
        return Tuned(problem.net, ())
    names = [name for name, _ in entries]
    problem.check_kernels_fit(copies=12)
    sizes, ranges = _natural_sizes(problem), RANGES | {"noise": (least_noise, RANGES["noise"][1])}
    bounds = np.log([np.multiply(ranges[name], sizes[name]) for name in names])
    given = [np.ravel(getattr(problem.net, name))[own[0] if own else 0] for name, own in entries]
    starts = [[value or 0.1 * sizes[name] for name, value in zip(names, given, strict=True)]]
    centres, has_prior = np.log(starts[0]), np.not_equal(names, "noise") & (prior_sd is not None)
    # Per label, like the losses.
    stiffness = has_prior / (problem.y.size * (prior_sd or 1) ** 2)
    for noise in STARTING_NOISES:
        start = [sizes[name] * {"noise": noise, "g_bias": 0.1}.get(name, 1) for name in names]
        start = np.where(has_prior, starts[0], start).tolist()
        if not any(np.allclose(start, other) for other in starts):
            starts.append(start)

    clock = deadline or Deadline()

    def search(loss: Loss, starts: Any, net: Network = problem.net) -> OptimizeResult:
        def with_prior(logs: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = loss(logs, replace(problem, net=net), entries)
            pull = stiffness * (logs - centres)
            return value + pull @ (logs - centres) / 2, gradient + pull

        if math.isfinite(clock.seconds):
            with clock.compiling():
                with_prior(centres)
        options = {"jac": True, "bounds": bounds, "tol": 1e-10, "callback": clock.stop_search}
        results = [minimize(with_prior, np.clip(start, *bounds.T), **options) for start in starts]
        return min(results, key=lambda result: result.fun)

    with double_precision(), one_blas_thread:
        phi = problem.net.phi
        rough = problem.net if phi.rough == phi else problem.net.replace(activation=phi.rough)
        best = search(_loss, np.log(starts), rough)
        if phi.rough != phi and not clock.has_passed:
            best = search(_loss, [best.x])
        if theory == "scaling":
            # Its evidence is the NNGP's, smoothed over the kernel's scale, and far dearer.
            best = search(_scaling_loss, [best.x])
    if best.fun >= UNUSABLE:
        raise ValueError(
            "The evidence cannot be computed at any starting point: the kernel is singular or "
            "overflows. Standardise the data, or raise `noise`."
        )

    values = np.exp(best.x).tolist()
    at_low, at_high = np.isclose(best.x, bounds.T, rtol=0, atol=1e-6)
    messages = [
        f"Tuning left `{name}` at {value:.3g}, the {'lower' if low else 'upper'} end of its "
        "range; the evidence still rises beyond it."
        for name, value, low, high in zip(names, values, at_low, at_high, strict=True)
        # A vanishing bias is a clear answer: the data need none.
        if high or (low and name != "g_bias")
    ]
    if np.any(np.abs(best.jac[~(at_low | at_high)]) > 1e-3):
        messages.append("Tuning stopped short of a maximum of the evidence.")
    net = problem.net.replace(**_variances(problem.net, entries, values))
    if "g_out" in names and net.parameterization == "mean_field":
        messages.append(
            f"Tuning set `g_out` to {net.g_out:.3g}, which undoes the mean field's factor 1/N and "
            "gives a standard network. To keep the mean field, fix `g_out` and tune the rest."
        )
    with double_precision():
        if theory == "scaling" and _is_cut_off(net, problem.X, problem.y):
            messages.append(CUT_OFF)
    return Tuned(net, tuple(messages))


def _entries(net: Network, names: Sequence[str]) -> Entries:
    found: list[tuple[str, tuple[int, ...]]] = []
    for name in names:
        if not isinstance(variance := getattr(net, name), tuple):
            found.append((name, ()))
            continue
        groups: list[tuple[int, ...]] = [(index,) for index in range(len(variance))]
        if isinstance(net, RNN):  # Its steps share their biases' variance.
            groups = [tuple(range(len(variance) - 1)), groups[-1]]
        found += [(name, group) for group in groups if variance[group[0]] > 0]
    return tuple(found)


def _variances(net: Network, entries: Entries, values: Iterable[Variance]) -> dict[str, Variance]:
    found = {name: getattr(net, name) for name, _ in entries}
    for (name, own), value in zip(entries, values, strict=True):
        if own:
            value = tuple(value if index in own else old for index, old in enumerate(found[name]))
        found[name] = value
    return found


def _loss(logs: np.ndarray, problem: Problem, entries: Entries) -> tuple[float, np.ndarray]:
    """Minus the log evidence per label, and its gradient."""
    y = problem.label_matrix
    covariance = np.asarray(_covariance(logs, problem.net, problem.X, entries))
    try:
        process = GaussianProcess(covariance, y, 0.0)
    except ValueError:
        return UNUSABLE, np.zeros_like(logs)
    gradient = _pull_back(logs, problem.net, problem.X, entries, process.sensitivity() / 2)
    return -process.log_evidence() / y.size, -np.asarray(gradient) / y.size


@partial(jax.jit, static_argnames="entries")
def _covariance(logs: Array, net: Network, X: Array, entries: Entries) -> Array:
    trial = net.given(_variances(net, entries, jnp.exp(logs)))
    return trial.kernel(X) + trial.noise * jnp.eye(len(X))


@partial(jax.jit, static_argnames="entries")
def _pull_back(logs: Array, net: Network, X: Array, entries: Entries, slope: Array) -> Array:
    return jax.grad(lambda logs: jnp.sum(slope * _covariance(logs, net, X, entries)))(logs)


def _scaling_loss(logs: np.ndarray, problem: Problem, entries: Entries) -> tuple[float, np.ndarray]:
    value, gradient = _scaling_evidence(logs, problem.net, problem.X, problem.y, entries)
    if not np.isfinite([value, *gradient]).all():
        return UNUSABLE, np.zeros_like(logs)
    return -float(value) / problem.y.size, -np.asarray(gradient) / problem.y.size


@partial(jax.jit, static_argnums=4)
@jax.value_and_grad
def _scaling_evidence(logs: Array, net: Network, X: Array, y: Array, entries: Entries) -> Array:
    trial = net.given(_variances(net, entries, jnp.exp(logs)))
    return log_mixture(*mixture_parts(trial, X, y))


@jax.jit
def _is_cut_off(net: Network, X: Array, y: Array) -> Array:
    return is_cut_off(*mixture_parts(net, X, y))


def _natural_sizes(problem: Problem) -> dict[str, float]:
    """The variances that give preactivations of size 1, and outputs of the labels' size."""
    inputs, labels = (float(np.mean(values**2)) or 1.0 for values in (problem.X, problem.y))
    return {
        "g_in": 1 / inputs,
        "g_hidden": 1.0,
        "g_out": labels * problem.net.g_out / problem.net.readout_gain,
        "g_bias": labels**0.5,  # Between the sizes of a hidden bias and the readout's.
        "noise": labels,
    }
