"""Reference cases and small problems that several test files share."""

import json
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from scipy.stats import multivariate_normal

import bayesnet_fl as bfl


def reference(*files):
    """Each case of these files, by name, with its network built and its lists as arrays."""
    cases = {}
    for file in files:
        text = (Path(__file__).parent / "reference" / f"{file}.json").read_text()
        for case in json.loads(text)["cases"]:
            settings = {"width": 1, **case["net"]}
            if "slope" in settings:
                settings["activation"] = bfl.activations.leaky_relu(settings.pop("slope"))
            if settings.pop("stride", None):
                settings["filter_size"] = settings.pop("filter")
            net = {"conv": bfl.ConvNet, "resnet": bfl.ResNet}.get(case.get("kind"), bfl.MLP)(
                **settings
            )
            arrays = {key: np.array(v) for key, v in case.items() if isinstance(v, list)}
            cases[case["name"]] = SimpleNamespace(**(case | arrays | {"net": net}))
    return cases


def each(cases):
    return pytest.mark.parametrize("case", cases.values(), ids=cases.keys())


LINEAR = reference("linear_exact")
POSTERIORS = LINEAR | reference("nonlinear_small")


def sharp_problem():
    """A narrow linear network, with labels far above the prior's scale."""
    rng = np.random.default_rng(0)
    X, X_test = rng.normal(size=(8, 20)), rng.normal(size=(5, 20))
    return bfl.MLP(4, activation="linear", noise=1.0), X, 4 * rng.normal(size=8), X_test


def worst_z(estimate, expected, error):
    return np.max(np.abs(estimate - np.asarray(expected)) / error)


def distances(arrays):
    """The relative distance of each of the other arrays from the first."""
    return [np.linalg.norm(array - arrays[0]) / np.linalg.norm(arrays[0]) for array in arrays[1:]]


def kernel_of(net, X):
    with jax.enable_x64(True):
        return np.array(net.kernel(X))


def log_likelihood(kernel, y, noise):
    return multivariate_normal(cov=kernel + noise * np.eye(len(y))).logpdf(y)


def gaussian_process(kernel, y, noise):
    """The textbook mean and variance at the rows of `kernel` that follow the training rows."""
    train = len(y)
    cross = kernel[train:, :train]
    gain = cross @ np.linalg.inv(kernel[:train, :train] + noise * np.eye(train))
    return gain @ y, np.diag(kernel[train:, train:] - gain @ cross.T)


def z_against(prediction, expected):
    """The worst z-score of the means, and of the variances."""
    return [
        worst_z(
            getattr(prediction, name),
            expected[name],
            np.hypot(getattr(prediction, f"{name}_se"), expected.get(f"{name}_se", 0)),
        )
        for name in ("mean", "var")
    ]
