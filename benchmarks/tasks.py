"""The benchmark tasks: erf networks with unit variances, no biases and 20 test points."""

import bayesnet_fl as bfl

TEST_POINTS = 20


def tasks() -> dict[str, tuple[bfl.Network, bfl.data.Data]]:
    ising = bfl.data.ising(n_train=80, n_test=TEST_POINTS, dim=200, p=0.6, seed=0)
    digits, diabetes = bfl.data.digits(), bfl.data.diabetes()
    return {
        "ising": (bfl.MLP(100), ising),
        "deep": (bfl.MLP(100, depth=3), ising),
        "digits": (bfl.MLP(100), digits.split(100, TEST_POINTS).standardized()),
        "stiff": (bfl.MLP(100), digits.split(300, TEST_POINTS).standardized()),
        "tabular": (bfl.MLP(50, noise=0.45), diabetes.split(400, TEST_POINTS).standardized()),
    }


def gpu_task() -> tuple[bfl.Network, bfl.data.Data]:
    """P = N = 1000: far too slow for the peers on a CPU."""
    return bfl.MLP(1000), bfl.data.digits().split(1000, TEST_POINTS).standardized()
