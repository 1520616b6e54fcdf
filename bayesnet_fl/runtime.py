"""The process's precision, threads and compiled programs, while the library computes."""

import gc
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import jax
import scipy.linalg  # noqa: F401  JAX borrows SciPy's LAPACK, which must be loaded to be limited.
from threadpoolctl import threadpool_limits

MEMORY_MAPS, MOST_MEMORY_MAPS = Path("/proc/self/maps"), Path("/proc/sys/vm/max_map_count")


def has_accelerator() -> bool:
    return jax.default_backend() != "cpu"


def usable_cores() -> list[int]:
    # Only Linux can confine a process to some of them.
    if sys.platform == "linux":
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


@contextmanager
def full_products() -> Iterator[None]:
    """Multiply float32 matrices with all their digits, where a GPU would use TensorFloat-32.

    It acts on what is traced inside it. JAX may trace a `custom_jvp` rule later, when the caller
    differentiates, so such a rule must enter it again.
    """
    with jax.default_matmul_precision("highest"):
        yield


@contextmanager
def double_precision() -> Iterator[None]:
    """Let JAX use float64 in this thread. float32 arrays stay float32, at their full accuracy."""
    with jax.enable_x64(True), full_products():
        yield


@cache
def known_options(**options: int | bool) -> dict[str, int | bool]:
    """These options of the compiler, or none if it lacks one: they come and go."""
    try:
        jax.jit(lambda: 0, compiler_options=options).lower().compile()
    except jax.errors.JaxRuntimeError:
        return {}
    return options


def quick_compilation() -> dict[str, int | bool]:
    """Options for a program that runs too seldom to repay the compiler's best effort."""
    return known_options(xla_cpu_use_fusion_emitters=False)


def wide_vectors() -> dict[str, int | bool]:
    """Options for a hot loop. On a CPU, XLA leaves the widest registers unused unless asked."""
    return known_options(xla_cpu_prefer_vector_width=512)


def make_room_for_programs() -> None:
    """Drop JAX's compiled programs once the process has half the memory maps that Linux allows.

    A new shape of problem takes about a thousand, and at the limit XLA aborts the process.
    """
    try:
        used, allowed = MEMORY_MAPS.read_bytes().count(b"\n"), int(MOST_MEMORY_MAPS.read_text())
    except OSError:
        return
    if 2 * used > allowed:
        jax.clear_caches()
        gc.collect()


class _OneBlasThread:
    """Keep BLAS on one thread, since its spinning workers starve the chains.

    The limit is process-wide, so fits that overlap share it, and the last one out lifts it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0

    def __enter__(self) -> None:
        with self._lock:
            if self._users == 0:
                self._limit = threadpool_limits(1, user_api="blas")
            self._users += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                self._limit.restore_original_limits()


one_blas_thread = _OneBlasThread()
