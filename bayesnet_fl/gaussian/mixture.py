"""What every fit knows of the noiseless output at some rows."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

# Rows are handled in blocks of about this many numbers, to bound temporary memory.
BLOCK_NUMBERS = 2**21


@dataclass(frozen=True, eq=False)
class Mixture:
    """The noiseless output at each row, as a mixture of Gaussians. A closed form has one.

    Attributes:
        means: (components, rows, outputs).
        variances: (components, rows, 1) if all outputs share them, else one along each of `axes`.
        weights: (components,), summing to 1.
        mean_se: Monte Carlo error of the mixture's mean.
        var_se: Monte Carlo error of its variance.
        n_draws: The Monte Carlo draws behind it.
        noise: Each component's label noise, if that was inferred.
        axes: For correlated outputs, the orthogonal columns along which they are independent.
    """

    means: np.ndarray
    variances: np.ndarray
    weights: np.ndarray
    mean_se: np.ndarray | float = 0.0
    var_se: np.ndarray | float = 0.0
    n_draws: int = 0
    noise: np.ndarray | None = None
    axes: np.ndarray | None = None

    @classmethod
    def gaussian(cls, mean: np.ndarray, variance: np.ndarray) -> "Mixture":
        return cls(mean[None], variance[None, :, None], np.ones(1))

    def blocks(self) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Yield rows, with their components' means and each output's variances, in float64."""
        components, rows, outputs = self.means.shape
        size = max(1, BLOCK_NUMBERS // (components * outputs))
        for start in range(0, rows, size):
            block = slice(start, start + size)
            variances = self.variances[:, block].astype(float)
            if self.axes is not None:
                variances = variances @ self.axes.T**2
            yield block, self.means[:, block].astype(float), variances
