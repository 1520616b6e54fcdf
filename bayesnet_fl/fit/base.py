"""The interface that the sampled network and every theory share."""

import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesnet_fl.checks import (
    as_count,
    as_flag,
    as_positive,
    as_seed,
    as_time_limit,
    in_order,
)
from bayesnet_fl.data.scaling import Scaling
from bayesnet_fl.files import write_file
from bayesnet_fl.fit import archive, arviz_adapter, display, export, weights
from bayesnet_fl.fit.estimates import Effort, Estimate, KernelEstimate
from bayesnet_fl.fit.held_out import EXPORTED_DRAWS, HeldOut, LeftOut
from bayesnet_fl.fit.importance import importance
from bayesnet_fl.fit.inputs import far_outside, inputs_of, names_of
from bayesnet_fl.fit.log_prediction import LogPrediction
from bayesnet_fl.fit.prediction import Prediction
from bayesnet_fl.fit.problem import Problem
from bayesnet_fl.fit.standardising import row_weights
from bayesnet_fl.fit.summaries import (
    Discrepancy,
    VarianceSplit,
    centred_alignment,
    covariance_of_means,
)
from bayesnet_fl.fit.table_view import TableView
from bayesnet_fl.fit.units import LabelUnits
from bayesnet_fl.gaussian.mixture import Mixture
from bayesnet_fl.gaussian.process import covariance_root
from bayesnet_fl.likelihoods.class_scores import ClassCoding
from bayesnet_fl.mcmc.diagnostics import ConvergenceWarning, Diagnostics
from bayesnet_fl.memory import check_memory
from bayesnet_fl.networks import Network
from bayesnet_fl.networks.finite import Weights
from bayesnet_fl.runtime import double_precision

BLOCK_LABELS = 2048


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Fit(ABC):
    """A network's posterior, sampled or according to a theory.

    A subclass computes in the units of its `problem`. The fields that it adds must be arrays or
    dictionaries of arrays, and be named in `STORED`.

    Attributes:
        diagnostics: Whether it converged, and how well.
        options: The fitter's settings, with automatic choices filled in.
    """

    problem: Problem
    diagnostics: Diagnostics
    options: dict[str, Any] = field(default_factory=dict)
    # What `refit` calls, with the network, the data and the options.
    fitter: Callable[..., "Fit"] | None = None
    view: TableView = field(default_factory=TableView)

    # Identifies the subclass in saved files, so it must never change.
    KIND: ClassVar[str]
    STORED: ClassVar[Mapping[str, str]] = {}
    # Inputs at which `_draw` is still quick. A theory's takes the root of their covariance.
    MOST_JOINT_ROWS: ClassVar[int] = 1250

    @abstractmethod
    def _mixture(self, X: np.ndarray) -> Mixture: ...

    @abstractmethod
    def _draw(self, X: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
        """Joint draws, (n, rows, outputs)."""

    @abstractmethod
    def _hidden_kernel(self, layer: int, X1: np.ndarray, X2: np.ndarray | None) -> KernelEstimate:
        """`layer` counts from 0. Without X2, the kernel is among the rows of X1."""

    @abstractmethod
    def _training_covariance(self) -> np.ndarray:
        """Within the mixture's components, on average: (points, points), or one for each output."""

    @abstractmethod
    def output_kernel(self) -> np.ndarray:
        """The kernel that the outputs are conditioned with, on the training inputs."""

    @property
    @abstractmethod
    def readout_norm(self) -> float:
        """Q, the readout weights' squared norm per output: its posterior mean or theory's value."""

    @property
    def readout_norm_se(self) -> float:
        """The Monte Carlo error of a sampled `readout_norm`; else 0."""
        return 0.0

    @property
    def net(self) -> Network:
        return self.problem.net

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        """The input columns' names, if the fit came from a table or a DataFrame."""
        return self.view.feature_names or self.problem.names or None

    @property
    def target_name(self) -> str | None:
        """The target column's name, if it came from a table."""
        return self.view.target_name

    @property
    def classes(self) -> tuple[str, ...] | None:
        """The classes' names, if that column held classes."""
        return self.view.classes

    @property
    def scaling(self) -> Scaling | None:
        """If the data were standardised for the fit, the way back to their units."""
        return self.view.scaling

    def predict(self, X: ArrayLike, *, sample_weight: ArrayLike | None = None) -> Prediction:
        """Predict at inputs with one row per point, shaped like the training inputs.

        Their labels have the variance noise/`sample_weight`, which by default is 1.
        """
        inputs = self._inputs(X)
        if sample_weight is not None:
            self.net.check_takes_weights()
            return self._prediction(inputs, self.view.weights(sample_weight, len(inputs)))
        # `compare`, `agreement` and plots all ask for the same test set in turn.
        last_inputs, prediction = vars(self).get("_last_prediction", (None, None))
        if prediction is None or not np.array_equal(inputs, last_inputs):
            prediction = self._prediction(inputs)
            vars(self)["_last_prediction"] = inputs, prediction
        return prediction

    def draw(self, X: ArrayLike, n: int, seed: int = 0) -> np.ndarray:
        """Return `n` joint draws of the noiseless function: (n, rows) or (n, rows, outputs)."""
        inputs, n = self._inputs(X), as_count("n", n)
        check_memory(
            8 * len(inputs) * (4 * len(inputs) + 3 * n * self.problem.outputs),
            f"Drawing jointly at {len(inputs):,} inputs",
            "Use fewer inputs or draws.",
        )
        return self._as_labels(self._draw(inputs, n, np.random.default_rng(as_seed(seed))))

    def outside(self, X: ArrayLike) -> pd.DataFrame:
        """For each row and input, whether it is far outside the training rows.

        A number is, if it lies beyond their range by more than a quarter of that range. So is a
        category that none of them has. Predictions there rest on the prior.
        """
        is_far = far_outside(self, self._inputs(X))
        index = X.index if isinstance(X, pd.DataFrame) else None
        return pd.DataFrame(is_far, index, names_of(inputs_of(self)))

    def importance(
        self, X: ArrayLike, y: ArrayLike | None = None, *, seed: int = 0
    ) -> pd.DataFrame:
        """How much each input matters among the rows `X`, the most important first.

        It takes at most 2,048 of the rows. A categorical column counts once, and so do inputs that
        are nearly copies, under a name such as "a + b". Classes are measured in their
        probabilities, and a logarithmic target in its logarithm.

        Returns:
            By input, its `importance` and standard error `se`. Without `y` it is the share of the
            predicted mean's variance that involves the input, when all vary independently: its
            total Sobol index. `se` then covers both the posterior and the choice of rows. With `y`
            it is the rise of the mean squared error when the input is shuffled, over twice the
            labels' variance, and `se` covers the choice of rows.
        """
        inputs, labels = self._inputs(X), None
        if y is not None:
            labels = self._units.checked("y", y, len(inputs))
            self.net.label_model.check_labels("y", labels)
            labels = self._units.standardised(labels.reshape(len(labels), -1))
        return importance(self, inputs, labels, np.random.default_rng(as_seed(seed)))

    def get_samples(
        self, *, scaled: bool = False, group_by_chain: bool = False
    ) -> dict[str, np.ndarray]:
        """The kept draws by site of `net.model`, readout included, as NumPyro's `Predictive` takes.

        A theory that is solved with particles gives those, with the particles in the place of
        the neurons. Other theories raise `ValueError`.

        Args:
            scaled: Give the weights as the network multiplies by them, and not as unit normals.
            group_by_chain: Lead with the axes (chains, draws), and not with one of all draws.
        """
        scaled, grouped = as_flag("scaled", scaled), as_flag("group_by_chain", group_by_chain)
        net, sites = self._samples()
        if scaled:
            sites = weights.multiplied_out(net, sites, self.problem.X)
        return {name: np.array(v) if grouped else np.concatenate(v) for name, v in sites.items()}

    def features(self, X: ArrayLike, layer: int = -1) -> np.ndarray:
        """A hidden layer's φ(h) in each draw of `get_samples`: (draws, points, neurons)."""
        return weights.activities(*self._hidden_weights(), self._inputs(X), self._layer(layer))

    def hidden_kernel(
        self, layer: int = -1, *, X1: ArrayLike | None = None, X2: ArrayLike | None = None
    ) -> np.ndarray:
        """φφᵀ/N between `X1`, by default the training inputs, and `X2`, by default `X1`.

        `layer` indexes the hidden layers as it would a list.
        """
        first = self.problem.X if X1 is None else self._inputs(X1, "X1")
        second = None if X2 is None else self._inputs(X2, "X2")
        rows, columns = len(first), len(first if second is None else second)
        if X1 is None and X2 is None:
            self.problem.check_kernels_fit()
        work = f"A kernel of {rows:,} by {columns:,} inputs"
        check_memory(48 * rows * columns, work, "Ask for fewer inputs at a time.")
        return self._hidden_kernel(self._layer(layer), first, second).kernel.copy()

    def alignment(self, layer: int = -1) -> float:
        """The centred alignment of a hidden kernel with the labels, at most 1.

        What it gains over the NNGP's measures feature learning.
        """
        return centred_alignment(
            self.hidden_kernel(layer),
            np.asarray(self.net.label_model.like_outputs(self.problem.label_matrix)),
        )

    def variance_split(self, X: ArrayLike) -> VarianceSplit:
        """The variance of noisy labels at `X`, in parts from noise, readout and hidden weights.

        A theory that yields one kernel has no part from the hidden weights.
        """
        self._check_additive("`variance_split`")
        return VarianceSplit(*self.predict(X)._parts)

    def discrepancy(self) -> Discrepancy:
        """The mean and covariance of y − f on the training points, and the expected loss."""
        self._check_additive("`discrepancy`")
        if self._units.is_logarithmic:
            raise ValueError(
                "`discrepancy` takes labels that are f plus noise, which a logarithmic target is "
                "not. Use `predict`, or make a fit of ln y itself."
            )
        self.problem.check_kernels_fit(copies=4 + 3 * self.problem.outputs)
        prediction, scale = self._prediction(self.problem.X), self._units.scale
        mean = self._as_labels(self.problem.label_matrix) - prediction.mean
        covariance = self._training_covariance() + covariance_of_means(prediction._mixture)
        covariance *= scale.reshape(-1, 1, 1) ** 2
        loss = float(np.sum(mean**2) + np.einsum("kii->", covariance)) / 2
        shaped = covariance.reshape(*scale.shape, *covariance.shape[1:])
        error = self._loss_error(prediction._mixture, scale.reshape(-1))
        return Discrepancy(mean, prediction.mean_se, shaped, loss, error)

    def loo(self) -> Any:
        """Leave-one-out cross-validation, as ArviZ's `ELPDData`.

        Exact for `nngp`, `ntk` and `exact`. For `sample` it is PSIS over the sampled sites, and
        warns with `ConvergenceWarning` where Pareto k is high. Others raise `ValueError`.
        `p_loo` is the labels' log predictive density less their elpd, so it counts every weight.
        """
        held_out = self._leave_one_out().restored(self._units, self.problem.label_matrix)
        problem = held_out.problem if self.diagnostics.converged else "The fit has not converged."
        if problem:
            warnings.warn(problem, ConvergenceWarning, stacklevel=2)
        labels, in_sample = self._as_labels(self.problem.label_matrix), np.array(np.inf)
        if self.net.noise != 0 or not self.net.label_model.HAS_NOISE:
            training = self._prediction(self.problem.X, self.problem.sample_weight)
            in_sample = training.log_density(labels)
        return arviz_adapter.elpd_data(
            held_out.log_density,
            p=float(np.sum(in_sample - held_out.log_density)),
            n_draws=held_out.n_draws,
            warning=bool(problem),
            pareto_k=held_out.pareto_k,
            good_k=held_out.good_k,
        )

    def refit(self, X: ArrayLike, y: ArrayLike, *, sample_weight: ArrayLike | None = None) -> "Fit":
        """The same fitter, network and options on other data, with their own `sample_weight`.

        A fit that standardised its data applies the same shift and scale to these.
        """
        if self.scaling is None:
            # Variances by input and by output are in the training order.
            X = in_order("X", X, self.feature_names or ())
            return self._refit(self.net, X, in_order("y", y, self._units.names), sample_weight)
        inputs = self._inputs(X)
        labels = self.scaling.scale_labels(self._units.checked("y", y, len(inputs)))
        given = self.view.weights(sample_weight, len(inputs))
        fitted, _ = row_weights(self.net.label_model, self.scaling, inputs, labels, given)
        fit = self._refit(self.net, inputs, labels, fitted)
        return replace(fit, view=replace(self.view, sample_weight=given))

    def log_evidence(self, *, target_se: float = 0.1, max_seconds: float | None = None) -> Estimate:
        """The normalised ln p(y | X). Raises `ValueError` for a fit that has none.

        A sampled fit anneals until the standard error is below `target_se`, and warns with
        `ConvergenceWarning` if `max_seconds` or its limit on gradients comes first.
        """
        effort = Effort(as_positive("target_se", target_se), as_time_limit(max_seconds))
        estimate = self._log_evidence(effort)
        change_of_units = float(self._units.log_jacobian(self.problem.label_matrix).sum())
        return replace(estimate, value=estimate.value - change_of_units)

    def to_arviz(self) -> Any:
        """Return what the installed ArviZ takes: a `DataTree` on 1.x, `InferenceData` on 0.x."""
        return export.to_arviz(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one netCDF file with a checksum, atomically. `bfl.load` reads it back."""
        write_file(path, archive.content(self))

    def _refit(
        self,
        net: Network,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        only_at: np.ndarray | None = None,
    ) -> "Fit":
        """Given `only_at`, the result need not predict anywhere else."""
        assert self.fitter is not None
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        return self.fitter(net, X, y, **weights, **self._options_for(X, only_at))

    def _options_for(self, X: ArrayLike, only_at: np.ndarray | None) -> dict[str, Any]:
        return self.options

    def _prediction(
        self, inputs: np.ndarray, sample_weight: np.ndarray | None = None
    ) -> Prediction:
        mixture = self._mixture(inputs)
        if not (np.isfinite(mixture.means).all() and np.isfinite(mixture.variances).all()):
            raise ValueError("The prediction overflows. Check the scale of `X`, or raise `noise`.")
        likelihood = self.net.label_model
        mixture = mixture.weighted(likelihood.noise, sample_weight)
        kind = LogPrediction if self._units.is_logarithmic else Prediction
        return kind(likelihood, mixture, self._units, self.diagnostics.converged, self._coding)

    @cached_property
    def _coding(self) -> ClassCoding | None:
        """How the fitted labels code classes, if they do. Named classes need not all occur."""
        y = self.problem.label_matrix
        if not self.classes:
            return ClassCoding.of(y)
        outside = 0.0 if y.shape[1] > 1 else -1.0
        return ClassCoding(*(self._units.standardised(np.array([v])) for v in (outside, 1.0)))

    def _predictions(
        self, inputs: np.ndarray, sample_weight: np.ndarray | None = None
    ) -> Iterator[Prediction]:
        """A mixture holds numbers for every draw and row, so many rows go a few at a time."""
        rows = max(BLOCK_LABELS // self.problem.outputs, 128)
        for start in range(0, len(inputs), rows):
            own = slice(start, start + rows)
            weights = None if sample_weight is None else sample_weight[own]
            yield self._prediction(inputs[own], weights)

    @property
    def _thinned(self) -> "Fit":
        """One that predicts nearly as this does, and sooner if it can."""
        return self

    def _check_additive(self, user: str) -> None:
        if not (likelihood := self.net.label_model).HAS_NOISE:
            raise ValueError(
                f"{user} takes labels that are f plus noise, which {likelihood.title} ones are "
                "not. Use `predict`, with its `var`, `label_mean` and `label_sd`."
            )

    def _loss_error(self, training: Mixture, scale: np.ndarray) -> float:
        """To first order, taking the errors of the training points' moments as independent."""
        misfit = self.problem.label_matrix - np.tensordot(training.weights, training.means, 1)
        errors = np.hypot(misfit * training.mean_se, training.var_se / 2)
        return float(np.linalg.norm(scale**2 * errors))

    @property
    def _has_loo(self) -> bool:
        return False

    def _leave_one_out(self) -> HeldOut:
        raise ValueError(
            "This theory's kernel has seen every label, so a closed-form leave-one-out would leak "
            'them. Use `bfl.compare` with `method="kfold"`, which fits it again for each fold.'
        )

    def _log_evidence(self, effort: Effort) -> Estimate:
        raise ValueError(
            "This fit has no normalised evidence. Those of `bfl.sample`, `bfl.nngp`, "
            "`bfl.cavity`, `bfl.exact` and, for one output, `bfl.kernel_scaling` do."
        )

    def _hidden_weights(self) -> tuple[Network, Weights]:
        """Kept draws, (chains, draws, …) by site, and the network that they are weights of."""
        raise ValueError(
            "This theory gives kernels, and no weights: see `hidden_kernel`. The fits of "
            "`bfl.sample`, `bfl.cavity` and nonlinear `bfl.kernel_adaptation` have weights."
        )

    def _samples(self) -> tuple[Network, Weights]:
        """The same, with the readout if the fit has one."""
        net, hidden = self._hidden_weights()
        weights.check_kept(hidden)
        return net, hidden

    @property
    def _integrates_readout(self) -> bool:
        return True

    def _left_out(self, rng: np.random.Generator) -> LeftOut | None:
        return None

    @double_precision()
    def _prior_outputs(self, rng: np.random.Generator) -> np.ndarray:
        """Draws of f at the training inputs, (draws, points, outputs). A theory's are normal."""
        root = covariance_root(np.asarray(self.net.kernel(self.problem.X)))
        return root @ rng.standard_normal((EXPORTED_DRAWS, *self.problem.label_matrix.shape))

    def _arviz_groups(self, rng: np.random.Generator) -> arviz_adapter.Groups:
        return export.theory_groups(self, rng)

    def _layer(self, layer: int) -> int:
        depth = len(self.net.widths)
        if as_count("layer", layer, minimum=-depth) >= depth:
            raise ValueError(f"`layer` counts from 0, so it must be below {depth}, not {layer}.")
        return layer % depth

    def _inputs(self, X: ArrayLike, name: str = "X") -> np.ndarray:
        return self.view.inputs(name, X, self.problem)

    @property
    def _units(self) -> LabelUnits:
        return self.view.label_units(self.problem)

    def _as_labels(self, values: np.ndarray) -> np.ndarray:
        """Give (…, outputs) the labels' trailing shape and units. Logits stay as they are."""
        units = self._units
        if values.shape[-1] != units.shift.size:
            return values
        return units.restored(values).reshape((*values.shape[:-1], *units.shift.shape))

    def __repr__(self) -> str:
        return display.as_text(self)

    def _repr_html_(self) -> str:
        return display.as_html(self)


def predictions_in_blocks(
    fit: Fit, X: np.ndarray, sample_weight: np.ndarray | None = None
) -> Iterator[Prediction]:
    return fit._predictions(fit._inputs(X), sample_weight)
