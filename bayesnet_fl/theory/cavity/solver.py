"""Sampling the particles and solving for the reaction, in turn, until the two agree."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from bayesnet_fl.deadline import Deadline
from bayesnet_fl.fit.problem import Problem
from bayesnet_fl.mcmc.run import Allowance, Settings, run_chains
from bayesnet_fl.mcmc.run_state import RunState
from bayesnet_fl.mcmc.verdict import Goal
from bayesnet_fl.mcmc.warmup import WarmupPlan
from bayesnet_fl.networks.finite import layer_sizes
from bayesnet_fl.networks.infinite import prior_kernel
from bayesnet_fl.posterior.methods import Method
from bayesnet_fl.posterior.run import (
    WEIGHT_BUDGET_BYTES,
    KeptWeights,
    check_size,
    hidden_size,
    input_span,
)
from bayesnet_fl.runtime import double_precision
from bayesnet_fl.theory.adaptation.particles import widened
from bayesnet_fl.theory.cavity import verdict
from bayesnet_fl.theory.cavity.fits import CavityFit, along
from bayesnet_fl.theory.cavity.population import Population
from bayesnet_fl.theory.cavity.target import cavity_sampler, cavity_target
from bayesnet_fl.theory.kernel_fit import has_noise_by_output

# The particles must span the points many times over. A channel has a feature at each position, so
# a `ConvNet` needs fewer.
FEWEST_FEATURES, FEATURES_PER_POINT, FEWEST_PARTICLES = 1000, 6, 100
MOST_KEPT, PILOT_KEPT = 128, 16
# Two populations, from small and from large weights.
STARTING_SCALES = np.array([0.5, 2.0])
WARMUP = WarmupPlan(moves=30, extend=True, shortest_window=3)
# The moves of each round. Short ones find the reaction, and only a long one can count as converged.
PILOT, MOST_PILOTS, ROUNDS = 16, 10, (256, 512, 1024)
# Solving for the fields takes about this many steps, for each kept draw.
STEPS_PER_KEPT_DRAW = 16


@double_precision()
def solve(problem: Problem, seed: int, deadline: Deadline) -> CavityFit:
    net, neurons = problem.net, problem.net.widths[0]
    problem.check_kernels_fit(copies=8 + 24 * problem.outputs)
    positions = layer_sizes(net, problem.X)[0] // neurons
    features = max(FEWEST_FEATURES, FEATURES_PER_POINT * len(problem.X))
    wide = replace(problem, net=widened(net, max(features // positions, FEWEST_PARTICLES)))
    check_size(wide, None, _settings(wide, ROUNDS[0], seed))

    with deadline.compiling():
        kernel = net.readout_gain * prior_kernel(net, problem.X, problem.X)
    axes = _axes(problem, kernel)
    surroundings, span = along(problem, axes), input_span(wide, Method())
    target, state = cavity_target(wide, span, neurons), RunState()

    def rounds() -> Iterator[CavityFit]:
        """Short ones until two in a row leave the reaction as it is, and then long ones."""
        reaction, calm = np.array([own.reaction(kernel / neurons) for own in surroundings]), 0
        for moves in (PILOT,) * MOST_PILOTS + ROUNDS:
            if moves == PILOT and calm >= 2:
                continue
            within, settings = target.within(surroundings, reaction), _settings(wide, moves, seed)
            sampler = cavity_sampler(within)
            run = run_chains(sampler, STARTING_SCALES, settings, deadline.rest(), state)
            state.tune_again()
            particles = dict(KeptWeights(within.along(run.axes), span, run, seed))
            settle = partial(Population(problem, particles).settled, deadline=deadline)
            found, field, V = map(np.array, zip(*map(settle, surroundings, reaction), strict=True))
            change, reaction = verdict.change(reaction, found, V), found
            calm = calm + 1 if change < verdict.CALM else 0
            doubts = verdict.doubts(run.records, max(moves, ROUNDS[0]), change)
            yield CavityFit(
                problem=problem,
                diagnostics=verdict.diagnostics(run.diagnostics, doubts),
                particles=particles,
                axes=axes,
                reaction=reaction,
                field=field,
                readout_norms=run.records["readout_norm"],
            )
            if deadline.has_passed or run.records["readout_norm"].shape[1] < moves:
                return

    longest = next(each := rounds())
    for fit in each:
        if fit.readout_norms.size >= longest.readout_norms.size:
            longest = fit
        if fit.diagnostics.converged:
            return fit
    limit = "limit on moves" if longest.readout_norms.shape[1] == ROUNDS[-1] else "time limit"
    stopped = verdict.diagnostics(longest.diagnostics, [f"It stopped at the {limit}."])
    return replace(longest, diagnostics=stopped)


def _axes(problem: Problem, kernel: np.ndarray) -> np.ndarray:
    """In a linear network, the readouts of different outputs are uncorrelated along these."""
    a = problem.process(kernel + problem.net.readout_bias).a
    # Along any other axes, unequal noises would be correlated.
    if has_noise_by_output(problem):
        return np.eye(problem.outputs)
    return np.linalg.eigh(problem.label_matrix.T @ a)[1]


def _settings(wide: Problem, moves: int, seed: int) -> Settings:
    """The engine makes so many moves, and `verdict` judges them."""
    kept = PILOT_KEPT if moves == PILOT else MOST_KEPT
    return Settings(
        chains=len(STARTING_SCALES),
        warmup=WARMUP,
        goal=Goal(ess=0, r_hat=np.inf, first_moves=moves, most_moves=moves),
        seed=seed,
        keep=Allowance(kept, PILOT_KEPT, WEIGHT_BUDGET_BYTES, hidden_size(wide)),
        closing_steps=STEPS_PER_KEPT_DRAW,
    )
