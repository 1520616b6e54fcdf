"""What people pass to the Python fitters, and how fits show themselves."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import multivariate_normal

import bayesnet_fl as bfl
from bayesnet_fl.fit.prediction import Prediction
from bayesnet_fl.fit.table_view import TableView
from bayesnet_fl.fit.units import LabelUnits
from bayesnet_fl.gaussian.mixture import Mixture
from bayesnet_fl.likelihoods.normal import Normal

NET = bfl.MLP(5, g_bias=0.3)
X, Y = np.array([[1, 0], [2, 1], [-1, 1], [0, 0]]), np.array([1, 2, -1, 0])
FRAME = pd.DataFrame(X, columns=["a", "b"], index=[7, 3, 9, 1])


@pytest.mark.parametrize(
    "convert", [np.asarray, np.ndarray.tolist, lambda a: pd.DataFrame(a).squeeze().convert_dtypes()]
)
def test_lists_integers_and_pandas_give_the_same_fit(convert):
    expected = bfl.nngp(NET, X.astype(float), Y.astype(float)).predict(X + 0.0).mean
    assert np.array_equal(bfl.nngp(NET, convert(X), convert(Y)).predict(convert(X)).mean, expected)


def test_a_dataframes_columns_are_matched_by_name():
    fit = bfl.nngp(NET, FRAME, Y)
    shuffled = FRAME[["b", "a"]].assign(remark="text")
    assert np.array_equal(fit.predict(shuffled).mean, bfl.nngp(NET, X, Y).predict(X).mean)
    assert bfl.nngp(NET, FRAME["a"], Y).feature_names is None
    assert bfl.data.Data(FRAME, Y).feature_names == fit.feature_names == ("a", "b")


def test_a_bad_column_is_named():
    with pytest.raises(TypeError, match=r"column 'c' .*get_dummies"):
        bfl.nngp(NET, FRAME.assign(c="red"), Y)
    with pytest.raises(ValueError, match="row 1, column 'c'"):
        bfl.nngp(NET, FRAME.assign(c=pd.array([1, None, 2, 3], dtype="Int64")), Y)


@pytest.mark.parametrize(
    ("inputs", "labels", "cure"),
    [(1e3, 1, {"g_in": 1e-6}), (1e-3, 1, {"g_in": 1e6}), (1, 1e3, {"g_out": 1e6, "noise": 1e4})],
)
def test_data_far_from_the_priors_scale_warn_unless_the_prior_allows_for_it(inputs, labels, cure):
    with pytest.warns(UserWarning, match=f"`{'X' if labels == 1 else 'y'}` has the mean") as caught:
        bfl.nngp(NET, inputs * X, labels * Y)
    assert caught[0].filename == __file__
    bfl.nngp(NET.replace(**cure), inputs * X, labels * Y)


@pytest.mark.parametrize("correlated", [False, True])
def test_class_probabilities_are_the_mixtures_orthant_probabilities(correlated):
    rng = np.random.default_rng(0)
    means, variances = rng.normal(size=(2, 4, 3)), rng.uniform(0.1, 3, (2, 4, 3))
    axes = np.linalg.qr(rng.normal(size=(3, 3)))[0] if correlated else np.eye(3)
    mixture = Mixture(means, variances, np.array([0.8, 0.2]), axes=axes)
    shift, expected = np.array([0.5, 0, -0.5]), np.zeros((4, 3))
    for component, row, winner in np.ndindex(2, 4, 3):
        leads = np.delete(np.eye(3) - np.eye(3)[winner], winner, axis=0)
        covariance = 4 * leads @ axes @ np.diag(variances[component, row] + 0.3) @ axes.T @ leads.T
        orthant = multivariate_normal(leads @ (shift + 2 * means[component, row]), covariance)
        expected[row, winner] += mixture.weights[component] * orthant.cdf([0, 0])
    shares = Prediction(
        Normal().given({"noise": 0.3}), mixture, LabelUnits(shift, np.full(3, 2.0)), True
    ).class_probabilities()
    np.testing.assert_allclose(shares, expected, atol=3.5 * 0.5 / 4096**0.5)
    np.testing.assert_allclose(shares.sum(axis=1), 1)


def test_a_fit_in_a_notebook_shows_its_status_and_keeps_names_as_text():
    fit = replace(bfl.nngp(NET, X, Y), view=TableView(target_name="<b>x</b>"))
    rough = replace(fit, diagnostics=replace(fit.diagnostics, converged=False))
    assert "&lt;b&gt;x&lt;/b&gt;" in fit._repr_html_()
    assert ["NOT CONVERGED" in own._repr_html_() for own in (fit, rough)] == [False, True]
