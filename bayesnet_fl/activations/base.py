"""What every activation offers."""

from abc import ABC, abstractmethod

from jax import Array


class Activation(ABC):
    """An elementwise function φ, with its average over a pair of Gaussian preactivations."""

    @abstractmethod
    def __call__(self, h: Array) -> Array: ...

    @abstractmethod
    def average(self, q1: Array, q2: Array, c: Array) -> Array:
        """Return ⟨φ(u)φ(v)⟩ for centred Gaussians with variances q1, q2 and covariance c.

        The arguments broadcast. Values and gradients stay finite at correlation ±1 and at
        variance 0.
        """

    @property
    def rough(self) -> "Activation":
        """A near relative whose average is far cheaper, for a first search. By default, itself."""
        return self
