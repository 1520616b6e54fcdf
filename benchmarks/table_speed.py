"""`compare` at its defaults on real files, and `predict` on many rows. It needs Linux.

    python benchmarks/table_speed.py DATA_FOLDER [--tables NAME ...]

Each command is a process of its own, with no compiled programs to begin with.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

import bayesnet_fl as bfl

TABLES = {
    "yacht": ["yacht_hydrodynamics.data"],
    "energy": ["ENB2012_data.xlsx", "--target", "Y1", "--drop", "Y2"],
    "airfoil": ["airfoil_self_noise.dat"],
    "concrete": ["Concrete_Data.xls"],
    "wine": ["winequality-red.csv", "--target", "quality"],
    "mnist": ["mnist_5k.csv.gz"],
}


def measure(title, *words):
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
    print(f"| {title} | {seconds:.0f} | {megabytes:,.0f} | {code == 0} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--out", type=Path, default=Path("results/tables"))
    arguments = parser.parse_args()
    print("| Command | Seconds | Peak memory, MB | Converged |")
    for name in arguments.tables:
        file, *flags = TABLES[name]
        measure(name, "compare", arguments.folder / file, *flags, "--out", arguments.out / name)
    first = arguments.tables[0]
    saved = arguments.out / first / "network.nc"
    fit, table = bfl.load(saved), arguments.out / "rows.csv"
    inputs = pd.DataFrame(fit.to_arviz()["constant_data"]["X"], columns=fit.feature_names)
    for rows in (10_000, 100_000):
        inputs.sample(rows, replace=True, random_state=0).to_csv(table, index=False)
        measure(f"predict {rows:,} rows of {first}", "predict", saved, table)


if __name__ == "__main__":
    main()
