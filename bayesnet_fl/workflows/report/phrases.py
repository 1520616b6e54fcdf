"""Numbers and lists, as every report words them."""

import math

from bayesnet_fl.data import Data
from bayesnet_fl.names import listed


def rounded(value: float, step: float = math.inf) -> str:
    """To three digits, or to more if they are needed to show differences of `step`."""
    if 0 < step < math.inf:
        # Or what is nearly 0 would show three digits that mean nothing.
        value = round(float(value), _decimals(step) + 1) + 0.0
    size = abs(value)
    digits = math.ceil(math.log10(size / step)) + 1 if 0 < step < size else 0
    digits = min(max(digits, 3), 12)
    return f"{value:,.0f}" if 10 ** (digits - 1) <= size < 1e12 else f"{value:.{digits}g}"


def with_band(mean: float, lower: float, upper: float) -> list[str]:
    """All three to the same decimal place, which gives the band's width two digits."""
    width = upper - lower
    if not (1e-6 < width < 1e12):
        return [rounded(own, width) for own in (mean, lower, upper)]
    return [f"{own:z,.{max(_decimals(width), 0)}f}" for own in (mean, lower, upper)]


def _decimals(step: float) -> int:
    return 1 - math.floor(math.log10(step))


def inputs_and_classes(data: Data) -> list[str]:
    names = {"Inputs": [column.name for column in data.columns or ()], "Classes": data.classes}
    return [f"{kind}: {listed(list(map(repr, own)), 16)}." for kind, own in names.items() if own]
