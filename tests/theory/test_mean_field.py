"""The mean-field readout. The noise falls as 1/N, or the output would shrink to zero."""

import numpy as np
import one_neuron
import pytest
from cases import distances, kernel_of, sharp_problem, z_against
from scipy.optimize import brentq

import bayesnet_fl as bfl

NET, X, Y, X_TEST = sharp_problem()


def mean_field(net, width, noise=4.0):
    return net.replace(width=width, noise=noise / width, parameterization="mean_field")


def test_a_linear_network_solves_the_scalar_equation():
    net, K = mean_field(NET, 50), kernel_of(NET, np.vstack([X, X_TEST]))

    def field(Q):
        return np.linalg.solve(Q * K[:8, :8] + net.noise * np.eye(8), Y)

    Q = brentq(lambda Q: Q * (1 - field(Q) @ K[:8, :8] @ field(Q) / 50**2) - 1 / 50, 1 / 50, 50)
    fit = bfl.mean_field_readout(net, X, Y)
    assert Q > 3 / 50
    assert fit.readout_norm == pytest.approx(Q, rel=1e-6)
    np.testing.assert_allclose(fit.predict(X_TEST).mean, Q * K[8:, :8] @ field(Q), rtol=1e-6)
    assert "variance is a heuristic" in repr(fit)


def test_the_linear_network_nears_the_theory_as_it_widens_but_not_the_nngp():
    gaps = []
    for width in (10, 100, 1000):
        fits = [
            f(mean_field(NET, width), X, Y) for f in (bfl.exact, bfl.mean_field_readout, bfl.nngp)
        ]
        gaps.append(distances([fit.predict(X_TEST).mean for fit in fits]))
    theory, nngp = np.transpose(gaps)
    assert np.all(np.diff(np.log10(theory)) < -0.7)
    assert nngp.min() > 0.3


@pytest.mark.slow
def test_a_nonlinear_network_matches_quadrature_over_one_neuron():
    problem = mean_field(one_neuron.NET, 40, 1.0), one_neuron.X, one_neuron.Y
    fit, nngp = bfl.mean_field_readout(*problem), bfl.nngp(*problem).predict(one_neuron.X_TEST)
    prediction = fit.predict(one_neuron.X_TEST)
    assert fit.diagnostics.converged
    assert max(z_against(prediction, one_neuron.solve(fit.net, "mean field").moments)) < 4.5
    assert max(z_against(prediction, nngp)) > 10


@pytest.mark.slow
@pytest.mark.parametrize(
    ("prior", "X", "y", "X_test"),
    [(NET, X, Y, X_TEST), (one_neuron.NET, one_neuron.X, one_neuron.Y, one_neuron.X_TEST)],
    ids=["linear", "erf"],
)
def test_the_sampled_network_nears_the_theory_as_it_widens(prior, X, y, X_test):
    gaps = []
    for width in (4, 100):
        net = mean_field(prior, width, 1.0)
        fits = [bfl.sample(net, X, y, X_test=X_test, target_ess=4000)]
        fits += [bfl.mean_field_readout(net, X, y), bfl.nngp(net, X, y)]
        gaps.append(distances([fit.predict(X_test).mean for fit in fits]))
    (narrow, _), (wide, nngp) = gaps
    assert wide < min(narrow / 3, nngp / 5)


def test_adaptation_warns_where_the_mean_fields_readout_leaves_its_prior():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(20, 40)), rng.normal(size=20)
    net = bfl.MLP(10**6, activation="linear", noise=1e-7, parameterization="mean_field")
    with pytest.warns(UserWarning, match="readout stays at its prior") as caught:
        fit = bfl.kernel_adaptation(net, X, y)
    factor = bfl.exact(net, X, y).readout_norm / fit.readout_norm
    assert f"about {factor:.2g} times" in str(caught[0].message)
    assert not bfl.kernel_adaptation(
        net.replace(parameterization="standard"), X, y
    ).diagnostics.messages


def test_tuning_says_when_it_undoes_the_mean_field():
    rng = np.random.default_rng(0)
    X, net = rng.normal(size=(20, 3)), bfl.MLP(100, parameterization="mean_field")
    y = np.sin(X[:, 0]) + 0.3 * rng.normal(size=20)
    with pytest.warns(bfl.ConvergenceWarning, match="undoes the mean field"):
        bfl.tune(net, X, y)
    assert bfl.tune(net, X, y, parameters=["noise"]).g_out == net.g_out
