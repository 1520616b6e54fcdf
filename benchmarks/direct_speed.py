"""Effective draws a second of Q, the squared readout norm: `direct` beside `langevin`.

    python benchmarks/direct_speed.py

The settings are those of Fig. 9.1 of Helias et al. (2026), whose "p = 0.1" has two readings.
"""

import warnings

import bayesnet_fl as bfl
from bayesnet_fl.mcmc.convergence import mean_error, mixing

NET = bfl.MLP(100, activation="linear", g_in=0.5, g_out=0.5, noise=0.01)
# Enough for an estimate of the effective draws of Q, if not for convergence.
DRAWS = {"direct": 2500, "langevin": 100}


def measure(data, method):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bfl.ConvergenceWarning)
        fit = bfl.sample(NET, data.X, data.y, method=method, draws=DRAWS[method], warmup=30)
    Q = fit.to_arviz()["posterior"]["readout_norm"].to_numpy()
    rate = mixing(Q).ess / fit.diagnostics.seconds["sampling"]
    return rate, f"{rate:,.1f} | {Q.mean():.4f} ± {mean_error(Q):.4f}"


def main():
    print("| p | Exact Q | `direct` | its Q | `langevin` | its Q | Ratio |\n" + "|---" * 7 + "|")
    for p in (0.6, 0.1):
        data = bfl.data.ising(n_train=80, n_test=0, dim=200, p=p, seed=0)
        (fast, first), (slow, second) = (measure(data, method) for method in DRAWS)
        exact = bfl.exact(NET, data.X, data.y).readout_norm
        print(f"| {p} | {exact:.4f} | {first} | {second} | {fast / slow:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
