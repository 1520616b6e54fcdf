"""Numbers and kernels that come with their Monte Carlo error."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


@dataclass(frozen=True)
class Estimate:
    """A number, its standard error (zero if it is deterministic), and how it was found."""

    value: float
    se: float
    method: str
    converged: bool = True


class Effort(NamedTuple):
    """When a Monte Carlo estimate may stop."""

    target_se: float
    max_seconds: float


class KernelEstimate(NamedTuple):
    """A kernel, and the Frobenius norm of its Monte Carlo error."""

    kernel: np.ndarray
    error: float = 0.0
