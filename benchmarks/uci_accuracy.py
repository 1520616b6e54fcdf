"""`BayesianNetworkRegressor` on the 20 standard splits of four UCI data sets.

    python benchmarks/uci_accuracy.py DATA_FOLDER --log uci.jsonl

The sampler has its defaults, and the theories take erf in place of tanh.

The splits are those of Hernández-Lobato and Adams (2015). Each finished fit is appended to the log,
and a rerun computes only what the log lacks.
"""

import argparse
import json
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from tasks import FILES

import bayesnet_fl as bfl

TABLES = {name: FILES[name] for name in ("yacht", "energy", "concrete", "wine")}
METHODS, SPLITS = ("sample", "nngp", "scaling"), 20


def standard_splits(rows):
    generator = np.random.RandomState(1)
    return [np.split(generator.permutation(rows), [round(0.9 * rows)]) for _ in range(SPLITS)]


def score(method, data, train, test, tuned, limit):
    """`tuned` carries the variances from the NNGP to scaling, which would tune the same ones."""
    started = time.perf_counter()
    model = bfl.estimators.BayesianNetworkRegressor(
        method=method, **(limit if method == "sample" else tuned)
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bfl.ConvergenceWarning)  # The table counts them.
        fit = model.fit(data.X[train], data.y[train]).fit_
    prediction, y = fit.predict(data.X[test]), data.y[test]
    if method == "nngp":
        tuned |= {name: getattr(fit.net, name) for name in ("g_in", "g_out", "g_bias", "noise")}
    return {
        "rmse": float(np.sqrt(np.mean((prediction.mean - y) ** 2))),
        "log_likelihood": float(prediction.log_density(y).mean()),
        "coverage": prediction.coverage(y, 0.9),
        "converged": fit.diagnostics.converged,
        "r_hat": fit.diagnostics.r_hat,
        "ess": fit.diagnostics.ess,
        "seconds": time.perf_counter() - started,
    }


def logged(log):
    return [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []


def show(results):
    print("| Data | Method | Splits | RMSE | Log-likelihood | 90% coverage | Converged | Seconds |")
    for (table, method), own in results.groupby(["table", "method"], sort=False):
        rmse, density = (
            f"{own[c].mean():.3f} ± {own[c].sem():.3f}" for c in ("rmse", "log_likelihood")
        )
        print(
            f"| {table} | {method} | {len(own)} | {rmse} | {density} | {own.coverage.mean():.1%} "
            f"| {own.converged.mean():.0%} | {own.seconds.median():.0f} |"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--log", type=Path, required=True)
    parser.add_argument("--tables", nargs="*", choices=TABLES, default=list(TABLES))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--splits", type=int, default=SPLITS, help="take only the first so many")
    parser.add_argument("--max-seconds", type=float, help="in place of the sampler's default")
    arguments = parser.parse_args()
    limit = {"max_seconds": arguments.max_seconds} if arguments.max_seconds else {}
    tables = {
        name: bfl.data.read_table(arguments.folder / TABLES[name][0], **TABLES[name][1])
        for name in arguments.tables
    }
    for split in range(arguments.splits):
        for name, data in tables.items():
            # The kernel of erf is a hundred times cheaper than that of tanh.
            tuned = {"activation": "erf"}
            for method in sorted(arguments.methods, key=METHODS.index):
                cell = {"table": name, "split": split, "method": method}
                if not any(cell.items() <= done.items() for done in logged(arguments.log)):
                    cell |= score(method, data, *standard_splits(len(data.X))[split], tuned, limit)
                    with arguments.log.open("a") as log:
                        print(json.dumps(cell), file=log)
    show(pd.DataFrame(logged(arguments.log)))


if __name__ == "__main__":
    main()
