"""The interface that the sampled network and every theory share."""

import os
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from bayesnet_fl.checks import (
    as_count,
    as_inputs,
    as_positive,
    as_seed,
    as_time_limit,
    check_memory,
)
from bayesnet_fl.data.scaling import Scaling
from bayesnet_fl.fit import archive, arviz_adapter
from bayesnet_fl.fit.diagnostics import Diagnostics
from bayesnet_fl.fit.prediction import Mixture, Prediction
from bayesnet_fl.fit.problem import Problem
from bayesnet_fl.networks import Network

# Arrays by ArviZ group and variable, each with the names of its axes.
Groups = dict[str, dict[str, tuple[tuple[str, ...], np.ndarray]]]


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


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Fit(ABC):
    """A network's posterior, sampled or according to a theory.

    A subclass computes in the units of its `problem`. The fields that it adds must be arrays or
    dictionaries of arrays; they are what `save` stores.

    Attributes:
        diagnostics: Whether it converged, and how well.
        options: The fitter's settings, with automatic choices filled in.
        feature_names: The input columns' names, if the fit came from a table.
        target_name: The target column's name, likewise.
    """

    problem: Problem
    diagnostics: Diagnostics
    options: dict[str, Any] = field(default_factory=dict)
    # Set when the data were standardised for the fit: inputs and answers are then in the
    # original units.
    scaling: Scaling | None = None
    feature_names: tuple[str, ...] | None = None
    target_name: str | None = None

    # Identifies the subclass in saved files, so it must never change.
    KIND: ClassVar[str]

    @abstractmethod
    def _mixture(self, X: np.ndarray) -> Mixture: ...

    @abstractmethod
    def _draw(self, X: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
        """Joint draws, (n, rows, outputs)."""

    @abstractmethod
    def _hidden_kernel(self, layer: int) -> KernelEstimate:
        """`layer` counts from 0."""

    @abstractmethod
    def output_kernel(self) -> np.ndarray:
        """The kernel that the outputs are conditioned with, on the training inputs."""

    @property
    @abstractmethod
    def readout_norm(self) -> float:
        """Q, the readout weights' squared norm per output: its posterior mean or theory's value."""

    @property
    def net(self) -> Network:
        return self.problem.net

    def predict(self, X: Any) -> Prediction:
        """Predict at inputs of shape (rows, features)."""
        inputs = self._inputs(X)
        # `compare`, `agreement` and plots all ask for the same test set in turn.
        last_inputs, prediction = vars(self).get("_last_prediction", (None, None))
        if prediction is None or not np.array_equal(inputs, last_inputs):
            mixture = self._mixture(inputs)
            if not (np.isfinite(mixture.means).all() and np.isfinite(mixture.variances).all()):
                raise ValueError("The prediction overflows. Check the scale of `X`.")
            noise = self.net.noise if mixture.noise is None else mixture.noise
            converged = self.diagnostics.converged
            prediction = Prediction(mixture, noise, *self._label_units(), converged)
            vars(self)["_last_prediction"] = inputs, prediction
        return prediction

    def draw(self, X: Any, n: int, seed: int = 0) -> np.ndarray:
        """Return `n` joint draws of the noiseless function: (n, rows) or (n, rows, outputs)."""
        inputs, n = self._inputs(X), as_count("n", n)
        check_memory(
            8 * len(inputs) * (4 * len(inputs) + 3 * n * self.problem.outputs),
            f"Drawing jointly at {len(inputs):,} inputs",
            "Use fewer inputs or draws.",
        )
        return self._as_labels(self._draw(inputs, n, np.random.default_rng(as_seed(seed))))

    def hidden_kernel(self, layer: int = -1) -> np.ndarray:
        """φφᵀ/N on the training inputs. `layer` indexes the hidden layers as it would a list."""
        depth = len(self.net.widths)
        if as_count("layer", layer, minimum=-depth) >= depth:
            raise ValueError(f"`layer` counts from 0, so it must be below {depth}, not {layer}.")
        self.problem.check_kernels_fit()
        return self._hidden_kernel(layer % depth).kernel.copy()

    def log_evidence(self, *, target_se: float = 0.1, max_seconds: float | None = None) -> Estimate:
        """The normalised ln p(y | X). Raises `ValueError` for a fit that has none.

        A sampled fit anneals until the standard error is below `target_se`, and warns with
        `ConvergenceWarning` if `max_seconds` or its limit on gradients comes first.
        """
        effort = Effort(as_positive("target_se", target_se), as_time_limit(max_seconds))
        estimate, (_, scale) = self._log_evidence(effort), self._label_units()
        change_of_units = len(self.problem.y) * float(np.sum(np.log(scale)))
        return replace(estimate, value=estimate.value - change_of_units)

    def to_arviz(self) -> Any:
        """Return what the installed ArviZ takes: a `DataTree` on 1.x, `InferenceData` on 0.x."""
        y = self._as_labels(self.problem.label_matrix)
        X = self.problem.X if self.scaling is None else self.scaling.restore_inputs(self.problem.X)
        groups = self._arviz_groups()
        groups["observed_data"] = {"y": (self._label_axes("train_point"), y)}
        groups["constant_data"] = {"X": (("train_point", "feature"), X)}
        return arviz_adapter.inference_data(groups, self.diagnostics)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one netCDF file, atomically. `bfl.load` reads it back."""
        archive.write(self, path)

    def _log_evidence(self, effort: Effort) -> Estimate:
        raise ValueError(
            "This fit has no normalised evidence. Those of `bfl.sample`, `bfl.nngp`, "
            "`bfl.kernel_scaling` and `bfl.exact` do."
        )

    def _arviz_groups(self) -> Groups:
        """Without chains of its own, a fit offers independent draws at the training inputs."""
        f = self._as_labels(self._draw(self.problem.X, 1000, np.random.default_rng(0)))
        return {
            "posterior": {"f_train": (self._label_axes("chain", "draw", "train_point"), f[None])}
        }

    def _inputs(self, X: Any) -> np.ndarray:
        inputs = as_inputs("X", X, like=self.problem.X)
        columns, names = tuple(map(str, getattr(X, "columns", ()))), self.feature_names or ()
        if columns != names and sorted(columns) == sorted(names):
            raise ValueError("`X` has the fit's columns in another order. Follow `feature_names`.")
        return inputs if self.scaling is None else self.scaling.scale_inputs(inputs)

    def _label_units(self) -> tuple[np.ndarray, np.ndarray]:
        if self.scaling is None:
            return np.zeros(self.problem.y.shape[1:]), np.ones(self.problem.y.shape[1:])
        return self.scaling.y_mean, self.scaling.y_scale

    def _as_labels(self, values: np.ndarray) -> np.ndarray:
        """Give (…, outputs) the labels' trailing shape and units."""
        shift, scale = self._label_units()
        return shift + scale * values.reshape(*values.shape[:-1], *shift.shape)

    def _label_axes(self, *leading: str) -> tuple[str, ...]:
        return leading if self.problem.y.ndim == 1 else (*leading, "output")

    def __repr__(self) -> str:
        checks = self.diagnostics
        status = "converged" if checks.converged else "NOT CONVERGED"
        if checks.r_hat is not None:
            status += f" (R-hat {checks.r_hat:.3f}, ESS {checks.ess:.0f})"
        head = f"Fit({self.KIND}, {len(self.problem.X):,} training points, {status})"
        return "\n  ".join([head, repr(self.net), *checks.messages])
