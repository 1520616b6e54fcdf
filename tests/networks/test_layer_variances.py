"""Variances by layer, and tempering."""

import numpy as np
import numpyro.distributions as dist
import pytest
from cases import ARCHITECTURES, kernel_of, worst_z
from hypothesis import given
from hypothesis import strategies as st
from numpyro.infer.util import log_density

import bayesnet_fl as bfl
from bayesnet_fl.networks.finite import weight_shapes

RNG = np.random.default_rng(0)
X, X_TEST, Y = RNG.normal(size=(6, 3)), RNG.normal(size=(4, 3)), 2 * RNG.normal(size=6)
LINEAR = bfl.MLP(5, depth=3, activation="linear", noise=0.3)
VARIANCE = st.floats(0.1, 10)


@given(st.tuples(VARIANCE, VARIANCE), st.tuples(*[VARIANCE | st.just(0.0)] * 3, VARIANCE))
def test_a_linear_networks_kernel_is_the_sum_over_its_layers(g, b):
    expected = (X @ X.T / 3 + b[0]) * g[0] * g[1] + b[1] * g[1] + b[2] + b[3]
    np.testing.assert_allclose(kernel_of(LINEAR.replace(g_hidden=g, g_bias=b), X), expected)


@pytest.mark.parametrize(
    "name",
    [
        "resnet",
        *(pytest.param(n, marks=pytest.mark.slow) for n in ("conv_flatten", "rnn_first_step")),
    ],
)
def test_random_networks_have_the_kernel(name):
    net, inputs = ARCHITECTURES[name].net, ARCHITECTURES[name].X[:3]
    depth, is_rnn = len(net.widths), isinstance(net, bfl.RNN)
    by_layer = {"depth": 2, "g_bias": (0.1, 0.1, 2.0)}
    if not is_rnn:
        by_layer = {"g_hidden": (3.0, 0.5)[: depth - 1], "g_bias": (*(0, 1.5, 0.2)[:depth], 2.0)}
    # A linear network that uses each weight once has the same second moments at any width.
    net = net.replace(activation="linear", **by_layer)
    f = bfl.propagation.prior_draws(net, inputs, 20_000)
    products = f[:, :, None] * f[:, None, :]
    moments, error = products.mean(0), products.std(0) / len(f) ** 0.5
    assert worst_z(moments, kernel_of(net, inputs), error) < 4
    reversed_ = net.replace(g_bias=2.0 if is_rnn else net.g_bias[::-1])
    assert worst_z(moments, kernel_of(reversed_, inputs), error) > 4


@pytest.mark.parametrize("fitter", [bfl.exact, bfl.kernel_scaling, bfl.kernel_adaptation])
def test_only_the_product_of_a_linear_networks_gains_counts(fitter):
    net = LINEAR.replace(width=12)
    uneven, even = (fitter(net.replace(g_hidden=g), X, Y) for g in ((8.0, 0.5), 2.0))
    np.testing.assert_allclose(uneven.predict(X_TEST).mean, even.predict(X_TEST).mean, 1e-5)
    np.testing.assert_allclose(uneven.hidden_kernel(1), 4 * even.hidden_kernel(1), 1e-4)


def test_tuning_finds_each_entry_and_leaves_zeros(tmp_path):
    net = bfl.MLP(5, depth=2, g_bias=(0.0, 1.0, 1.0), noise=0.3)
    tuned = bfl.tune(net, X, Y + 3, parameters="g_bias", prior_sd=2.0)

    def score(g_bias):
        evidence = bfl.nngp(net.replace(g_bias=g_bias), X, Y + 3).log_evidence().value
        return evidence - np.sum(np.log(g_bias[1:]) ** 2) / 8

    assert tuned.g_bias[0] == 0
    for step in (1, 1.1, 1), (1, 0.9, 1), (1, 1, 1.1), (1, 1, 0.9):
        assert score(np.multiply(tuned.g_bias, step)) < score(tuned.g_bias)
    bfl.nngp(tuned, X, Y).save(tmp_path / "fit.nc")
    assert (
        bfl.load(tmp_path / "fit.nc").net == bfl.load(tmp_path / "fit.nc", net=tuned).net == tuned
    )


@pytest.mark.usefixtures("float64")
def test_tempering_raises_the_density_of_the_weights_to_a_power():
    net, T = bfl.MLP(3, depth=2, g_hidden=(1.5,), g_bias=(0.2, 0.5, 1.0), noise=0.3), 0.25

    def change(own, factor):
        """Between two sets of weights, whose unit normals are `factor` times as large."""
        rng, shapes = np.random.default_rng(1), weight_shapes(net.model, X, Y)
        both = [{site: factor * rng.normal(size=shape) for site, shape in shapes} for _ in "ab"]
        return np.subtract(*(log_density(own.model, (X, Y), {}, w)[0] for w in both))

    assert change(net.tempered(T), T**-0.5) == pytest.approx(change(net, 1) / T)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: bfl.MLP(3, depth=3, g_hidden=(1.0, 1.0, 1.0)), "has 2 hidden layers after"),
        (lambda: bfl.MLP(3, g_bias=(1.0,)), "needs 2.*readout's last"),
        (lambda: bfl.MLP(3, g_bias=(1.0, -1.0)), "at least 0"),
        (lambda: bfl.RNN(3, depth=2, g_bias=(1.0, 2.0, 1.0)), "share their variances"),
        (lambda: bfl.propagation.fixed_point(bfl.MLP(3, g_bias=(1.0, 2.0))), "every layer"),
        (lambda: bfl.MLP(3).tempered(0), "`T` must be above 0"),
        (lambda: bfl.MLP(3, noise=dist.LogNormal()).tempered(2), "fixed variances"),
        (lambda: bfl.MLP(3, weight_prior="uniform").tempered(2), "multiply `noise`"),
    ],
)
def test_what_has_no_meaning_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()
