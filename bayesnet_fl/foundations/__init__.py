"""Small, exact functions for what Helias et al. (2026) teach on the way to wide networks."""

from bayesnet_fl.foundations.averages import erf_averages, gaussian_average, price_derivative
from bayesnet_fl.foundations.backpropagation import backpropagate_through_time
from bayesnet_fl.foundations.cumulants import (
    cumulants_from_generating_function,
    cumulants_to_moments,
    moments_to_cumulants,
    wick_moment,
    wick_pairings,
)
from bayesnet_fl.foundations.fokker_planck import (
    boltzmann_density,
    evolve_density,
    probability_current,
)
from bayesnet_fl.foundations.large_deviations import (
    chebyshev_bound,
    chernoff_bound,
    equation_of_state,
    markov_bound,
    rate_function,
    wishart_rate,
)
from bayesnet_fl.foundations.regression import bias_variance, linear_regression
from bayesnet_fl.foundations.stochastic import ornstein_uhlenbeck, simulate_ito
from bayesnet_fl.networks.process import LinearKernel, RBFKernel
from bayesnet_fl.theory.given_kernel import gaussian_process

__all__ = [
    "LinearKernel",
    "RBFKernel",
    "backpropagate_through_time",
    "bias_variance",
    "boltzmann_density",
    "chebyshev_bound",
    "chernoff_bound",
    "cumulants_from_generating_function",
    "cumulants_to_moments",
    "equation_of_state",
    "erf_averages",
    "evolve_density",
    "gaussian_average",
    "gaussian_process",
    "linear_regression",
    "markov_bound",
    "moments_to_cumulants",
    "ornstein_uhlenbeck",
    "price_derivative",
    "probability_current",
    "rate_function",
    "simulate_ito",
    "wick_moment",
    "wick_pairings",
    "wishart_rate",
]
