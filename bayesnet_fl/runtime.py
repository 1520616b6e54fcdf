"""Settings that hold while the library computes, and are put back afterwards."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import jax
import scipy.linalg  # noqa: F401  JAX borrows SciPy's LAPACK, which must be loaded to be limited.
from threadpoolctl import threadpool_limits


@contextmanager
def double_precision() -> Iterator[None]:
    """Let JAX use float64 in this thread. float32 arrays stay float32, at their full accuracy."""
    with jax.enable_x64(True), jax.default_matmul_precision("highest"):
        yield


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
