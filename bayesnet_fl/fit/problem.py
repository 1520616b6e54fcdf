"""The network and training data that every fitter takes, checked once."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesnet_fl.checks import as_inputs, as_labels, check_memory
from bayesnet_fl.networks.base import Network, check_network


@dataclass(frozen=True, eq=False)
class Problem:
    net: Network
    X: np.ndarray
    y: np.ndarray

    @classmethod
    def checked(cls, net: Any, X: Any, y: Any, *, hyperpriors: bool = False) -> "Problem":
        check_network(net)
        if not hyperpriors:
            net.check_fixed("A theory")
        inputs = as_inputs("X", X)
        net.check_inputs("X", inputs.shape)
        return cls(net, inputs, as_labels("y", y, len(inputs)))

    @property
    def label_matrix(self) -> np.ndarray:
        """The labels as (points, outputs), whatever shape they came in."""
        return self.y.reshape(len(self.y), -1)

    @property
    def outputs(self) -> int:
        return self.label_matrix.shape[1]

    def check_kernels_fit(self, copies: int = 6) -> None:
        check_memory(
            8 * copies * len(self.X) ** 2,
            f"A kernel on {len(self.X):,} training points",
            "Use fewer points, or `bfl.sample`, whose memory grows as points × width.",
        )
