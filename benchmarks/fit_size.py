"""How the cost of `bayesnet-fl fit` grows from 4,500 rows of the protein table to 45,000.

    python benchmarks/fit_size.py DATA_FOLDER

Both get the normal likelihood, and a time limit that ends them before they converge.
"""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np
from fit_accuracy import run_fit
from tasks import FILES

import bayesnet_fl as bfl

ROWS = 4_500, 45_000


def costs(data, rows):
    with tempfile.TemporaryDirectory() as scratch:
        flags = "--likelihood", "normal", "--max-seconds", "120"
        fit, _, gigabytes = run_fit(data.X[:rows], data.y[:rows], Path(scratch), *flags)
    gradients = fit.to_arviz()["sample_stats"]["n_steps"].sum().item()
    return 1e3 * fit.diagnostics.seconds["sampling"] / gradients, gigabytes


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    data = bfl.data.read_table(parser.parse_args().folder / FILES["protein"][0])
    small, large = (costs(data, rows) for rows in ROWS)
    print(f"| Rows | Wall time per gradient on {os.cpu_count()} cores, ms | Peak memory, GB |")
    for name, own in zip((*ROWS, "Ratio"), (small, large, np.divide(large, small)), strict=True):
        print(f"| {name} | {own[0]:.2f} | {own[1]:.2f} |")


if __name__ == "__main__":
    main()
