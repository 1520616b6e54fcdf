"""The theories' time and memory, each as a ratio to a peer in the same run.

    python benchmarks/theory_speed.py [--deepbays PYTHON]

PYTHON is the interpreter of an environment with `pip install --no-deps deepbays numpy scipy`.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np

# It imports PyTorch and CuPy, though the class that is timed here uses only NumPy and SciPy.
DEEPBAYS = """
import json, sys, time
from unittest.mock import MagicMock
import numpy as np
for name in ("torch torch.nn torch.nn.functional torch.nn.init torch.optim torch.autograd "
             "torch.backends torch.backends.cudnn torchvision torchvision.transforms "
             "cupy cupy.cuda").split():
    sys.modules[name] = MagicMock()
from deepbays.rkgp import FC_1HL
data, started = np.load(sys.argv[1]), time.perf_counter()
theory = FC_1HL(N1=int(data["width"]), T=float(data["noise"]))
theory.preprocess(data["X"], data["y"])
theory.optimize()
theory.predict(data["X"][:1])
print(json.dumps([time.perf_counter() - started, theory.optQ]))
"""


def seconds(function, repeats=5):
    """The median, after one call that compiles."""
    times = []
    for _ in range(repeats + 1):
        started = time.perf_counter()
        function()
        times.append(time.perf_counter() - started)
    return np.median(times[1:])


def output_of(*command):
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def scaling(deepbays):
    import jax

    import bayesnet_fl as bfl

    net, data = bfl.MLP(500), bfl.data.ising(n_train=2000, n_test=0, dim=200, p=0.6, seed=0)
    with jax.enable_x64(True):
        floor = seconds(lambda: np.linalg.eigh(np.asarray(net.kernel(data.X))))
    ours = seconds(lambda: bfl.kernel_scaling(net, data.X, data.y))
    Q = bfl.kernel_scaling(net, data.X, data.y).readout_norm
    print(f"Kernel and eigendecomposition at P = 2,000: {floor:.2f} s")
    print(f"kernel_scaling: {ours:.2f} s, {ours / floor:.2f} times that; Q = {Q:.8f}")
    if deepbays:
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder) / "task.npz"
            np.savez(file, X=data.X, y=data.y, width=net.width, noise=net.noise)
            theirs, Q = output_of(deepbays, "-c", DEEPBAYS, file)
        print(f"deepbays: {theirs:.2f} s, {theirs / ours:.1f} times ours; Q = {Q:.8f}")


def whole_call(fitter, seed):
    """In a process of its own, so that it pays for its compilation and has its own peak."""
    import bayesnet_fl as bfl

    data, fit = bfl.data.digits().split(200, 20).standardized(), getattr(bfl, fitter)
    options = {"X_test": data.X_test} if fitter == "sample" else {}
    warnings.filterwarnings("ignore", "Adaptation assumes")
    warnings.simplefilter("error", bfl.ConvergenceWarning)
    started = time.perf_counter()
    fit(bfl.MLP(200), data.X, data.y, seed=seed, **options).predict(data.X_test)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    print(json.dumps([time.perf_counter() - started, peak]))


def adaptation():
    runs = [
        [output_of(sys.executable, __file__, "--only", fitter, str(seed)) for fitter in FITTERS]
        for seed in range(3)
    ]
    (sampling, _), (ours, peak) = np.median(runs, axis=0)
    print(f"sample at P = N = 200, to ESS 400: {sampling:.1f} s")
    print(f"kernel_adaptation: {ours:.1f} s, {ours / sampling:.2f} times that; {peak:,.0f} MB")


FITTERS = ("sample", "kernel_adaptation")

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--deepbays", metavar="PYTHON")
    parser.add_argument("--only", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.only:
        whole_call(options.only[0], int(options.only[1]))
    else:
        adaptation()
        scaling(options.deepbays)
