"""Classes."""

from dataclasses import dataclass
from typing import NoReturn, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from scipy.special import softmax

from bayesnet_fl.checks import check_whole
from bayesnet_fl.gaussian.mixture import Mixture
from bayesnet_fl.likelihoods.base import Likelihood
from bayesnet_fl.likelihoods.class_scores import ClassCoding
from bayesnet_fl.likelihoods.drawn import DrawnPredictive

MOST_CLASSES = 1000
RENUMBER = "Number the classes with `numpy.unique(y, return_inverse=True)[1]`."


@dataclass(frozen=True)
class Categorical(Likelihood):
    """Class c has the probability softmax(f)_c. The labels are one column, of 0 … classes − 1."""

    NAME, HAS_NOISE = "categorical", False

    @property
    def classes(self) -> int:
        """0 until labels have settled it."""
        return vars(self).get("_classes", 0)

    def distribution(self, f: Array) -> dist.Distribution:
        return dist.Categorical(logits=f[..., None, :])

    def check_labels(self, name: str, y: np.ndarray) -> None:
        if y[0].size > 1:
            raise ValueError(
                f"`{name}` has {y[0].size} columns, but a categorical label is one number. Turn "
                f"one-hot rows into classes with `{name}.argmax(axis=1)`."
            )
        check_whole(name, y, "classes, which are", RENUMBER)
        if y.max() >= (self.classes or MOST_CLASSES):
            most = (
                f"the fit knows {self.classes} of them"
                if self.classes
                else f"at most {MOST_CLASSES} are allowed"
            )
            raise ValueError(
                f"`{name}` has the class {y.max():.0f}, but classes count from 0, and {most}. "
                + ("Leave that row out." if self.classes else RENUMBER)
            )

    def for_labels(self, y: np.ndarray | None, outputs: int | None = None) -> Self:
        """Classes that are settled stay, so that a fold may lack some."""
        classes = max(self.classes, outputs or 0)
        if y is None and not classes:
            raise ValueError(
                "The classes cannot be counted without concrete labels, as under `jit`. Give their "
                "number as `outputs`."
            )
        if y is not None:
            Categorical().check_labels("y", y)
        if y is not None and not classes and not np.ptp(y):
            raise ValueError(
                f"`y` holds only the class {y.flat[0]:.0f}, so there is nothing to tell apart. "
                "Add rows of another class."
            )
        settled = self.given({})
        vars(settled)["_classes"] = classes if y is None else max(classes, int(y.max()) + 1)
        return settled

    def outputs(self, columns: int) -> int:
        return self.classes or max(columns, 2)

    def like_outputs(self, y: np.ndarray | Array) -> np.ndarray | Array:
        return (y == np.arange(self.classes)).astype(y.dtype)

    def as_regression(self, y: np.ndarray) -> np.ndarray:
        one_hot = np.asarray(self.like_outputs(y.reshape(-1, 1)))
        return one_hot - one_hot.mean(axis=1, keepdims=True)

    def log_prob(self, f: Array, y: Array) -> Array:
        # With the points last, sums over the few classes run along whole vector registers.
        f, y = f.mT, y.mT
        is_own = y == jnp.arange(f.shape[-2], dtype=y.dtype)[:, None]
        return jnp.sum(is_own * jax.nn.log_softmax(f, axis=-2), axis=-2)[..., None]

    def site(
        self, f: Array, y: Array | None, is_flat: bool
    ) -> tuple[dist.Distribution, Array | None]:
        classes = None if y is None else y.astype(int)
        if y is None or is_flat:
            return dist.Categorical(logits=f).to_event(1), classes
        return self.distribution(f).to_event(2), classes

    def predictive(self, outputs: Mixture) -> "ClassPredictive":
        return ClassPredictive(self, outputs)


class ClassPredictive(DrawnPredictive):
    """A label counts as its one-hot row, whose mean is the classes' probabilities."""

    def component_means(self) -> np.ndarray:
        return softmax(self.outputs.means.astype(float), axis=2)

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        blocks = self.outputs.blocks()
        shares = np.concatenate([softmax(f, axis=2).mean(axis=0) for _, f, _ in blocks])
        return shares, shares * (1 - shares)

    def class_probabilities(self, coding: ClassCoding | None) -> np.ndarray:
        return self.moments()[0]

    def _unordered(self, *_: object) -> NoReturn:
        raise ValueError(
            "Classes have no order, and so no intervals, coverage, PIT or CRPS. Use "
            "`class_probabilities()`, `log_density(y)` and `bfl.plot.reliability`."
        )

    cdf = pit = quantile = crps = _unordered  # type: ignore[assignment]
