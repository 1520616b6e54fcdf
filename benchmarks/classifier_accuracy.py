"""`BayesianNetworkClassifier` on its defaults, beside three of scikit-learn's on the same folds.

    python benchmarks/classifier_accuracy.py DATA_FOLDER [--tables cancer digits]

Run it on a quiet machine. docs/accuracy.md gives the figures.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
from sklearn import datasets
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.gaussian_process.kernels import RBF
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bayesnet_fl as bfl

FOLDS, TABLES = 5, ("ionosphere", "cancer", "digits")


def load(name, folder):
    if name == "ionosphere":
        rows = np.loadtxt(folder / "ionosphere.data")
        return rows[:, :-1], rows[:, -1].astype(int)
    return {"cancer": datasets.load_breast_cancer, "digits": datasets.load_digits}[name](
        return_X_y=True
    )


def models(X, y):
    """The process tunes its kernel, but for many classes that is too slow."""
    kernel, tuning = 100 * RBF(np.sqrt(X.shape[1])), {} if y.max() == 1 else {"optimizer": None}
    return {
        "network": bfl.estimators.BayesianNetworkClassifier(),
        "logistic": make_pipeline(StandardScaler(), LogisticRegression(max_iter=2000)),
        "process": make_pipeline(StandardScaler(), GaussianProcessClassifier(kernel, **tuning)),
        "boosting": HistGradientBoostingClassifier(random_state=0),
    }


def measure(title, X, y):
    losses, hits, seconds, converged = {}, {}, [], 0
    for train, test in StratifiedKFold(FOLDS, shuffle=True, random_state=0).split(X, y):
        for name, model in models(X, y).items():
            started = time.perf_counter()
            model.fit(X[train], y[train])
            if name == "network":
                seconds.append(time.perf_counter() - started)
                converged += (checks := model.fit_.diagnostics).converged
                print(
                    f"{seconds[-1]:.0f} s, R-hat {checks.r_hat:.3f}, ESS {checks.ess:.0f}",
                    flush=True,
                )
            shares = model.predict_proba(X[test])
            losses.setdefault(name, []).extend(-np.log(shares[np.arange(len(test)), y[test]]))
            hits.setdefault(name, []).extend(shares.argmax(axis=1) == y[test])
    print(
        f"{title}: {converged} of {FOLDS} converged, in {min(seconds):.0f} to {max(seconds):.0f} s"
    )
    for name, own in losses.items():
        lead = np.subtract(own, losses["network"])
        print(
            f"  {name:9} log loss {np.mean(own):.3f} ± {np.std(own) / len(own) ** 0.5:.3f}, "
            f"over the network's {lead.mean():+.3f} ± {lead.std() / len(own) ** 0.5:.3f}, "
            f"accuracy {np.mean(hits[name]):.1%}",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    options = parser.parse_args()
    warnings.simplefilter("ignore", bfl.ConvergenceWarning)  # They are counted.
    for name in options.tables:
        measure(name, *load(name, options.folder))


if __name__ == "__main__":
    main()
