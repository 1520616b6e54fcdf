"""How labels scatter around a network's output."""

from bayesnet_fl.likelihoods.base import Likelihood
from bayesnet_fl.likelihoods.student_t import StudentT

__all__ = ["Likelihood", "StudentT"]
