"""R-hat, effective sample size and Monte Carlo error, for many quantities at once.

The definitions are those of Vehtari et al. (2021), as in ArviZ. They are put together from
NumPyro's vectorised pieces because they run on every test point while sampling goes on.
Draws have shape (chains, draws, …) throughout.
"""

import math
import time
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import NamedTuple

import numpy as np
from numpyro.diagnostics import effective_sample_size, gelman_rubin
from scipy.special import ndtri

FEWEST_DRAWS = 4
# Few enough to stay in the processor's cache.
BLOCK_NUMBERS = 2**17


class Mixing(NamedTuple):
    """The worst R-hat and the least bulk effective sample size."""

    r_hat: float
    ess: float


UNMIXED = Mixing(np.inf, 0.0)


def mixing(*quantities: np.ndarray) -> Mixing:
    """Judge all quantities, but for those that never vary, such as an odd network's f(0)."""
    return worst(own for draws in quantities for own in _by_block(draws))


def by_name(quantities: Mapping[str, np.ndarray]) -> dict[str, Mixing]:
    """Judge each quantity that varies."""
    blocks = {name: _by_block(draws) for name, draws in quantities.items()}
    return {name: worst(own) for name, own in blocks.items() if own}


def worst(parts: Iterable[Mixing]) -> Mixing:
    r_hats, sizes = zip(*list(parts) or [UNMIXED], strict=True)
    return Mixing(max(r_hats), min(sizes))


@cache
def seconds_per_number() -> float:
    """What judging takes on this machine, so that a time limit can allow for it."""
    draws, started = np.random.default_rng(0).random((4, 500, 16)), time.perf_counter()
    mixing(draws)
    return (time.perf_counter() - started) / draws.size


def mean_error(draws: np.ndarray) -> np.ndarray:
    """The standard error of each quantity's mean; infinite if there are too few draws to tell."""
    if draws.shape[1] < FEWEST_DRAWS:
        return np.full(draws.shape[2:], np.inf)
    errors = []
    for block in _column_blocks(draws):
        error = block.std(axis=(0, 1), ddof=1)
        varies = np.ptp(block, axis=(0, 1)) > 0
        if varies.any():
            error[varies] /= np.sqrt(_ess(_split(block[..., varies] / error[varies])))
        errors.append(error)
    return np.concatenate(errors).reshape(draws.shape[2:])


def _by_block(draws: np.ndarray) -> list[Mixing]:
    if draws.size and (draws.shape[1] < FEWEST_DRAWS or not np.isfinite(draws).all()):
        return [UNMIXED]
    return [own for own in map(_of_block, _column_blocks(draws)) if own]


def _of_block(block: np.ndarray) -> Mixing | None:
    halves = _split(block[..., np.ptp(block, axis=(0, 1)) > 0])
    if halves.size == 0:
        return None
    if not np.ptp(halves, axis=1).any(axis=0).all():
        return UNMIXED
    bulk = _normal_scores(halves)
    folded = _normal_scores(np.abs(halves - np.median(halves, axis=(0, 1))))
    # Two values, equally far from their median, fold into one.
    with np.errstate(divide="ignore", invalid="ignore"):
        r_hat = np.fmax(gelman_rubin(bulk), gelman_rubin(folded)).max()
    return Mixing(float(r_hat), float(_ess(bulk).min()))


def _column_blocks(draws: np.ndarray) -> Iterator[np.ndarray]:
    columns = draws.reshape(*draws.shape[:2], math.prod(draws.shape[2:]))
    size = max(1, BLOCK_NUMBERS // (draws.shape[0] * draws.shape[1]))
    for start in range(0, columns.shape[2], size):
        yield columns[..., start : start + size].astype(float)


def _split(draws: np.ndarray) -> np.ndarray:
    half = draws.shape[1] // 2
    return np.concatenate([draws[:, :half], draws[:, -half:]])


def _normal_scores(draws: np.ndarray) -> np.ndarray:
    total = draws.shape[0] * draws.shape[1]
    # Ranks are whole or half numbers, so a small table replaces most calls of the quantile.
    table = ndtri((np.arange(2, 2 * total + 1) / 2 - 3 / 8) / (total + 1 / 4))
    scores = np.array(draws.reshape(total, -1).T, order="C")
    for row in scores:
        # SciPy's `rankdata` takes a stable sort, which is several times slower.
        _, group, counts = np.unique(row, return_inverse=True, return_counts=True)
        row[:] = table[2 * np.cumsum(counts) - counts - 1][group]
    return scores.T.reshape(draws.shape)


def _ess(draws: np.ndarray) -> np.ndarray:
    total = draws.shape[0] * draws.shape[1]
    with np.errstate(divide="ignore", invalid="ignore"):
        size = effective_sample_size(draws)
    # Anticorrelated draws can make the estimate huge or negative; ArviZ caps it here too.
    ceiling = total * max(np.log10(total), 1)
    return np.where(np.isnan(size), 1, np.where(size > 0, np.minimum(size, ceiling), ceiling))
