"""`fit`'s layers for long, nearly noiseless tables, beside its usual ones, on simulated tables.

    python benchmarks/exact_tables.py --log exact.jsonl

Each table has 700 training rows and 1,000 test rows, and noise of 1% of the target's deviation.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from fit_accuracy import rmse, run_fit
from uci_accuracy import logged

ROWS, TEST_ROWS, NOISE_SD = 700, 1000, 0.01
# Giving a width turns the special layers off.
LAYERS = {"default": (), "usual": ("--width", "47")}


def friedman(rng, rows):
    """Friedman (1991), with three idle inputs."""
    X = rng.random((rows, 8))
    a, b, c, d, e = X.T[:5]
    return X, 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e


def piston(rng, rows):
    """The time of a piston's cycle (Kenett and Zacks, 1998)."""
    low, high = (30, 0.005, 0.002, 1000, 9e4, 290, 340), (60, 0.02, 0.01, 5000, 11e4, 296, 360)
    X = rng.uniform(low, high, (rows, 7))
    mass, area, volume, spring, pressure, outside, inside = X.T
    force, work = pressure * area + 19.62 * mass - spring * volume / area, pressure * volume
    work *= outside / inside
    filled = area / (2 * spring) * (np.sqrt(force**2 + 4 * spring * work) - force)
    return X, 2 * np.pi * np.sqrt(mass / (spring + area**2 * work / filled**2))


def switched(rng, rows):
    """A design with few levels, in which one input acts through a sharp switch."""
    X = rng.integers(0, 6, (rows, 6)) / 5
    a, b, c, d, e, _ = X.T
    return X, 4 * a * (1 + b) + 2 * np.sqrt(c) + (d > 0) * (1 + a) + 0.5 * (e > 0.7) * b


def kinked(rng, rows):
    """The weaker of two ways to fail decides a strength."""
    X = rng.random((rows, 5))
    a, b, c, d, _ = X.T
    return X, np.minimum((1 + 2 * a) * (1 + b), 1.5 + 4 * c**2 + a) + d


TABLES = {table.__name__: table for table in (friedman, piston, switched, kinked)}


def measured(table, flags):
    rng = np.random.default_rng(0)
    X, f = table(rng, ROWS + TEST_ROWS)
    y = f / f.std() + NOISE_SD * rng.normal(size=len(f))
    with tempfile.TemporaryDirectory() as scratch:
        fit, seconds, _ = run_fit(X[:ROWS], y[:ROWS], Path(scratch), *flags)
    prediction, y, checks = fit.predict(X[ROWS:]), y[ROWS:], fit.diagnostics
    return {
        "widths": fit.net.widths,
        "rmse": rmse(prediction.label_mean, y),
        "log_likelihood": float(prediction.log_density(y).mean()),
        "coverage": prediction.coverage(y, 0.9),
        "converged": checks.converged,
        "r_hat": checks.r_hat,
        "ess": checks.ess,
        "seconds": seconds,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--log", type=Path, required=True)
    parser.add_argument("--tables", nargs="*", choices=TABLES, default=list(TABLES))
    arguments = parser.parse_args()
    for name in arguments.tables:
        for layers, flags in LAYERS.items():
            cell = {"table": name, "layers": layers}
            if not any(cell.items() <= done.items() for done in logged(arguments.log)):
                cell |= measured(TABLES[name], flags)
                with arguments.log.open("a") as log:
                    print(json.dumps(cell), file=log)
    print(pd.DataFrame(logged(arguments.log)).round(4).to_string())


if __name__ == "__main__":
    main()
