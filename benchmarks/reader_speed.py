"""`read_table` beside pandas, on 200,000 × 9 numbers. It gives the best of three."""

import tempfile
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from bayesnet_fl.data import read_table

FORMATS = {"All digits": None, "Six decimals": "%.6f", "Three decimals": "%.3f"}


def show(name, path, read_with_pandas):
    calls = [partial(read, path) for read in (read_table, read_with_pandas)]
    ours, peer = (min(timeit.repeat(c, "gc.enable()", number=1, repeat=3)) for c in calls)
    print(f"| {name} | {ours:.2f} | {peer:.2f} | {ours / peer:.1f} |")


def main():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(200_000, 9)), columns=[*"abcdefghy"])
    print("| Numbers | Ours, s | pandas, s | Ratio |")
    with tempfile.TemporaryDirectory() as folder:
        for name, form in FORMATS.items():
            frame.to_csv(path := Path(folder) / "table.csv", index=False, float_format=form)
            show(name, path, pd.read_csv)
        frame.to_parquet(path := Path(folder) / "table.parquet")
        show("Parquet", path, pd.read_parquet)


if __name__ == "__main__":
    main()
