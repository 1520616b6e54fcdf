"""The likelihoods that have a name."""

from bayesnet_fl.likelihoods.base import Likelihood
from bayesnet_fl.likelihoods.categorical import Categorical
from bayesnet_fl.likelihoods.normal import Heteroscedastic, Normal
from bayesnet_fl.likelihoods.poisson import Poisson
from bayesnet_fl.likelihoods.student_t import StudentT

NAMED: dict[str, type[Likelihood]] = {
    kind.NAME: kind for kind in (Normal, StudentT, Heteroscedastic, Categorical, Poisson)
}
