"""Setting a run up for a network, and turning its positions into weights."""

import math
from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np

from bayesnet_fl.deadline import Deadline
from bayesnet_fl.fit.problem import Problem
from bayesnet_fl.memory import check_memory
from bayesnet_fl.networks import Network
from bayesnet_fl.networks.finite import READOUT_SITES, weight_shapes
from bayesnet_fl.runtime import double_precision
from bayesnet_fl.sampling import modes
from bayesnet_fl.sampling.checkpoint import Checkpoint
from bayesnet_fl.sampling.network_target import NetworkTarget
from bayesnet_fl.sampling.observables import NetworkObserver
from bayesnet_fl.sampling.program import Sampler
from bayesnet_fl.sampling.run import Run, Settings, run_chains
from bayesnet_fl.sampling.span import InputSpan
from bayesnet_fl.sampling.transitions.base import Transition
from bayesnet_fl.sampling.transitions.direct import Direct
from bayesnet_fl.sampling.transitions.langevin import Langevin, training_dynamics
from bayesnet_fl.sampling.transitions.split_hmc import SplitTrajectory


class KeptWeights(Mapping[str, np.ndarray]):
    """Hidden weights and inferred variances, (chains, kept, …), by site of `net.model`.

    A readout is among them only if it is not Gaussian, and so cannot be recovered from the rest.
    Drawing the first layer outside the training span can take longer than the sampling did, so it
    waits until the weights are wanted.
    """

    def __init__(self, target: NetworkTarget, span: InputSpan, run: Run, seed: int) -> None:
        self._target, self._span, self._seed = target, span, seed
        self._positions = np.array(run.positions)

    @cached_property
    @double_precision()
    def _sites(self) -> dict[str, np.ndarray]:
        target, first = self._target, self._target.net.INPUT_SITE
        positions = self._positions
        sites = target.weights(positions)
        sites |= {name: np.asarray(values) for name, values in target.variances(positions).items()}
        sites[first] = self._span.full_weights(sites[first], np.random.default_rng([self._seed, 2]))
        hidden = (name for name in sites if _is_kept(target.net, name))
        completed = {name: np.ascontiguousarray(sites[name]) for name in hidden}
        del self._positions  # Last of all, so that an interruption loses nothing.
        return completed

    def __getitem__(self, site: str) -> np.ndarray:
        return self._sites[site]

    def __iter__(self) -> Iterator[str]:
        return iter(self._sites)

    def __len__(self) -> int:
        return len(self._sites)


@double_precision()
def run_network(
    problem: Problem,
    X_test: np.ndarray | None,
    kind: type[Transition],
    settings: Settings,
    deadline: Deadline,
    *,
    batch_size: int | None = None,
    weight: float = 1.0,
    checkpoint: Checkpoint | None = None,
) -> tuple[Run, KeptWeights]:
    """Sample the posterior, with the exponent `weight` on the likelihood."""
    _check_size(problem, X_test, settings)
    span = input_span(problem, kind)
    sampler = network_sampler(problem, span, X_test, kind, batch_size, weight)
    scales = np.ones(settings.warmup_chains)
    if settings.warmup.moves >= 3 and not kind.INDEPENDENT:
        scales = starting_scales(problem, span, settings.warmup_chains, settings.seed, deadline)
    run = run_chains(sampler, scales, settings, deadline, checkpoint)
    assert isinstance(sampler.target, NetworkTarget)
    return run, KeptWeights(sampler.target.along(run.axes), span, run, settings.seed)


def input_span(problem: Problem, kind: type[Transition] = SplitTrajectory) -> InputSpan:
    reduce = kind.COLLAPSED and problem.net.INPUTS_ENTER_ONCE
    return InputSpan(problem.X, reduce=reduce)


def network_sampler(
    problem: Problem,
    span: InputSpan,
    X_test: np.ndarray | None = None,
    kind: type[Transition] = SplitTrajectory,
    batch_size: int | None = None,
    weight: float = 1.0,
) -> Sampler:
    if problem.net.noise == 0:
        raise ValueError("This fitter needs `noise` above 0. For exact labels, use `bfl.nngp`.")
    collapsed = kind.COLLAPSED and problem.net.is_gaussian
    target = NetworkTarget.of(
        problem.net, span.inputs, problem.label_matrix, collapsed=collapsed, weight=weight
    )
    frequency = np.ones(target.size)
    transition: Transition
    if kind is Langevin:
        transition, frequency = training_dynamics(target, batch_size)
    else:
        transition = Direct.of(problem, span.inputs) if kind is Direct else kind()
    observer = NetworkObserver(None if X_test is None else span.extended(X_test))
    return Sampler(target, transition, observer, frequency)


@double_precision()
def can_tabulate(problem: Problem) -> bool:
    """Whether `direct` can lay its grids, which extreme widths or labels rule out."""
    try:
        network_sampler(problem, input_span(problem), kind=Direct)
    except ValueError:
        return False
    return True


def starting_scales(
    problem: Problem, span: InputSpan, chains: int, seed: int, deadline: Deadline
) -> np.ndarray:
    net = problem.net.replace(weight_prior="normal")
    target = NetworkTarget.of(net, span.inputs, problem.label_matrix, collapsed=True)
    return modes.starting_scales(
        target, net.unrolled_depth(problem.X.shape), chains, seed, deadline
    )


@double_precision()
def hidden_size(problem: Problem) -> int:
    shapes = weight_shapes(problem.net.model, problem.X, problem.label_matrix)
    return sum(math.prod(shape) for site, shape in shapes if _is_kept(problem.net, site))


def _is_kept(net: Network, site: str) -> bool:
    return site not in READOUT_SITES or not net.is_gaussian


def _check_size(problem: Problem, X_test: np.ndarray | None, settings: Settings) -> None:
    weights, goal = hidden_size(problem), settings.goal
    test_points = 0 if X_test is None else len(X_test)
    positions = math.prod(problem.X.shape[1:-1])
    activities = (len(problem.X) + test_points) * positions * sum(problem.net.widths)
    records = goal.first_moves * test_points * (2 * problem.outputs + 1)
    kept = 0 if settings.budgeted_size else min(settings.keep, settings.chains * goal.most_moves)
    numbers = settings.chains * (20 * weights + 6 * activities + 3 * records) + 2 * kept * weights
    check_memory(
        8 * numbers,
        f"Sampling {weights:,} weights on {len(problem.X) + test_points:,} points",
        "Use a narrower network, or fewer points, chains, draws or kept draws.",
    )
