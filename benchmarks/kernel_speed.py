"""NNGP kernels beside neural-tangents 0.6.5, in float64. Each measurement has its own process.

neural-tangents needs an environment of its own:

    python3 -m venv nt
    nt/bin/pip install jax==0.4.26 jaxlib==0.4.26 'numpy<2' 'scipy<1.13' frozendict absl-py
    nt/bin/pip install --no-deps neural-tangents==0.6.5
    python benchmarks/kernel_speed.py DATA_FOLDER nt/bin/python
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
import types
from pathlib import Path

import jax
import numpy as np

G, G_BIAS = 1.5, 0.1
# Activation, depth and images.
CASES = {"mlp": ("relu", 10, 5000), "convnet": ("relu", 3, 500), "tanh": ("tanh", 3, 200)}
# The peer integrates tanh on a grid of this many points a side. The last serves as the truth.
DEGREES, CHECKED_IMAGES = (15, 20, 25, 30, 40, 50, 60, 80, 100, 200), 40
# Without batches, the peer's intermediate arrays take several GB.
PEER_BATCHES = {"mlp": (0, 500), "convnet": (0, 50), "tanh": (0, 50)}


def images(folder, case):
    table = np.loadtxt(Path(folder) / "mnist_5k.csv.gz", delimiter=",")
    X = np.random.default_rng(0).permutation(table[:, :-1])[: CASES[case][2]]
    X /= np.sqrt(np.mean(X**2, axis=1, keepdims=True))
    return X.reshape(-1, 28, 28, 1) if case == "convnet" else X


def our_kernel(case):
    import bayesnet_fl as bfl

    activation, depth, _ = CASES[case]
    kind = bfl.ConvNet if case == "convnet" else bfl.MLP
    variances = {"g_in": G, "g_hidden": G, "g_out": G, "g_bias": G_BIAS}
    return kind(1, depth=depth, activation=activation, **variances).kernel


def peer_kernel(case, degree=0, batch=0):
    # That module needs TensorFlow.
    sys.modules["neural_tangents.experimental"] = types.ModuleType("experimental")
    import neural_tangents as nt
    from neural_tangents import stax

    scales = {"W_std": G**0.5, "b_std": G_BIAS**0.5}
    phi = stax.ElementwiseNumerical(jax.numpy.tanh, degree) if case == "tanh" else stax.Relu()
    layer = stax.Dense(1, **scales)
    if case == "convnet":
        layer = stax.Conv(1, (3, 3), padding="SAME", **scales)
    layers = [layer, phi] * CASES[case][1] + [stax.Flatten()] * (case == "convnet")
    kernel = stax.serial(*layers, stax.Dense(1, **scales))[2]
    kernel = nt.batch(kernel, batch, device_count=0) if batch else jax.jit(kernel, static_argnums=2)
    return lambda X: kernel(X, None, "nngp")


def measure(case, peer, inputs, results):
    """The median of three calls after the first, which compiles."""
    jax.config.update("jax_enable_x64", True)
    X, seconds = np.load(inputs), []
    if peer == "degrees":
        np.save(results, [peer_kernel(case, degree)(X[:CHECKED_IMAGES]) for degree in DEGREES])
        return {}
    kernel = our_kernel(case) if peer is None else peer_kernel(case, *peer)
    for _ in range(4):
        started = time.perf_counter()
        corner = np.asarray(kernel(X))[:CHECKED_IMAGES, :CHECKED_IMAGES].copy()
        seconds.append(time.perf_counter() - started)
    np.save(results, corner)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    return {"first": seconds[0], "seconds": float(np.median(seconds[1:])), "peak": peak}


def compare(folder, case, peer_python, scratch):
    inputs, results = f"{scratch}/inputs.npy", f"{scratch}/results.npy"
    np.save(inputs, images(folder, case))

    def run(python, peer):
        job = json.dumps([case, peer, inputs, results])
        command = [python, "-W", "ignore", __file__, folder, python, "--job", job]
        output = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
        return json.loads(output), np.load(results)

    (ours, our_values), degree = run(sys.executable, None), 0
    if case == "tanh":
        *coarser, truth = run(peer_python, "degrees")[1]
        errors = [np.abs(values / truth - 1).max() for values in (our_values, *coarser)]
        enough = [d for d, error in zip(DEGREES, errors[1:], strict=False) if error <= errors[0]]
        degree = enough[0] if enough else DEGREES[-2]
        print(f"tanh: our error {errors[0]:.0e}, and the peer's by degree:")
        print(", ".join(f"{d}: {e:.0e}" for d, e in zip(DEGREES, errors[1:], strict=False)))
    batches = PEER_BATCHES[case][degree > 30 :]
    runs = [run(peer_python, [degree, batch]) for batch in batches]
    peer, peer_values = min(runs, key=lambda run: run[0]["seconds"])
    print(
        f"| {case} | {ours['seconds']:.3g} | {peer['seconds']:.3g} "
        f"| {peer['seconds'] / ours['seconds']:.1f} | {ours['first']:.1f} | {peer['first']:.1f} "
        f"| {ours['peak']:,.0f} | {peer['peak']:,.0f} "
        f"| {np.abs(our_values / peer_values - 1).max():.0e} |",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", help="The folder that holds mnist_5k.csv.gz.")
    parser.add_argument("peer_python", help="The Python of neural-tangents' environment.")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--job", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.job:
        print(json.dumps(measure(*json.loads(arguments.job))))
        return
    print("| Case | Ours, s | Peer | Ratio | First call, s | Peer | Peak, MB | Peer | Difference |")
    for case in arguments.cases:
        with tempfile.TemporaryDirectory() as scratch:
            compare(arguments.folder, case, arguments.peer_python, scratch)


if __name__ == "__main__":
    main()
