"""Real data: the README's example, and what kernel adaptation is for."""

import cases
import numpy as np
import pytest

import bayesnet_fl as bfl


def kernel_ratio(fits, X_test):
    """Adaptation's kernel error over the NNGP's, net of Monte Carlo error."""
    table = bfl.agreement(fits, X_test)
    assert table["converged"].all()
    distances = np.sqrt(table["kernel_error"] ** 2 - table["kernel_floor"] ** 2)
    return distances["adaptation"] / distances["nngp"]


@pytest.mark.slow
@pytest.mark.example("README", 0)
def test_the_readme_example_runs_and_adaptation_halves_the_kernel_error(capsys):
    example = cases.example("README")
    assert "adaptation" in capsys.readouterr().out
    errors = bfl.agreement(example["fits"], example["data"].X_test)
    for quantity, most in {"mean": 0.04, "var": 0.09, "kernel": 0.03}.items():
        assert errors[f"{quantity}_error"]["cavity"] < most < errors[f"{quantity}_error"]["nngp"]

    # The ratio depends on the split, so it is averaged over the README's and the next.
    net, data = example["net"], bfl.data.digits().split(100, 20, seed=1).standardized()
    fitters = {"network": bfl.sample, "nngp": bfl.nngp, "adaptation": bfl.kernel_adaptation}
    fits = {name: fitter(net, data.X, data.y) for name, fitter in fitters.items()}
    ratios = kernel_ratio(example["fits"], example["data"].X_test), kernel_ratio(fits, data.X[:1])
    assert np.mean(ratios) < 0.5
    assert max(ratios) < 1


@pytest.mark.slow
def test_at_depth_two_adaptation_has_the_closer_last_kernel():
    net, data = bfl.MLP(100, depth=2), bfl.data.digits().split(100, 20).standardized()
    fitters = {"network": bfl.sample, "nngp": bfl.nngp, "adaptation": bfl.kernel_adaptation}
    fits = {name: fitter(net, data.X, data.y) for name, fitter in fitters.items()}
    assert kernel_ratio(fits, data.X_test) < 0.8
