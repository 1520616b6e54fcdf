"""Kernel adaptation for any activation, by particles.

The tilted measure of one neuron is that of a collapsed network with M ≫ N neurons, whose
log-likelihood is multiplied by M/N. So the network's own sampler draws from it, and no importance
weights are needed. The adapted kernel is the mean over all particles of all kept draws.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesnet_fl.fit.base import KernelEstimate
from bayesnet_fl.fit.prediction import Mixture
from bayesnet_fl.fit.problem import Problem
from bayesnet_fl.networks import Network
from bayesnet_fl.sampling.driver import Goal
from bayesnet_fl.sampling.kept_weights import BATCHES, batch_kernels, mean_kernel
from bayesnet_fl.sampling.network_run import run_network
from bayesnet_fl.sampling.run import Settings
from bayesnet_fl.sampling.warmup import WarmupPlan
from bayesnet_fl.theory.kernel_fit import KernelFit

# A finite M biases the kernel by about points/M of the adaptation itself.
FEWEST_PARTICLES, PARTICLES_PER_POINT = 2000, 6


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ParticleAdaptationFit(KernelFit):
    """`particles` holds first-layer weights, (chains, draws, …, M), by NumPyro site."""

    KIND = "kernel_adaptation_particles"

    particles: dict[str, np.ndarray]

    @cached_property
    def _wide(self) -> Network:
        return _widened(self.net, self.particles[self.net.INPUT_SITE].shape[-1])

    @cached_property
    def _training_kernel(self) -> KernelEstimate:
        return mean_kernel(self._wide, self.particles, self.problem.X, -1)

    def _hidden_kernel(self, layer: int) -> KernelEstimate:
        return self._training_kernel

    def _last_kernel(self, X1: np.ndarray, X2: np.ndarray) -> np.ndarray:
        batches = batch_kernels(self._wide, self.particles, X1, X2)
        return np.asarray(sum(share * kernel for share, kernel, _ in batches))

    def _last_diagonal(self, X: np.ndarray) -> np.ndarray:
        batches = batch_kernels(self._wide, self.particles, X, X[:1])
        return np.asarray(sum(share * diagonal for share, _, diagonal in batches))

    def _mixture(self, X: np.ndarray) -> Mixture:
        """Predict with the pooled kernel. The batches' first-order effects give the errors."""
        self._check_cross_kernels_fit(X, copies=2 * BATCHES + 4)
        process, train = self._process, self.problem.X
        shares, crosses, diagonals = map(
            np.array, zip(*batch_kernels(self._wide, self.particles, X, train), strict=True)
        )
        cross = self._output(np.tensordot(shares, crosses, 1))
        mean, variance = process.predict(cross, self._output(shares @ diagonals))

        gains = process.solve(cross.T).T
        on_mean, on_variance = [], []
        own_kernels = batch_kernels(self._wide, self.particles, train, None)
        for (_, own, _), batch_cross, diagonal in zip(own_kernels, crosses, diagonals, strict=True):
            unexplained = batch_cross - gains @ own
            on_mean.append(unexplained @ process.a)
            on_variance.append(diagonal - np.sum((batch_cross + unexplained) * gains, axis=1))
        mean_se, var_se = (
            self._gain * np.std(effects, axis=0, ddof=1) / np.sqrt(len(shares))
            for effects in (on_mean, on_variance)
        )
        n_draws = int(np.prod(self.particles[self.net.INPUT_SITE].shape[:2]))
        return Mixture(
            mean[None], variance[None, :, None], np.ones(1), mean_se, var_se[:, None], n_draws
        )


def adapt_particles(problem: Problem, seed: int, max_seconds: float) -> ParticleAdaptationFit:
    problem.check_kernels_fit()
    count = max(FEWEST_PARTICLES, PARTICLES_PER_POINT * len(problem.X))
    # Each draw already averages over all particles, so few draws are needed; R-hat's limit allows
    # for their noise.
    settings = Settings(
        chains=2,
        warmup=WarmupPlan(moves=36, extend=True),
        goal=Goal(ess=20, r_hat=1.1, first_moves=32, most_moves=512),
        keep=64,
        seed=seed,
        max_seconds=max_seconds,
    )
    wide = Problem(_widened(problem.net, count), problem.X, problem.y)
    run, particles = run_network(wide, None, "hmc", settings, weight=count / problem.net.widths[0])
    return ParticleAdaptationFit(
        problem=problem,
        diagnostics=run.diagnostics,
        options={"seed": seed},
        particles=dict(particles),
    )


def _widened(net: Network, particles: int) -> Network:
    return net.replace(width=particles, g_out=net.readout_gain, parameterization="standard")
