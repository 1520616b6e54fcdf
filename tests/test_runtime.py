import subprocess
import sys

import pytest

# In a process of its own, so that the other tests keep their compiled programs.
SCRIPT = """
import sys, pathlib, jax, numpy as np
from bayesnet_fl import runtime

def maps_after_making_room(allowed):
    runtime.MOST_MEMORY_MAPS = pathlib.Path(sys.argv[1])
    runtime.MOST_MEMORY_MAPS.write_text(str(allowed))
    runtime.make_room_for_programs()
    return len(runtime.MEMORY_MAPS.read_text().splitlines())

program = jax.jit(lambda x: 2 * x)
program(1.0)
first = maps_after_making_room(10**9)
for size in range(2, 32):
    program(np.ones(size))
print(first, maps_after_making_room(10**9), maps_after_making_room(first))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has the limit")
def test_compiled_programs_are_dropped_only_when_memory_maps_run_short(tmp_path):
    printed = subprocess.check_output([sys.executable, "-c", SCRIPT, tmp_path / "limit"], text=True)
    first, roomy, crowded = map(int, printed.split())
    assert roomy > first + 60
    assert crowded < roomy - 60
