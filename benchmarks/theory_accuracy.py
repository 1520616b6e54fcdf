"""How far each theory is from the network itself.

    python benchmarks/theory_accuracy.py [--tables linear digits deep] [--splits 3]

`linear` is at the settings of Fig. 9.3 of Helias et al. (2026), against the exact posterior.
`digits` and `deep` are erf networks with one and two hidden layers, against the sampler.
"""

import argparse
import warnings
from functools import partial

import numpy as np

import bayesnet_fl as bfl

THEORIES = {
    "NNGP": bfl.nngp,
    "scaling": bfl.kernel_scaling,
    "adaptation": bfl.kernel_adaptation,
    "order 2": partial(bfl.kernel_adaptation, order=2),
}


def row(*cells):
    texts = (f"{cell:.1%}" if isinstance(cell, float) else str(cell) for cell in cells)
    print(f"| {' | '.join(texts)} |", flush=True)


def header(*names):
    print()
    row(*names)
    print("|---" * len(names) + "|")


def distance(value, expected):
    return np.linalg.norm(value - expected) / np.linalg.norm(expected)


def linear(_):
    header("p", "Theory", "⟨Δ⟩", "Test mean", "Test variance", "Hidden kernel")
    net = bfl.MLP(100, activation="linear", g_in=0.5, g_out=0.5)
    for p in (0.6, 0.1):
        data = bfl.data.ising(n_train=80, n_test=100, dim=200, p=p, seed=0)
        fits = {name: theory(net, data.X, data.y) for name, theory in THEORIES.items()}
        fits["exact"] = bfl.exact(net, data.X, data.y)
        expected = fits["exact"].discrepancy().mean
        for name, own in bfl.agreement(fits, data.X_test, reference="exact").iterrows():
            discrepancy = distance(fits[name].discrepancy().mean, expected)
            row(str(p), name, discrepancy, own.mean_error, own.var_error, own.kernel_error)


def digits(splits, depth=1):
    header(
        "Split", "Theory", "Test mean", "its floor", "Test variance", "Hidden kernel", "its floor"
    )
    net = bfl.MLP(100, depth=depth)
    for seed in range(splits):
        data = bfl.data.digits().split(100, 100, seed=seed).standardized()
        fits = {
            name: theory(net, data.X, data.y)
            for name, theory in THEORIES.items()
            if depth == 1 or name != "order 2"
        }
        fits["network"] = bfl.sample(net, data.X, data.y, X_test=data.X_test, target_ess=1000)
        columns = ["mean_error", "mean_floor", "var_error", "kernel_error", "kernel_floor"]
        for name, own in bfl.agreement(fits, data.X_test).iterrows():
            row(seed, name, *own[columns])


def main():
    tables = {"linear": linear, "digits": digits, "deep": partial(digits, depth=2)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tables", nargs="+", choices=list(tables), default=list(tables))
    parser.add_argument("--splits", type=int, default=3)
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "Adaptation assumes")
    warnings.simplefilter("error", bfl.ConvergenceWarning)
    for name in options.tables:
        tables[name](options.splits)


if __name__ == "__main__":
    main()
