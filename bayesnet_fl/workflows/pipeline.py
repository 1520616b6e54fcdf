"""From data to fits: standardise, choose the variances, fit, and restore the units."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bayesnet_fl.data import Data
from bayesnet_fl.fit import Fit
from bayesnet_fl.fit.problem import Problem
from bayesnet_fl.fit.table_view import TableView
from bayesnet_fl.mcmc.run import Allowance
from bayesnet_fl.networks import Network
from bayesnet_fl.posterior.run import WEIGHT_BUDGET_BYTES
from bayesnet_fl.posterior.sampled_fit import SampledFit
from bayesnet_fl.theory.tuning import Tuned
from bayesnet_fl.workflows.registry import Fitter

# Enough for new inputs and the hidden kernel, and it keeps the saved fit small.
KEPT_DRAWS = 800


class Pipeline:
    """Makes fits of one network to one data set. They take and give the data's own units.

    Attributes:
        net: As `choose` left it. Sampled fits get this one.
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
    ) -> None:
        self.data = data.standardized() if standardize else data
        problem = Problem.checked(net, self.data.X, self.data.y, hyperpriors=True, any_scale=True)
        self.net, self.messages = choose(problem)
        self.inferred: dict[str, np.ndarray] = {}

    @property
    def fixed_net(self) -> Network:
        """The theories' network, with the posterior median of each inferred variance."""
        medians = {name: float(np.median(draws)) for name, draws in self.inferred.items()}
        return self.net.replace(**medians)

    def fit(self, fitter: Fitter, **offered: object) -> Fit:
        """The fitter gets those of the `offered` options that it takes."""
        net, data = self.net if SampledFit in fitter.kinds else self.fixed_net, self.data
        offered = {"X_test": data.X_test} | offered
        options = {name: value for name, value in offered.items() if fitter.takes(name)}
        fit = fitter.function(net, data.X, data.y, **options)
        if isinstance(fit, SampledFit) and not self.inferred:
            self.inferred = {name: fit.records[name] for name in net.hyperpriors}
        return replace(fit, view=TableView.of(data))


def kept_draws(chains: int = 4, budget: float = WEIGHT_BUDGET_BYTES) -> Allowance:
    # Four draws a chain are the fewest that give an error bar, and thinning may halve them.
    return Allowance(KEPT_DRAWS, 8 * chains, budget)
