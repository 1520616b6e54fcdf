"""The probability that each of several noisy outputs is the largest."""

import numpy as np

# The Monte Carlo error of a probability is then at most 0.008.
DRAWS = 4096
BLOCK_NUMBERS = 2**21


def winning_shares(
    means: np.ndarray,
    deviations: np.ndarray,
    weights: np.ndarray,
    axes: np.ndarray | None,
    shift: np.ndarray,
    scale: np.ndarray,
) -> np.ndarray:
    """For a mixture as in `Mixture`, with the noise in its `deviations`: (rows, outputs).

    All rows share their random numbers, so a row's result does not depend on the others.
    """
    _, rows, outputs = means.shape
    normals = np.random.default_rng(0).standard_normal((DRAWS // 2, 1, outputs))
    normals = np.concatenate([normals, -normals])
    levels = (np.arange(DRAWS // 2) + 0.5) / (DRAWS // 2)
    components = np.tile(np.searchsorted(np.cumsum(weights), levels), 2)
    shares, size = np.empty((rows, outputs)), max(BLOCK_NUMBERS // normals.size, 1)
    for start in range(0, rows, size):
        block = slice(start, start + size)
        errors = deviations[components, block] * normals
        labels = means[components, block] + (errors if axes is None else errors @ axes.T)
        winners = np.argmax(shift + scale * labels, axis=2)
        shares[block] = np.mean(winners[..., None] == np.arange(outputs), axis=0)
    return shares
