"""Where gradient flow on a squared loss ends, for a model that is linear in its weights.

With tangent kernel Θ and a first output f₀ ~ N(0, K) (Lee et al., 2019):

    f = f₀* + A(y − f₀),   A = Θ*Θ⁺,   var = K** − 2AK*ᵀ + AKAᵀ

The flow never moves along a null vector of Θ, hence the pseudo-inverse. Weights on the rows' losses
matter only then: they decide which point of Θ's range is nearest to the labels.
"""

import numpy as np

from bayesnet_fl.gaussian.process import covariance_root

# An eigenvalue within this factor of the rounding error has too few correct digits.
RESOLVED = 100


class GradientFlow:
    """From Θ and K on the training inputs, and labels of shape (points, outputs).

    Attributes:
        rank: Of Θ, to rounding error.
        is_resolved: Whether every eigenvalue is either zero or well clear of the rounding error.
    """

    def __init__(
        self,
        tangent: np.ndarray,
        kernel: np.ndarray,
        y: np.ndarray,
        sample_weight: np.ndarray | None = None,
    ) -> None:
        eigenvalues, vectors = np.linalg.eigh(tangent)
        rounding = 4 * len(y) * np.finfo(float).eps * eigenvalues[-1]
        moves = eigenvalues > rounding
        self._rates, self._moving = eigenvalues[moves], vectors[:, moves]
        self._still, self._kernel, self._y = vectors[:, ~moves], kernel, y
        self.rank = len(self._rates)
        self.is_resolved = bool(np.all(self._rates > RESOLVED * rounding))
        # What the flow leaves of an error e is `_left @ _still.T @ e`.
        self._left, self._taken = self._still, self._moving.T
        if sample_weight is not None:
            spread = self._still / sample_weight[:, None]
            self._left = np.linalg.solve(self._still.T @ spread, spread.T).T
            self._taken = self._taken - self._taken @ self._left @ self._still.T

    def predict(
        self, tangent: np.ndarray, cross: np.ndarray, diagonal: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Means (new, outputs) and variances (new,), from Θ*, K* and diag K**."""
        A = self._smoother(tangent)
        variances = diagonal + np.sum(A * (A @ self._kernel - 2 * cross), axis=1)
        return A @ self._y, np.maximum(variances, 0)

    def draw(
        self,
        tangent: np.ndarray,
        cross: np.ndarray,
        kernel: np.ndarray,
        n: int,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Joint draws (n, new, outputs), from Θ*, K* and the whole of K**."""
        A = self._smoother(tangent)
        root = covariance_root(kernel - cross @ A.T + A @ (self._kernel @ A.T - cross.T))
        return A @ self._y + root @ rng.standard_normal((n, len(A), self._y.shape[1]))

    def training_covariance(self) -> np.ndarray:
        """Of the part of f₀ that the flow leaves in place."""
        still = self._still
        return self._left @ (still.T @ self._kernel @ still) @ self._left.T

    def held_out(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's mean and variance after a flow on the other rows.

        Its error is R(y − f₀), where R is (Θ + λ)⁻¹ with each row divided by its diagonal entry.
        As λ → 0, the null space takes over in every row that has a part in it.
        """
        null, inverse = self._left @ self._still.T, (self._taken.T / self._rates) @ self._taken
        parts = np.sum(self._still**2, axis=1, keepdims=True)
        R = np.where(parts > len(null) * np.finfo(float).eps, null, inverse)
        R /= np.diag(R).copy()[:, None]
        return self._y - R @ self._y, np.maximum(np.sum(R @ self._kernel * R, axis=1), 0)

    def _smoother(self, tangent: np.ndarray) -> np.ndarray:
        return (tangent @ self._moving / self._rates) @ self._taken
