import numpy as np
import pytest
from cases import distances

import bayesnet_fl as bfl

NET = bfl.ConvNet(20, filter_size=3, padding="valid", g_bias=0.1, noise=0.05)


def label_in_one_patch(points=40):
    X = np.random.default_rng(0).normal(size=(points + 100, 12, 2))
    y = 2 * np.tanh(X[:, :3].sum(axis=(1, 2)) / 6**0.5)
    return X[:points], y[:points], X[points:], y[points:]


def test_with_one_patch_it_is_plain_scaling():
    X, y, X_test, _ = label_in_one_patch(10)
    local, plain = (bfl.kernel_scaling(NET, X[:, :3], y, local=own) for own in (True, False))
    for name in "mean", "var":
        ours, theirs = (getattr(fit.predict(X_test[:, :3]), name) for fit in (local, plain))
        np.testing.assert_allclose(ours, theirs, rtol=1e-5)
    assert (local.readout_norm, local.action) == pytest.approx((plain.readout_norm, plain.action))
    assert abs(local.readout_norm - NET.g_out) > 0.01


def test_it_finds_the_patch_with_the_label_and_refits_alike():
    X, y, X_test, _ = label_in_one_patch()
    fit = bfl.kernel_scaling(NET, X, y, local=True)
    assert np.argmax(np.diag(fit.order_parameters[0])) == 0
    np.testing.assert_array_equal(fit.refit(X, y).predict(X_test).mean, fit.predict(X_test).mean)


@pytest.mark.slow
def test_it_is_closer_to_the_sampled_network_than_plain_scaling():
    X, y, X_test, y_test = label_in_one_patch()
    fits = [bfl.sample(NET, X, y, X_test=X_test)]
    fits += [bfl.kernel_scaling(NET, X, y, local=own) for own in (True, False)]
    means = [fit.predict(X_test).mean for fit in fits]
    errors = [np.mean((mean - y_test) ** 2) for mean in means]
    for local, plain in distances(means), distances(errors):
        assert local < plain


@pytest.mark.parametrize("net", [NET.replace(depth=2), NET.replace(readout="mean_pool")])
def test_other_networks_are_refused(net):
    with pytest.raises(ValueError, match="one layer"):
        bfl.kernel_scaling(net, *label_in_one_patch(5)[:2], local=True)
