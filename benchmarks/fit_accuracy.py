"""`bayesnet-fl fit` on its defaults, beside gradient boosting, on standard splits of UCI tables.

    python benchmarks/fit_accuracy.py DATA_FOLDER --log fit.jsonl

Each split's training rows go into a CSV file, and the command runs on it as a process of its own,
with an empty cache of compiled programs. Time and memory are that whole process's. Each finished
fit is appended to the log, and a rerun computes only what the log lacks.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.model_selection import GridSearchCV
from tasks import FILES
from uci_accuracy import logged, standard_splits

import bayesnet_fl as bfl

SPLITS = {"yacht": 5, "energy": 5, "concrete": 5, "power": 1, "protein": 1}
BOOSTING = {"max_leaf_nodes": [8, 31, 127], "min_samples_leaf": [2, 20]}


def run_fit(X, y, scratch, *flags):
    """The fit, and the command's seconds and peak gigabytes."""
    table = scratch / "train.csv"
    pd.DataFrame(X).add_prefix("input ").assign(target=y).to_csv(table, index=False)
    command = [sys.executable, "-m", "bayesnet_fl", "fit", table, "--out", scratch, *flags]
    command.append("--overwrite")  # Each split is another table.
    started, cold = time.perf_counter(), os.environ | {"XDG_CACHE_HOME": str(scratch)}
    _, status, usage = os.wait4(subprocess.Popen(command, env=cold, stdout=sys.stderr).pid, 0)
    seconds = time.perf_counter() - started
    assert os.waitstatus_to_exitcode(status) in (0, 3)
    return bfl.load(scratch / "network.nc"), seconds, usage.ru_maxrss * 1024 / 1e9


def network(data, train, test):
    with tempfile.TemporaryDirectory() as scratch:
        fit, seconds, gigabytes = run_fit(data.X[train], data.y[train], Path(scratch))
        own = json.loads(Path(scratch, "summary.json").read_text())["fits"]["network"]
    prediction, y = fit.predict(data.X[test]), data.y[test]
    return {
        "rmse": rmse(prediction.label_mean, y),
        "log_likelihood": float(prediction.log_density(y).mean()),
        "coverage": prediction.coverage(y, 0.9),
        "own_rmse": own["rmse"],
        "converged": fit.diagnostics.converged,
        "r_hat": fit.diagnostics.r_hat,
        "ess": fit.diagnostics.ess,
        "seconds": seconds,
        "gigabytes": gigabytes,
    }


def boosting(data, train, test):
    model = HistGradientBoostingRegressor(max_iter=500, early_stopping=False, random_state=0)
    search = GridSearchCV(model, BOOSTING, cv=3, n_jobs=2).fit(data.X[train], data.y[train])
    return {"rmse": rmse(search.predict(data.X[test]), data.y[test])}


def rmse(predicted, y):
    return float(np.sqrt(np.mean((predicted - y) ** 2)))


def show(results):
    pd.set_option("display.width", 200, "display.max_columns", None)
    groups = results.drop(columns="split").groupby(["table", "method"], sort=False)
    print("Means", groups.mean().round(3), "Standard errors", groups.sem().round(3), sep="\n")
    print("Largest", groups.max().filter(["r_hat", "seconds", "gigabytes"]).round(3), sep="\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--log", type=Path, required=True)
    parser.add_argument("--tables", nargs="*", choices=FILES, default=list(SPLITS))
    parser.add_argument("--splits", nargs="+", type=int, help="counting from 0")
    parser.add_argument("--methods", nargs="+", default=["network", "boosting"])
    arguments = parser.parse_args()
    for name in arguments.tables:
        data = bfl.data.read_table(arguments.folder / FILES[name][0], **FILES[name][1])
        for split in arguments.splits or range(SPLITS.get(name, 1)):
            for method in (network, boosting):
                cell = {"table": name, "split": split, "method": method.__name__}
                is_done = any(cell.items() <= done.items() for done in logged(arguments.log))
                if method.__name__ in arguments.methods and not is_done:
                    cell |= method(data, *standard_splits(len(data.X))[split])
                    with arguments.log.open("a") as log:
                        print(json.dumps(cell), file=log)
    show(pd.DataFrame(logged(arguments.log)).astype({"converged": float}))


if __name__ == "__main__":
    main()
