"""Noticing data whose scale the prior cannot reach."""

import numpy as np

from bayesnet_fl.networks import Network
from bayesnet_fl.networks.hyperpriors import median

# A mean square that is this many times what the prior expects, or this many times less.
FAR = 100.0


def scale_mismatches(net: Network, X: np.ndarray, y: np.ndarray) -> list[str]:
    """Data of about unit size always pass: an extreme variance is then a choice, not a slip."""

    def variance(name: str) -> float:
        value = median(net.hyperpriors[name]) if name in net.hyperpriors else getattr(net, name)
        return float(np.ravel(value)[-1] if name == "g_bias" else np.mean(value))

    y = net.label_model.as_regression(y)

    with np.errstate(over="ignore"):
        inputs, labels = (float(np.mean(values**2)) for values in (X, y))
    found = []
    if (
        "g_in" in net.used_variances(X.shape)
        and _is_far(inputs)
        and _is_far(inputs * variance("g_in"))
    ):
        found.append(
            f"`X` has the mean square {inputs:.3g}, and `g_in` suits {1 / variance('g_in'):.3g}"
        )
    if net.label_model.HAS_NOISE and _is_far(labels):
        expected = sum(map(variance, ("g_out", "g_bias", "noise")))
        if _is_far(labels / expected):
            found.append(
                f"`y` has the mean square {labels:.3g}, and the prior expects about {expected:.3g}"
            )
    return found


def _is_far(ratio: float) -> bool:
    return ratio > FAR or 0 < ratio < 1 / FAR
