"""The `tabular` task's MLP written in Flax, Equinox and plain JAX, beside `bfl.MLP`.

    python benchmarks/custom_speed.py [--seeds 3]

It needs the test extra. Run it on a quiet machine. docs/performance.md gives the figures.
"""

import argparse

import equinox as eqx
import flax.linen as nn
import jax
import numpy as np
from jax.scipy.special import erf
from tasks import tasks

import bayesnet_fl as bfl

TARGET_ESS = 4000


def networks(mlp, X):
    features, key = X.shape[1], jax.random.key(0)
    flax = nn.Sequential([nn.Dense(mlp.width, use_bias=False), erf])
    equinox = eqx.nn.Linear(features, mlp.width, use_bias=False, key=key)
    written = {
        "Flax": (flax.apply, flax.init(key, X)),
        "Equinox": (lambda module, X: erf(jax.vmap(module)(X)), equinox),
        "plain JAX": (lambda W, X: erf(X @ W), np.zeros((features, mlp.width))),
    }
    settings = {"variances": mlp.g_in / features, "g_out": mlp.g_out, "noise": mlp.noise}
    return {"MLP": mlp} | {
        name: bfl.CustomNetwork(*own, **settings) for name, own in written.items()
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=3)
    seeds, (mlp, data) = parser.parse_args().seeds, tasks()["tabular"]
    nets = networks(mlp, data.X)
    rates, predictions = {name: [] for name in nets}, {}
    # The first round compiles, and is not counted.
    for seed in range(seeds + 1):
        for index, (name, net) in enumerate(nets.items()):
            options = {"target_ess": TARGET_ESS, "seed": seed * len(nets) + index}
            fit = bfl.sample(net, data.X, data.y, X_test=data.X_test, progress=False, **options)
            if not fit.diagnostics.converged:
                raise SystemExit(f"Not converged, so not timed: {fit}")
            rates[name].append(fit.diagnostics.ess / sum(fit.diagnostics.seconds.values()))
            predictions[name] = fit.predict(data.X_test)

    print("| Written in | Effective draws a second | Share of MLP's | Worst z of the means |")
    ours = predictions["MLP"]
    for name, own in predictions.items():
        z = np.max(np.abs(own.mean - ours.mean) / np.hypot(own.mean_se, ours.mean_se))
        rate = np.mean(rates[name][1:])
        print(f"| {name} | {rate:.0f} | {rate / np.mean(rates['MLP'][1:]):.2f} | {z:.1f} |")


if __name__ == "__main__":
    main()
