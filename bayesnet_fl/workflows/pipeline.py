"""From data to fits: standardise, choose the variances, fit, and restore the units."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bayesnet_fl.data import Data
from bayesnet_fl.data.classes import class_indices
from bayesnet_fl.data.scaling import Scaling, is_constant, logarithms
from bayesnet_fl.fit import Fit
from bayesnet_fl.fit.problem import Problem
from bayesnet_fl.fit.table_view import TableView
from bayesnet_fl.likelihoods import Likelihood
from bayesnet_fl.likelihoods.categorical import Categorical
from bayesnet_fl.mcmc.run import Allowance
from bayesnet_fl.networks import Network
from bayesnet_fl.networks.base import VARIANCES
from bayesnet_fl.posterior.api import FEWEST_KEPT_PER_CHAIN
from bayesnet_fl.posterior.run import WEIGHT_BUDGET_BYTES
from bayesnet_fl.posterior.sampled_fit import SampledFit
from bayesnet_fl.theory.tuning import Tuned
from bayesnet_fl.workflows.registry import Fitter

# Enough for new inputs and the hidden kernel, and it keeps the saved fit small.
KEPT_DRAWS = 800


class Pipeline:
    """Makes fits of one network to one data set. They take and give the data's own units.

    Attributes:
        net: From `choose`. Sampled fits get this one.
        sample_weight: Of the rows, in every fit.
        messages: What `choose` had to say.
        inferred: The draws of each inferred variance, from the first sampled fit.
    """

    def __init__(
        self,
        net: Network,
        data: Data,
        choose: Callable[[Problem], Tuned],
        *,
        standardize: bool = True,
        log_target: bool = False,
        sample_weight: np.ndarray | None = None,
    ) -> None:
        self.data = as_fitted(
            data,
            net.label_model,
            standardize=standardize,
            log_target=log_target,
            weights=sample_weight,
        )
        net = _with_every_class(net, data)
        anything = dict.fromkeys(("hyperpriors", "any_likelihood", "any_scale"), True)
        rows, self.sample_weight = (self.data.X, self.data.y), sample_weight
        problem = Problem.checked(net, *rows, sample_weight=sample_weight, **anything)
        net, self.messages = choose(problem)
        self.net = _with_every_class(net, data)
        self.inferred: dict[str, np.ndarray] = {}

    @property
    def fixed_net(self) -> Network:
        """The theories' network, with the posterior median of each inferred variance."""
        drawn = {name: draws for name, draws in self.inferred.items() if name in VARIANCES}
        return self.net.replace(**{name: np.median(v, (0, 1)) for name, v in drawn.items()})

    def fit(self, fitter: Fitter, **offered: object) -> Fit:
        """The fitter gets those of the `offered` options that it takes."""
        net, data = self.net if SampledFit in fitter.kinds else self.fixed_net, self.data
        offered = {"X_test": data.X_test} | offered
        options = {name: value for name, value in offered.items() if fitter.takes(name)}
        if self.sample_weight is not None:
            options["sample_weight"] = self.sample_weight
        fit = fitter.function(net, data.X, data.y, **options)
        if isinstance(fit, SampledFit) and not self.inferred:
            self.inferred = {name: fit.records[name] for name in net.hyperpriors}
        return replace(fit, view=TableView.of(data))


def as_fitted(
    data: Data,
    likelihood: Likelihood,
    *,
    standardize: bool,
    log_target: bool = False,
    weights: np.ndarray | None = None,
) -> Data:
    """The data with their labels in the likelihood's form and units."""
    if log_target and (data.classes or not likelihood.HAS_NOISE):
        raise ValueError(
            "A logarithmic target is for measured amounts, not for classes or for the "
            "poisson likelihood, whose rate is logarithmic already. Leave out --log-target "
            "(`log_target`)."
        )
    if isinstance(likelihood, Categorical) and data.classes:
        scaling, data = data.scaling, data.unstandardized()
        y_test = None if data.y_test is None else class_indices(data.y_test)
        data, standardize = (
            replace(data, y=class_indices(data.y), y_test=y_test),
            standardize or scaling is not None,
        )
    if not standardize:
        return data
    original = data.unstandardized()
    labels = logarithms(original.y) if log_target else original.y
    shared = {"shared_scale": data.shared_scale, "shared_label_scale": bool(data.classes)}
    scaling = Scaling.of(original.X, original.y, **shared, log_labels=log_target)
    if (units := likelihood.label_units(labels)) is not None:
        scaling = replace(scaling, y_mean=units[0], y_scale=units[1])
    elif weights is not None:
        scaling = _weighted(scaling, labels, weights)
    return original._transformed(scaling.scale_inputs, scaling.scale_labels, scaling)


def _with_every_class(net: Network, data: Data) -> Network:
    """A class that no training row has still gets its output."""
    if isinstance(net.label_model, Categorical) and data.classes:
        return net.for_labels(np.arange(len(data.classes)))
    return net


def _weighted(scaling: Scaling, labels: np.ndarray, weights: np.ndarray) -> Scaling:
    """A wild label of little weight does not set the units, and neither does one heavy row."""
    shares = np.minimum(weights, np.median(weights))
    mean = np.average(labels, axis=0, weights=shares)
    spread = np.sqrt(np.average((labels - mean) ** 2, axis=0, weights=shares))
    scale = np.where(is_constant(labels), scaling.y_scale, spread)
    return replace(scaling, y_mean=np.asarray(mean), y_scale=scale)


def kept_draws(chains: int = 4, budget: float = WEIGHT_BUDGET_BYTES) -> Allowance:
    return Allowance(KEPT_DRAWS, FEWEST_KEPT_PER_CHAIN * chains, budget)
