import pickle

import numpy as np
import pytest
from cases import example
from scipy.special import expit
from sklearn.utils.estimator_checks import check_estimator

from bayesnet_fl import ConvergenceWarning
from bayesnet_fl.estimators import BayesianNetworkClassifier, BayesianNetworkRegressor

NOISE_SD = 30


def curve(rows, seed):
    """Far from unit scale, with an offset."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(-2, 2, rows)
    return 500 + 1e3 * x[:, None], 1e4 + 100 * np.sin(1.5 * x) + NOISE_SD * rng.normal(size=rows)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.filterwarnings("ignore::bayesnet_fl.ConvergenceWarning")
@pytest.mark.parametrize(
    "options",
    [
        pytest.param(
            {"method": "nngp", "activation": "erf"}, id="nngp", marks=pytest.mark.thorough
        ),
        pytest.param(
            {"width": 8, "chains": 2, "warmup": 30, "draws": 20},
            id="sample",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_scikit_learns_checks(options):
    results = check_estimator(BayesianNetworkRegressor(**options))
    assert sum(result["status"] == "passed" for result in results) > 45


@pytest.mark.parametrize(
    "method",
    [
        "nngp",
        "scaling",
        pytest.param("sample", marks=pytest.mark.thorough),
        pytest.param("adaptation", marks=pytest.mark.slow),
    ],
)
def test_it_finds_the_noise_and_answers_in_the_datas_units(method):
    model = BayesianNetworkRegressor(10, method=method, g_in=1.0, target_ess=100, max_seconds=None)
    model, (X, y) = pickle.loads(pickle.dumps(model.fit(*curve(60, 0)))), curve(3000, 1)
    mean, sd = model.predict(X, return_std=True)
    assert np.sqrt(np.mean((mean - y) ** 2)) < 1.2 * NOISE_SD
    # Sixty rows tell the noise's deviation to 1/√120, or 9%.
    assert np.std((mean - y) / sd) == pytest.approx(1, abs=0.27)
    np.testing.assert_allclose(model.fit_.predict(X[-5:]).mean, mean[-5:])


@pytest.mark.parametrize(
    "options",
    [
        {"method": "exact"},
        {"method": "mean_field", "noise": 0.001},
    ],
)
def test_linear_theories_find_a_line(options):
    X = np.linspace(0, 50, 20)[:, None]
    # Without noise, the evidence has no maximum inside the variances' ranges.
    with pytest.warns(ConvergenceWarning, match="Tuning left"):
        model = BayesianNetworkRegressor(activation="linear", **options).fit(X, 3 * X[:, 0] + 7)
    assert model.predict([[100]]) == pytest.approx([307], rel=0.02)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.filterwarnings("ignore::bayesnet_fl.ConvergenceWarning")
def test_scikit_learns_checks_of_the_classifier():
    results = check_estimator(BayesianNetworkClassifier(8, chains=2, warmup=30, draws=20))
    assert sum(result["status"] == "passed" for result in results) > 45


def test_the_classifier_finds_the_true_probabilities_of_named_classes():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, 200)
    y = np.where(rng.random(200) < expit(3 * x), "pass", "fail")
    model = BayesianNetworkClassifier(5, target_ess=100).fit(500 + 1e3 * x[:, None], y)
    grid = np.array([-1.0, 0.0, 1.0])
    # Some 50 rows lie near each, which tell a share to 0.07 at worst.
    shares = model.predict_proba(500 + 1e3 * grid[:, None])
    np.testing.assert_allclose(shares[:, 1], expit(3 * grid), atol=0.15)
    assert list(model.predict([[-1000], [2000]])) == list(model.fit_.classes) == ["fail", "pass"]
    with pytest.raises(ValueError, match="only one class, pass"):
        model.fit(x[:, None], ["pass"] * 200)


@pytest.mark.slow
def test_counts_keep_their_units():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, (100, 1))
    model = BayesianNetworkRegressor(10, likelihood="poisson").fit(
        x, rng.poisson(20 * np.exp(x[:, 0]))
    )
    mean, sd = model.predict([[0.0]], return_std=True)
    assert (mean, sd) == (pytest.approx(20, rel=0.1), pytest.approx(20**0.5, rel=0.1))


@pytest.mark.filterwarnings("ignore:Tuning")
def test_outputs_get_a_noise_each_or_a_warning():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 2))
    y = X + rng.normal(size=X.shape) * [0.05, 1.0]
    options = {"activation": "erf", "g_in": 0.3, "g_out": 4.0, "g_bias": 0.1}
    sd = BayesianNetworkRegressor(method="nngp", **options).fit(X, y).predict([[0, 0]], True)[1]
    np.testing.assert_allclose(sd, [[0.05, 1.0]], rtol=0.27)
    with pytest.warns(ConvergenceWarning, match="outputs' noise differs"):
        BayesianNetworkRegressor(method="scaling", **options).fit(X, y)


@pytest.mark.thorough
@pytest.mark.example("own-data", 0)
def test_the_manuals_example_beats_guessing():
    assert example("own-data")["scores"].mean() > 0.4
