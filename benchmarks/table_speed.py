"""`compare` at its defaults on real files, and `predict` on many rows. It needs Linux.

    python benchmarks/table_speed.py DATA_FOLDER [--tables NAME ...] [--seeds 0 1]

Each command is a process of its own, with no compiled programs to begin with.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
from tasks import FILES

import bayesnet_fl as bfl

BUILT_IN = {
    "digits": ["digits"],
    "digits100": ["digits", "--train", "100"],
    "diabetes": ["diabetes"],
    "ising": ["ising"],
}
TABLES = [*FILES, *BUILT_IN]


def measure(*words):
    """The cells of a row: seconds, peak memory and exit status."""
    with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryFile("w+") as messages:
        started = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, "-m", "bayesnet_fl", *words],
            env=os.environ | {"JAX_COMPILATION_CACHE_DIR": cache},
            stdout=messages,
            stderr=messages,
        )
        _, status, usage = os.wait4(process.pid, 0)
        if (code := os.waitstatus_to_exitcode(status)) not in (0, 3):
            messages.seek(0)
            sys.exit(messages.read())
    seconds, megabytes = time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e6
    return f"{seconds:.0f} | {megabytes:,.0f} | {code}"


def source(name, folder):
    if name in BUILT_IN:
        return BUILT_IN[name]
    file, options = FILES[name]
    return [folder / file, *(f"--{key}={value}" for key, value in options.items())]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    parser.add_argument("--seeds", nargs="+", default=["0", "1"])
    parser.add_argument("--out", type=Path, default=Path("results/tables"))
    arguments = parser.parse_args()
    print(
        "| Data | Seed | Seconds | Peak memory, MB | Exit status | Network's RMSE | Unconverged |"
    )
    for seed in arguments.seeds:
        for name in arguments.tables:
            out = arguments.out / name
            cells = measure(
                "compare", *source(name, arguments.folder), "--seed", seed, "--out", out
            )
            fits = json.loads((out / "summary.json").read_text())["fits"]
            failed = ", ".join(own for own in fits if not fits[own]["converged"])
            rmse = fits["network"]["rmse"]
            print(f"| {name} | {seed} | {cells} | {rmse:.3g} | {failed} |", flush=True)
    first = arguments.tables[0]
    saved = arguments.out / first / "network.nc"
    fit, table = bfl.load(saved), arguments.out / "rows.csv"
    inputs = pd.DataFrame(fit.to_arviz()["constant_data"]["X"], columns=fit.feature_names)
    for rows in (10_000, 100_000):
        inputs.sample(rows, replace=True, random_state=0).to_csv(table, index=False)
        print(f"| predict {rows:,} rows of {first} | | {measure('predict', saved, table)} |")


if __name__ == "__main__":
    main()
