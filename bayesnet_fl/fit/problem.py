"""The network and training data that every fitter takes, checked once."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bayesnet_fl.checks import as_inputs, as_labels, column_names
from bayesnet_fl.fit.scale_check import scale_mismatches
from bayesnet_fl.gaussian.process import GaussianProcess
from bayesnet_fl.memory import check_memory
from bayesnet_fl.networks.base import Network, check_network


@dataclass(frozen=True, eq=False)
class Problem:
    net: Network
    X: np.ndarray
    y: np.ndarray
    # Those of a DataFrame's columns.
    names: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        vars(self)["net"] = self.net.for_inputs(self.X)

    @classmethod
    def checked(
        cls,
        net: Any,
        X: ArrayLike,
        y: ArrayLike,
        *,
        hyperpriors: bool = False,
        any_scale: bool = False,
    ) -> "Problem":
        check_network(net)
        if not hyperpriors:
            net.check_fixed("A theory")
        inputs = as_inputs("X", X)
        net.check_inputs("X", inputs.shape)
        labels = as_labels("y", y, len(inputs))
        if not any_scale and (mismatches := scale_mismatches(net, inputs, labels)):
            warnings.warn(
                f"The data's scale is far from the prior's: {'; '.join(mismatches)}. Use "
                "`bfl.data.Data(X, y).standardized()`, or `bfl.tune`.",
                stacklevel=3,
            )
        return cls(net, inputs, labels, column_names(X))

    @property
    def label_matrix(self) -> np.ndarray:
        """The labels as (points, outputs), whatever shape they came in."""
        return self.y.reshape(len(self.y), -1)

    @property
    def outputs(self) -> int:
        return self.label_matrix.shape[1]

    def process(self, kernel: np.ndarray) -> GaussianProcess:
        """The posterior of an output with this kernel on the training inputs."""
        return self.net.label_model.process(kernel, self.label_matrix)

    def check_kernels_fit(self, copies: int = 6) -> None:
        check_memory(
            8 * copies * len(self.X) ** 2,
            f"A kernel on {len(self.X):,} training points",
            "Use fewer points, or `bfl.sample`, whose memory grows as points × width.",
        )
