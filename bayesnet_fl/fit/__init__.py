"""What every fitter returns."""

from bayesnet_fl.fit.base import Fit
from bayesnet_fl.fit.diagnostics import ConvergenceWarning, Diagnostics
from bayesnet_fl.fit.estimates import Estimate
from bayesnet_fl.fit.prediction import Prediction

__all__ = ["ConvergenceWarning", "Diagnostics", "Estimate", "Fit", "Prediction"]
