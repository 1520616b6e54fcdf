"""The cavity theory beside the sampled network, on digits with erf neurons.

    python benchmarks/cavity.py [--tables accuracy widths evidence]

Times are those of whole calls, with compilation. Run it on a quiet machine.
"""

import argparse
import resource
import time
import warnings

import jax

import bayesnet_fl as bfl


def timed(fitter, *arguments, **options):
    jax.clear_caches()
    started = time.perf_counter()
    fit = fitter(*arguments, **options)
    return fit, f"{time.perf_counter() - started:.0f}{'' if fit.diagnostics.converged else '†'}"


def digits(points, seed=0):
    return bfl.data.digits().split(points, 100, seed=seed).standardized()


def both(width, data, **options):
    """The cells of a row: each distance with its floor, and then the times."""
    net = bfl.MLP(width)
    cavity, ours = timed(bfl.cavity, net, data.X, data.y)
    network, peer = timed(bfl.sample, net, data.X, data.y, X_test=data.X_test, **options)
    row = bfl.agreement({"network": network, "cavity": cavity}, data.X_test).iloc[0]
    names = "mean", "var", "kernel"
    cells = [f"{row[f'{name}_error']:.1%} ({100 * row[f'{name}_floor']:.1f})" for name in names]
    return " | ".join([*cells, ours, peer])


def accuracy():
    print("| Split | Mean | Variance | Hidden kernel | Cavity, s | Sampler, s |")
    for seed in range(3):
        print(f"| {seed} | {both(100, digits(100, seed), target_ess=1000)} |", flush=True)


def widths():
    print("| Width | Mean | Variance | Hidden kernel | Cavity, s | Sampler, s |")
    for width in 1000, 10_000:
        print(f"| {width:,} | {both(width, digits(100), keep=64)} |", flush=True)


def evidence():
    print("| P = N | Noise | Network | Cavity | Scaling | NNGP |")
    for size, noise in (40, 0.1), (100, 0.01):
        net, data, cells = bfl.MLP(size, noise=noise), digits(size), []
        for fitter in bfl.sample, bfl.cavity, bfl.kernel_scaling, bfl.nngp:
            own = fitter(net, data.X, data.y).log_evidence(max_seconds=1.2 * size)
            cells.append(f"{own.value:.2f} ± {own.se:.2f}{'' if own.converged else '†'}")
        print(f"| {size} | {noise} | {' | '.join(cells)} |", flush=True)


def main():
    tables = {own.__name__: own for own in (accuracy, widths, evidence)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tables", nargs="+", choices=list(tables), default=list(tables))
    warnings.simplefilter("ignore", bfl.ConvergenceWarning)  # † marks them.
    for name in parser.parse_args().tables:
        tables[name]()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
        print(f"Peak memory so far: {peak:,.0f} MB", flush=True)


if __name__ == "__main__":
    main()
