"""The benchmark tasks, each with 20 test points."""

from dataclasses import replace

import bayesnet_fl as bfl

TEST_POINTS = 20
# Each file, and the options that read it.
FILES = {
    "yacht": ("yacht_hydrodynamics.data", {}),
    "energy": ("ENB2012_data.xlsx", {"target": "Y1", "drop": "Y2"}),
    "concrete": ("Concrete_Data.xls", {}),
    "wine": ("winequality-red.csv", {"target": "quality"}),
    "airfoil": ("airfoil_self_noise.dat", {}),
    "mnist": ("mnist_5k.csv.gz", {}),
}


def tasks() -> dict[str, tuple[bfl.Network, bfl.data.Data]]:
    """erf networks with unit variances and no biases."""
    ising = bfl.data.ising(n_train=80, n_test=TEST_POINTS, dim=200, p=0.6, seed=0)
    digits, diabetes = bfl.data.digits(), bfl.data.diabetes()
    return {
        "ising": (bfl.MLP(100), ising),
        "deep": (bfl.MLP(100, depth=3), ising),
        "digits": (bfl.MLP(100), digits.split(100, TEST_POINTS).standardized()),
        "stiff": (bfl.MLP(100), digits.split(300, TEST_POINTS).standardized()),
        "tabular": (bfl.MLP(50, noise=0.45), diabetes.split(400, TEST_POINTS).standardized()),
    }


def table_task(name, folder):
    """The training rows and the network that `compare` makes for a file."""
    # Late, since single_chain.py imports this file into checkouts that lack some of them.
    from bayesnet_fl.fit.problem import Problem
    from bayesnet_fl.theory.default_variances import default_variances
    from bayesnet_fl.workflows.dataset import DataRequest, split

    file, options = FILES[name]
    data = split(bfl.data.read_table(folder / file, **options), DataRequest(source=file), 0)
    data, names = data.standardized(), ("g_in", "g_out", "g_bias", "noise")
    net = default_variances(Problem(bfl.MLP(100), data.X, data.y), names, infer_noise=False).net
    return net, replace(data, X_test=data.X_test[:TEST_POINTS], y_test=data.y_test[:TEST_POINTS])


def gpu_task() -> tuple[bfl.Network, bfl.data.Data]:
    """P = N = 1000: far too slow for the peers on a CPU."""
    return bfl.MLP(1000), bfl.data.digits().split(1000, TEST_POINTS).standardized()
