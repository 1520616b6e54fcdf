"""A sweep on two workers with a core each, against one worker on one core. It needs Linux.

Each run is a whole command, which starts its cluster and has no compiled programs to begin with.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

# The `digits` task of the sampler's benchmark.
EXPERIMENT = f"""
version = 1
seeds = {list(range(24))}
data = {{ source = "digits", train = 100, test = 100 }}
network = {{ width = 100, g_in = 1, g_out = 1, g_bias = 0, noise = 0.01 }}
fits = {{ network = {{ chains = 1 }}, nngp = {{}} }}
report.curves = ["mean_error"]
"""


def seconds(folder, workers):
    cores, out = sorted(os.sched_getaffinity(0))[:workers], folder / str(workers)
    words = ["run", folder / "sweep.toml", "--out", out, "--workers", str(workers)]
    started = time.perf_counter()
    finished = subprocess.run(
        [sys.executable, "-m", "bayesnet_fl", *words],
        env=os.environ | {"JAX_COMPILATION_CACHE_DIR": str(folder / f"cache_{workers}")},
        preexec_fn=lambda: os.sched_setaffinity(0, cores),
        capture_output=True,
        text=True,
    )
    if finished.returncode not in (0, 3):
        sys.exit(finished.stderr)
    return time.perf_counter() - started


def main():
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "sweep.toml").write_text(EXPERIMENT)
        one, two, again = (seconds(folder, workers) for workers in (1, 2, 2))
        tables = {(folder / name / "results.csv").read_text() for name in "12"}
    print("| One worker, s | Two | Ratio | Rerun, s | The same table |")
    print(f"| {one:.0f} | {two:.0f} | {one / two:.2f} | {again:.1f} | {len(tables) == 1} |")


if __name__ == "__main__":
    main()
