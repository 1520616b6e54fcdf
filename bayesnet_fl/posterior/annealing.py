"""Passes between the prior and the posterior, along a path of tilted targets.

The changes in log density add up to a work w. From the prior, E[exp w] = Z (Jarzynski, 1997; Neal,
2001), and from the posterior, 1/Z.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jax import Array
from scipy.ndimage import uniform_filter1d
from scipy.special import logsumexp

from bayesnet_fl.mcmc.chain import Chain
from bayesnet_fl.mcmc.logs import Path
from bayesnet_fl.mcmc.program import Sampler, Schedule, Trajectory
from bayesnet_fl.mcmc.runner import Runner
from bayesnet_fl.mcmc.target import Tilt, jit_for_target, log_density
from bayesnet_fl.posterior.target import NetworkTarget

CHAINS, PILOT_MOVES, MOVES_BETWEEN_RETURNS = 4, 100, 10


class Route(NamedTuple):
    """Stops from the prior to the posterior, with the step that suits each."""

    log_power: np.ndarray
    log_scale: np.ndarray
    log_step: np.ndarray

    def respaced(self, increments: np.ndarray, moves: int) -> "Route":
        """Stops that add equal variance, given passes' works at these, (passes, stops)."""
        spreads = uniform_filter1d(increments[:, 1:].std(axis=0), 9, mode="nearest")
        length = np.append(0, np.cumsum(spreads + 0.1 * spreads.mean() + 1e-12))
        stops = np.arange(len(length))
        places = np.interp(np.linspace(0, length[-1], moves), length, stops)
        return Route(*(np.interp(places, stops, values) for values in self))

    def schedule(self, way: int, *, tuning: bool = False) -> Schedule:
        """Forwards if `way` is 1, and backwards if it is −1. The prior itself comes first."""
        power, scale, step = (np.exp(values) for values in self)
        power = np.append(0, power)
        scale, step = (np.append(values[0], values) for values in (scale, step))
        tilt = Tilt(scale=scale[::way], power=power[::way])
        return Schedule.of(0.5, tilt) if tuning else Schedule.of(0, tilt, step[::way])


class Works(NamedTuple):
    """Of passes from the prior, and minus those of passes from the posterior.

    Attributes:
        increments: What each stop added to them, (passes, stops).
    """

    forward: np.ndarray
    backward: np.ndarray
    increments: np.ndarray

    @property
    def gap(self) -> float:
        return float(np.median(self.backward) - np.median(self.forward))


@jit_for_target
def log_likelihood(target: NetworkTarget, position: Array) -> Array:
    return target.evaluate(position).log_likelihood


class OutOfTime(Exception):
    pass


@dataclass
class Annealer:
    """Makes passes. `chains` stay in the posterior, and copies of them start the backward ones."""

    sampler: Sampler
    chains: list[Chain]
    runner: Runner
    rng: np.random.Generator
    gradients: int = 0
    pass_cost: float = 0.0
    latest: Works | None = None

    def mean_over_prior(self) -> float:
        """ln Z from a few draws of the prior, for want of time."""
        target, dtype = self.sampler.target, self.chains[0].position.dtype
        with self.runner.deadline.compiling():
            draws = self._prior_draws(CHAINS).astype(dtype)
            values = [float(log_likelihood(target, draw)) for draw in draws]
        return float(logsumexp(values, b=1 / len(values)))

    def survey(self, scale: float, moves: int = PILOT_MOVES) -> Route:
        """A route that raises the power under a prior of this `scale`, then brings that to 1.

        A pilot pass tunes the steps, and the stops are spaced so that each adds equal variance.
        """
        target = self.sampler.target
        stretch = scale ** (np.arange(target.size) < target.normal_size)
        draws = (stretch * self._prior_draws(16)).astype(self.chains[0].position.dtype)
        spread = np.ptp([log_density(target, draw) for draw in draws])
        least_power = 0.1 / max(np.nan_to_num(spread, nan=1e12, posinf=1e12), 1)
        shrinking = np.linspace(1, 0, PILOT_MOVES // 2 + 1)[1:] if scale != 1 else np.zeros(0)
        log_power = np.append(np.linspace(np.log(least_power), 0, PILOT_MOVES), 0 * shrinking)
        log_scale = np.log(scale) * np.append(np.ones(PILOT_MOVES), shrinking)

        pilot = Route(log_power, log_scale, np.zeros_like(log_power))
        paths = self._follow(self._from_posterior(), pilot.schedule(-1, tuning=True))
        log_steps = np.mean([np.log(path.step_sizes[-2::-1]) for path in paths], axis=0)
        tuned = pilot._replace(log_step=uniform_filter1d(log_steps, 9, mode="nearest"))
        return tuned.respaced(np.array([path.works[::-1] for path in paths]), moves)

    def passes(self, route: Route, count: int) -> Works:
        self.runner.progress.stage("annealing", 2 * count * len(route.log_power))
        forward, backward, spent = [], [], self.gradients
        for _ in range(count // CHAINS):
            starts = self._prior_draws(CHAINS).astype(self.chains[0].position.dtype)
            fresh = [Chain.at(start, self.chains[0].step_size, self.rng) for start in starts]
            forward += [path.works for path in self._follow(fresh, route.schedule(1))]
            returns = self._follow(self._from_posterior(), route.schedule(-1))
            backward += [-path.works[::-1] for path in returns]
        self.pass_cost = (self.gradients - spent) / (2 * count)
        if not np.isfinite(forward + backward).all():
            raise ValueError(
                "The likelihood is not finite at a draw from the prior, so there is no path to "
                "anneal along. Use narrower hyperpriors, or more `noise`."
            )
        self.latest = Works(
            np.sum(forward, axis=1), np.sum(backward, axis=1), np.array(forward + backward)
        )
        return self.latest

    def _prior_draws(self, count: int) -> np.ndarray:
        assert isinstance(self.sampler.target, NetworkTarget)
        return self.sampler.target.prior_draws(count, self.rng)

    def _from_posterior(self) -> list[Chain]:
        self._follow(self.chains, Schedule.of(np.zeros(MOVES_BETWEEN_RETURNS)))
        return [chain.fork(0) for chain in self.chains]

    def _follow(self, chains: list[Chain], schedule: Schedule) -> list[Path]:
        paths = [Path() for _ in chains]
        self.runner.follow(self.sampler, chains, [schedule] * len(chains), paths, Trajectory())
        if self.runner.out_of_time:
            raise OutOfTime
        self.gradients += sum(path.gradients + path.moves for path in paths)
        return paths
