"""Choosing a network's variances again, on other rows, as they were chosen before."""

from dataclasses import replace

from bayesnet_fl.fit.problem import Problem
from bayesnet_fl.networks import Network
from bayesnet_fl.networks.hyperpriors import median
from bayesnet_fl.theory.default_variances import default_variances
from bayesnet_fl.theory.table_variances import table_variances
from bayesnet_fl.theory.tuning import maximise_evidence

# Saved fits hold these names, and "evidence".
WITH_PRIORS = {"moderate": default_variances, "table": table_variances}


def retuned(problem: Problem) -> Network:
    """The problem's network. What its `Tuning` chose starts afresh, and sees these rows alone."""
    net = problem.net
    if (tuning := net.origin.tuning) is None:
        return net
    if (T := tuning.temperature) != 1:
        cold = net.tempered(1 / T).tuned_by(replace(tuning, temperature=1.0))
        return retuned(replace(problem, net=cold)).tempered(T)
    start = net.replace(**{name: tuning.start[name] for name in tuning.names})
    if (parameterization := tuning.start["parameterization"]) != net.parameterization:
        start = start.replace(parameterization=parameterization)
    if tuning.policy in WITH_PRIORS:
        policy, infer_noise = WITH_PRIORS[tuning.policy], "noise" in net.hyperpriors
        found = policy(replace(problem, net=start), tuning.names, infer_noise=infer_noise).net
    else:
        priors = {name: p for name, p in start.hyperpriors.items() if hasattr(start, name)}
        start = start.replace(likelihood="normal", **{n: median(p) for n, p in priors.items()})
        normal = replace(problem, net=start, y=net.label_model.as_regression(problem.y))
        found = maximise_evidence(normal, [*tuning.names, *priors], **tuning.options).net
    return net.replace(**{name: getattr(found, name) for name in tuning.names})
