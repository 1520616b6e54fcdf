"""Effective draws a second of `bfl.sample`, on its defaults, beside NumPyro's NUTS.

    python benchmarks/sampler_speed.py [--tasks ising deep] [--seeds 3]

Run it on a quiet machine. docs/performance.md gives the method and the figures.
"""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax
import numpy as np
from numpyro.infer import NUTS
from scipy.special import erf
from tasks import tasks

import bayesnet_fl as bfl
from bayesnet_fl.sampling.convergence import mean_error, mixing

CHAINS, NUTS_WARMUP, NUTS_DRAWS = 4, 300, 250


class Result(NamedTuple):
    f_mean: np.ndarray
    seconds: float

    @property
    def rate(self) -> float:
        return mixing(self.f_mean).ess / self.seconds


def ours(net, data, seed):
    fit = bfl.sample(net, data.X, data.y, X_test=data.X_test, seed=seed, progress=False)
    if not fit.diagnostics.converged:
        raise SystemExit(f"Not converged, so not timed: {fit}")
    f_mean = fit.to_arviz()["predictions"]["f_mean"].to_numpy()
    return Result(f_mean, fit.diagnostics.seconds["sampling"])


def numpyro_nuts(net, data, seed):
    """All the weights in float32, on one thread per chain like ours, with no compilation timed."""
    kernel, arguments = NUTS(net.model), (data.X, data.y)
    keys = jax.random.split(jax.random.key(seed), CHAINS)
    states = [kernel.init(key, NUTS_WARMUP, None, arguments, {}) for key in keys]

    def step(state, _):
        state = kernel.sample(state, arguments, {})
        return state, state.z

    def run(states, moves):
        scan = jax.jit(lambda state: jax.lax.scan(step, state, length=moves))
        compiled = scan.lower(states[0]).compile()
        started = time.perf_counter()
        with ThreadPoolExecutor(CHAINS) as pool:
            results = list(pool.map(lambda state: jax.block_until_ready(compiled(state)), states))
        return *zip(*results, strict=True), time.perf_counter() - started

    states, _, _ = run(states, NUTS_WARMUP)
    _, chains, seconds = run(states, NUTS_DRAWS)
    return Result(np.array([conditional_means(net, data, chain) for chain in chains]), seconds)


def conditional_means(net, data, draws):
    """The test means given each draw's hidden weights, so that both are judged on one quantity."""
    points, means = len(data.X), []
    layers = [np.asarray(draws[f"w_{layer + 1}"]) for layer in range(net.depth)]
    for weights in zip(*layers, strict=True):
        hidden = np.concatenate([data.X, data.X_test])
        for matrix in weights:
            hidden = erf(hidden @ matrix / np.sqrt(len(matrix)))
        kernel = hidden @ hidden[:points].T / hidden.shape[1]
        covariance = kernel[:points] + net.noise * np.eye(points)
        means.append(kernel[points:] @ np.linalg.solve(covariance, data.y))
    return means


def worst_z(first, second):
    difference = first.f_mean.mean(axis=(0, 1)) - second.f_mean.mean(axis=(0, 1))
    return np.max(
        np.abs(difference) / np.hypot(mean_error(first.f_mean), mean_error(second.f_mean))
    )


def main():
    available = tasks()
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tasks", nargs="+", choices=list(available), default=list(available))
    parser.add_argument("--seeds", type=int, default=1, help="report the median over this many")
    options = parser.parse_args()

    print("| Task | `bfl.sample` | NumPyro NUTS | Ratio | Worst z between the means |")
    print("|---|---|---|---|---|")
    ratios = []
    for name in options.tasks:
        net, data = available[name]
        runs = [(ours(net, data, s), numpyro_nuts(net, data, s)) for s in range(options.seeds)]
        fast, slow = np.median([[result.rate for result in pair] for pair in runs], axis=0)
        ratios.append(fast / slow)
        z = max(worst_z(*pair) for pair in runs)
        print(f"| `{name}` | {fast:.0f} | {slow:.1f} | {ratios[-1]:.1f} | {z:.1f} |", flush=True)
    print(f"\nGeometric mean of the ratios: {np.exp(np.mean(np.log(ratios))):.1f}")


if __name__ == "__main__":
    main()
