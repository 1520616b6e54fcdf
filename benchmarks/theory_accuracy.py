"""How far each theory is from the sampled network on the digits task, over several splits.

python benchmarks/theory_accuracy.py [--splits 5]
"""

import argparse

import bayesnet_fl as bfl

THEORIES = {"nngp": bfl.nngp, "scaling": bfl.kernel_scaling, "adaptation": bfl.kernel_adaptation}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--splits", type=int, default=5)
    splits = parser.parse_args().splits

    print("| Split | Mean: NNGP | scaling | adaptation | Kernel: NNGP | adaptation | Ratio |")
    print("|---|---|---|---|---|---|---|")
    net = bfl.MLP(100)
    for seed in range(splits):
        data = bfl.data.digits().split(100, 100, seed=seed).standardized()
        fits = {name: theory(net, data.X, data.y) for name, theory in THEORIES.items()}
        fits["network"] = bfl.sample(
            net, data.X, data.y, X_test=data.X_test, target_ess=2000, keep=8000
        )
        table = bfl.agreement(fits, data.X_test)
        if not table["converged"].all():
            raise SystemExit(f"Split {seed} did not converge.")
        kernel = table.loc[["nngp", "adaptation"], "kernel_error"]
        cells = " | ".join(f"{error:.1%}" for error in [*table["mean_error"], *kernel])
        print(f"| {seed} | {cells} | {kernel['adaptation'] / kernel['nngp']:.2f} |", flush=True)


if __name__ == "__main__":
    main()
