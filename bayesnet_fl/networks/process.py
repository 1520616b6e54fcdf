"""A Gaussian process that is given by its kernel, and has no finite network behind it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from scipy.spatial.distance import cdist

from bayesnet_fl.checks import as_nonnegative, as_positive
from bayesnet_fl.networks.base import Network

KernelFunction = Callable[[np.ndarray, np.ndarray], Any]


@dataclass(frozen=True)
class LinearKernel:
    """g·x·x′/d, of a linear model whose d weights have the variance g/d."""

    g: float = 1.0

    def __post_init__(self) -> None:
        vars(self).update(g=as_positive("g", self.g))

    def __call__(self, X1: Any, X2: Any) -> np.ndarray:
        return self.g * np.inner(X1, X2) / np.shape(X1)[1]


@dataclass(frozen=True)
class RBFKernel:
    """g·exp(−‖x − x′‖²/(2·length²)). At length 0, only equal inputs are correlated."""

    length: float = 1.0
    g: float = 1.0

    def __post_init__(self) -> None:
        vars(self).update(length=as_nonnegative("length", self.length), g=as_positive("g", self.g))

    def __call__(self, X1: Any, X2: Any) -> np.ndarray:
        squares = cdist(X1, X2, "sqeuclidean")
        return self.g * (np.exp(-squares / (2 * self.length**2)) if self.length else squares == 0)


KERNELS: dict[str, Callable[..., KernelFunction]] = {
    kind.__name__: kind for kind in (LinearKernel, RBFKernel)
}


@dataclass(frozen=True, repr=False, kw_only=True)
class Process(Network):
    """What the fit of a plain Gaussian process has for a network: a kernel and the noise."""

    width: int | tuple[int, ...] = 1
    function: KernelFunction

    def kernel(self, X1: Any, X2: Any = None) -> Any:
        X2 = X1 if X2 is None else X2
        values = np.array(self.function(X1, X2), float)
        if values.shape != (len(X1), len(X2)):
            raise ValueError(
                f"`kernel(X1, X2)` must give one value for each pair of rows, {len(X1)} by "
                f"{len(X2)}, but its result has shape {values.shape}."
            )
        if not np.isfinite(values).all():
            raise ValueError("`kernel(X1, X2)` gives NaN or infinite values at these inputs.")
        return values

    def hidden_layers(self, X: Any) -> NoReturn:
        raise ValueError(
            "A process that is given by its kernel has no neurons. Fit it with "
            "`bfl.foundations.gaussian_process`, or describe a network such as `bfl.MLP(100)`."
        )

    def hidden_kernels(self, X1: Any, X2: Any) -> NoReturn:
        self.hidden_layers(X1)

    def __repr__(self) -> str:
        return f"Process({self.function!r}, noise={self.noise!r})"
