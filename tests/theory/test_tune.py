import warnings

import jax
import numpy as np
import pytest
from cases import shared

import bayesnet_fl as bfl

TRUTH = bfl.MLP(50, g_in=3.0, g_out=2.0, g_bias=0.5, noise=0.05)


@pytest.fixture(scope="module")
def data():
    """Twenty independent functions from the true network's Gaussian process."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(80, 3))
    with jax.enable_x64(True):
        covariance = np.array(TRUTH.kernel(X)) + TRUTH.noise * np.eye(80)
    return X, np.linalg.cholesky(covariance) @ rng.normal(size=(80, 20))


def evidence(net, data):
    return bfl.nngp(net, *data).log_evidence().value


def test_tune_finds_a_maximum_that_the_truth_is_consistent_with(data):
    start = bfl.MLP(50, g_bias=0.01, noise=2.0)
    tuned = bfl.tune(start, *data)
    best = evidence(tuned, data)
    # Twice the gain over the truth is χ² with four degrees of freedom, below 18.5 at p = 0.999.
    assert 0 < 2 * (best - evidence(TRUTH, data)) < 18.5 < 2 * (best - evidence(start, data))
    for name in ("g_in", "g_out", "g_bias", "noise"):
        for factor in (0.98, 1.02):
            assert evidence(tuned.replace(**{name: factor * getattr(tuned, name)}), data) < best


def test_the_rough_first_search_for_tanh_leaves_no_trace_in_the_maximum(data):
    tuned = bfl.tune(TRUTH.replace(activation="tanh"), *data, parameters=["g_in"])
    less, best, more = (
        evidence(tuned.replace(g_in=factor * tuned.g_in), data) for factor in (0.9999, 1, 1.0001)
    )
    assert tuned.activation == "tanh"
    assert less < best > more


def test_tune_changes_only_what_it_is_asked_to(data):
    net = bfl.MLP(50)
    assert bfl.tune(net, *data).g_bias == 0
    tuned = bfl.tune(net, *data, parameters=["g_bias", "noise"])
    assert tuned.g_bias > 0.1
    assert tuned.replace(g_bias=0, noise=net.noise) == net
    with pytest.raises(ValueError, match="`parameters` must be one of g_in"):
        bfl.tune(net, *data, parameters=["width"])


def test_tune_says_when_it_ends_on_a_bound(data):
    X = data[0]
    with pytest.warns(bfl.ConvergenceWarning, match="`noise` .* lower end"):
        bfl.tune(bfl.MLP(5, activation="linear"), X, X[:, 0], parameters=["noise"])


def test_tuning_for_scaling_maximises_the_evidence_by_quadrature(data):
    X, y, names = data[0], data[1][:, 0], ["g_out", "noise"]
    tuned, wide = (
        bfl.tune(TRUTH.replace(width=2), X, y, parameters=names, theory=theory)
        for theory in ("scaling", "nngp")
    )

    def scaled(net):
        return bfl.kernel_scaling(net, X, y).log_evidence().value

    best = scaled(tuned)
    assert best > scaled(wide) + 1e-4
    for name in names:
        for factor in (0.99, 1.01):
            assert scaled(tuned.replace(**{name: factor * getattr(tuned, name)})) < best


@pytest.mark.slow
@pytest.mark.parametrize("theory", ["nngp", "scaling"])
@pytest.mark.parametrize("activation", ["erf", "relu"])
@pytest.mark.parametrize(
    "file", ["yacht_hydrodynamics.data", "winequality-red.csv", "airfoil_self_noise.dat"]
)
def test_tuning_a_real_table_reaches_a_maximum_or_names_its_bound(file, activation, theory):
    data = bfl.data.read_table(shared(file)).split(250).standardized()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        tuned = bfl.tune(
            bfl.MLP(50, activation=activation, g_bias=0.1), data.X, data.y, theory=theory
        )
    assert all("end of its range" in str(warning.message) for warning in caught)
    errors = bfl.nngp(tuned, data.X, data.y).predict(data.X_test).mean - data.y_test
    assert np.mean(errors**2) < 0.8 * data.y_test.var()


def test_a_prior_gives_the_maximum_of_evidence_times_prior(data):
    centre, sd = bfl.MLP(50, g_in=0.5, g_out=6.0, g_bias=0.1), 0.05

    def posterior(net):
        logs = [np.log(getattr(net, g) / getattr(centre, g)) for g in ("g_in", "g_out", "g_bias")]
        return evidence(net, data) - np.sum(np.square(logs)) / (2 * sd**2)

    tuned = bfl.tune(centre, *data, prior_sd=sd)
    assert posterior(tuned) > posterior(bfl.tune(centre, *data)) + 10
    for name in ("g_in", "g_out", "g_bias", "noise"):
        for factor in (0.99, 1.01):
            assert posterior(tuned.replace(**{name: factor * getattr(tuned, name)})) < posterior(
                tuned
            )
    with pytest.raises(ValueError, match="`prior_sd` must be above 0"):
        bfl.tune(centre, *data, prior_sd=0)


@pytest.mark.filterwarnings("ignore:Tuning left")
@pytest.mark.parametrize(("sharp", "noise", "least_gain"), [(0, 1.0, -3), (1, 0.1, 50)])
def test_a_variance_for_each_input_finds_the_relevant_ones_and_not_the_noise(
    sharp, noise, least_gain
):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1060, 20))
    y = np.sin(2 * X[:, 0]) + X[:, 1] ** 2 / 2 if sharp else np.tanh(X.sum(axis=1) / 20**0.5)
    y, net = y + noise * rng.normal(size=1060), bfl.MLP(50, g_bias=1.0, noise=0.5)

    def fresh(net, **options):
        fit = bfl.nngp(bfl.tune(net, X[:60], y[:60], **options), X[:60], y[:60])
        return 60 * fit.predict(X[60:]).log_density(y[60:]).mean()

    by_input, one = net.replace(g_in=(1.0,) * 20), fresh(net)
    assert fresh(by_input) > one + least_gain
    assert sharp or fresh(by_input, prior_sd=100) < one - 10
