"""Inputs that are nearly copies of each other. The data cannot tell which of them matters."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import orth
from scipy.sparse import coo_array, vstack
from scipy.sparse.csgraph import connected_components

from bayesnet_fl.fit.inputs import Input, inputs_of

if TYPE_CHECKING:
    from bayesnet_fl.fit.base import Fit

# Of their ranks. In few rows it must be higher, or unrelated inputs would reach it by chance.
LEAST_CORRELATION = 0.9
MOST_ROWS, INPUTS_AT_ONCE = 2048, 512


class Bundle(NamedTuple):
    """An input and its near copies, which change together."""

    inputs: list[Input]

    @property
    def name(self) -> str:
        return " + ".join(own.column.name for own in self.inputs)

    @property
    def features(self) -> np.ndarray:
        return np.r_[tuple(own.features for own in self.inputs)]


def bundles_of(fit: "Fit", X: np.ndarray) -> list[Bundle]:
    """Among the rows `X`, in any units. Every input is in one."""
    inputs, rows = inputs_of(fit), np.random.RandomState(0).permutation(len(X))[:MOST_ROWS]
    X = X[rows].reshape(len(rows), -1)
    bases = [_basis(own, X) for own in inputs]
    sizes, whole = np.array([basis.shape[1] for basis in bases]), np.hstack(bases)
    starts = np.cumsum(sizes) - sizes
    # Fisher's z of unrelated inputs is normal, and the largest of many pairs' is about this.
    by_chance = (np.sqrt(4 * np.log(len(inputs))) + 2) / np.sqrt(max(len(X) - 3, 1))
    least = min(max(LEAST_CORRELATION, np.tanh(by_chance)), 1 - 1e-9) if len(X) > 5 else np.inf
    links = []
    for start in range(0, len(inputs), INPUTS_AT_ONCE):
        some = slice(start, start + INPUTS_AT_ONCE)
        # The sum of two inputs' squared canonical correlations, which suits categories too.
        squares = np.add.reduceat((np.hstack(bases[some]).T @ whole) ** 2, starts, axis=1)
        squares = np.add.reduceat(squares, starts[some] - starts[start], axis=0)
        links.append(coo_array(squares > least**2 * np.maximum(sizes[some, None], sizes)))
    count, labels = connected_components(vstack(links), directed=False)
    found = [Bundle([]) for _ in range(count)]
    for label, own in zip(labels, inputs, strict=True):
        found[label].inputs.append(own)
    return found


def _basis(own: Input, X: np.ndarray) -> np.ndarray:
    """Orthonormal columns that span its centred ranks. A constant input gets one of zeros."""
    values = X[:, own.features]
    ranks = pd.DataFrame(values if own.column.categories else values[:, :1]).rank().to_numpy()
    basis = orth(ranks - ranks.mean(axis=0), rcond=1e-9)
    return basis if basis.size else np.zeros((len(X), 1))
