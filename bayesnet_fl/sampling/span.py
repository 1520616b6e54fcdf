"""The span of the training inputs, outside which first-layer weights keep their prior."""

import numpy as np


class InputSpan:
    """Coordinates in which a network with fewer inputs has the same training likelihood."""

    def __init__(self, X: np.ndarray, *, reduce: bool = True) -> None:
        self._features = X.shape[1]
        basis = _row_space(X, np.linalg.norm(X)) if reduce else None
        self._basis = basis if basis is not None and 0 < len(basis) < self._features else None
        self.inputs = X if self._basis is None else self._coordinates(X, self._basis)

    def extended(self, X_new: np.ndarray) -> np.ndarray:
        """Coordinates of new inputs: those in the span, then the fewest that hold the rest."""
        if self._basis is None:
            return X_new
        outside = X_new - X_new @ self._basis.T @ self._basis
        basis = np.concatenate([self._basis, _row_space(outside, np.linalg.norm(X_new))])
        return self._coordinates(X_new, basis)

    def full_weights(self, weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Complete (…, rank, neurons) to (…, features, neurons) with a draw from the prior."""
        if self._basis is None:
            return weights
        basis = self._basis.astype(weights.dtype)
        shape = (*weights.shape[:-2], self._features, weights.shape[-1])
        prior = rng.standard_normal(shape, dtype=weights.dtype)
        return prior + basis.T @ (weights - basis @ prior)

    def _coordinates(self, X: np.ndarray, basis: np.ndarray) -> np.ndarray:
        # The network divides by the root of its fan-in, which has shrunk.
        return X @ basis.T * np.sqrt(len(basis) / self._features)


def _row_space(X: np.ndarray, size: np.floating) -> np.ndarray:
    """Orthonormal rows spanning those of X, but for what is rounding error next to `size`."""
    _, singular_values, rows = np.linalg.svd(X, full_matrices=False)
    return rows[singular_values > max(X.shape) * np.finfo(float).eps * size]
