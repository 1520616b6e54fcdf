"""`bfl.sample` on its defaults, beside NumPyro's NUTS and BlackJAX's MCLMC.

    python benchmarks/sampler_speed.py [--tasks ising deep] [--seeds 3]
    python benchmarks/sampler_speed.py --tasks gpu

Run it on a quiet machine. docs/performance.md gives the method and the figures.
"""

import argparse
import sys
import time
from functools import partial

import jax
import numpy as np
from peers import Result, blackjax_mclmc, numpyro_nuts
from scipy.stats import gmean
from tasks import gpu_task, tasks

import bayesnet_fl as bfl
from bayesnet_fl.sampling.convergence import mean_error

TARGET_ESS = 400
# Steps between MCLMC's stored draws: well below the steps that an effective draw takes.
MCLMC_THINNING = {"ising": 8, "deep": 8, "digits": 8, "stiff": 20, "tabular": 6, "gpu": 20}
COLUMNS = {
    "ours": "Ours",
    "nuts": "NUTS",
    "mclmc": "MCLMC",
    "over_nuts": "Over NUTS",
    "over_faster": "Over the faster",
    "all_monitors": "Ours, all monitors",
    "our_call": "Our call, s",
    "nuts_call": "NUTS's, s",
    "call_ratio": "Ratio",
    "z_nuts": "z, NUTS",
    "z_mclmc": "z, MCLMC",
}


def ours(net, data, seed):
    started = time.perf_counter()
    fit = bfl.sample(net, data.X, data.y, X_test=data.X_test, seed=seed, progress=False)
    whole, sampling = time.perf_counter() - started, fit.diagnostics.seconds["sampling"]
    if not fit.diagnostics.converged:
        raise SystemExit(f"Not converged, so not timed: {fit}")
    f_mean = fit.to_arviz()["predictions"]["f_mean"].to_numpy()
    return Result(f_mean, whole - sampling, sampling), fit.diagnostics.ess


def worst_z(first, second):
    difference = first.f_mean.mean(axis=(0, 1)) - second.f_mean.mean(axis=(0, 1))
    errors = np.hypot(mean_error(first.f_mean), mean_error(second.f_mean))
    return np.max(np.abs(difference) / errors)


def measure(net, data, seed, thinning):
    def cold(sampler):
        jax.clear_caches()  # So that each pays for its own compilation.
        return sampler(net, data, seed)

    samplers = ours, numpyro_nuts, partial(blackjax_mclmc, thinning=thinning)
    (own, least_ess), nuts, mclmc = map(cold, samplers)
    return {
        "ours": own.rate,
        "nuts": nuts.rate,
        "mclmc": mclmc.rate,
        "all_monitors": least_ess / own.sampling,
        "our_call": own.preparing + own.sampling,
        # NUTS is charged only for the draws that would just reach the target in f_mean.
        "nuts_call": nuts.preparing + TARGET_ESS / nuts.rate,
        "z_nuts": worst_z(own, nuts),
        "z_mclmc": worst_z(own, mclmc),
    }


def summarised(runs):
    """Medians of the speeds, and the worst of the z-scores."""
    row = {
        key: (np.max if key.startswith("z_") else np.median)([run[key] for run in runs])
        for key in runs[0]
    }
    return row | {
        "over_nuts": row["ours"] / row["nuts"],
        "over_faster": row["ours"] / max(row["nuts"], row["mclmc"]),
        "call_ratio": row["nuts_call"] / row["our_call"],
    }


def show(name, row):
    cells = [f"{row[k]:.{0 if row[k] >= 100 else 1}f}" if k in row else "" for k in COLUMNS]
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def main():
    usual = tasks()
    available = usual | {"gpu": gpu_task()}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tasks", nargs="+", choices=list(available), default=list(usual))
    parser.add_argument("--seeds", type=int, default=3, help="report the median over this many")
    options = parser.parse_args()

    print(f"| Task | {' | '.join(COLUMNS.values())} |\n|{'---|' * (len(COLUMNS) + 1)}")
    rows = []
    for name in options.tasks:
        runs = []
        for seed in range(options.seeds):
            runs.append(measure(*available[name], seed, MCLMC_THINNING[name]))
            figures = ", ".join(f"{key} {value:.1f}" for key, value in runs[-1].items())
            print(f"{name}, seed {seed}: {figures}", file=sys.stderr, flush=True)
        rows.append(summarised(runs))
        show(f"`{name}`", rows[-1])
    ratios = ("over_nuts", "over_faster", "call_ratio")
    show("Geometric mean", {key: gmean([row[key] for row in rows]) for key in ratios})
    if max(row["z_nuts"] for row in rows) > 4.5:
        raise SystemExit("Our posterior means differ from NUTS's beyond Monte Carlo error.")


if __name__ == "__main__":
    main()
