"""What every fitter returns."""

from bayesnet_fl.fit.base import Fit
from bayesnet_fl.fit.estimates import Estimate
from bayesnet_fl.fit.prediction import Prediction
from bayesnet_fl.mcmc.diagnostics import ConvergenceWarning, Diagnostics

__all__ = ["ConvergenceWarning", "Diagnostics", "Estimate", "Fit", "Prediction"]
