"""Inverting many distribution functions at once, when each value of them is dear."""

from collections.abc import Callable

import numpy as np
from scipy.special import ndtri

# The secant rule has this many steps to itself. After them, every other one halves or doubles.
FREE_STEPS, MOST_STEPS = 6, 400


def invert(
    cdf: Callable[[np.ndarray, np.ndarray], np.ndarray],
    level: float,
    start: np.ndarray,
    scale: np.ndarray,
    tolerance: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Where each function reaches `level`, and the deviation of a normal that is as steep there.

    It takes secant steps in Φ⁻¹(cdf), which is nearly straight. So from a good `start` and `scale`
    it needs two or three values, where a bracketing search needs ten.

    Args:
        cdf: Takes points, and their places along the first axis of `start`.
        level: A probability.
        start: A guess at each answer.
        scale: A guess at each deviation.
        tolerance: Of the answers, in deviations.
    """
    x, scale = np.array(start, float), np.array(scale, float)
    low, high, last_x, last_miss = (np.full_like(x, v) for v in (-np.inf, np.inf, np.nan, np.nan))
    miss, is_open, least_scale = np.zeros_like(x), np.ones(x.shape, bool), 1e-3 * scale
    for step in range(MOST_STEPS):
        if not (places := np.flatnonzero(is_open.reshape(len(x), -1).any(axis=1))).size:
            return x, scale
        # Below its support, a distribution function may give NaN.
        shares = np.clip(np.nan_to_num(cdf(x[places], places)), 1e-300, 1 - 1e-16)
        miss[places] = ndtri(shares) - ndtri(level)
        low, high = np.where(miss < 0, x, low), np.where(miss < 0, high, x)
        with np.errstate(all="ignore"):
            secant = (x - last_x) / (miss - last_miss)
            is_usable = is_open & np.isfinite(secant) & (secant > 0)
            scale = np.where(is_usable, secant, scale * np.where(is_open & (step > 0), 4, 1))
            move, middle = -miss * scale, (low + high) / 2
            if step:
                # A flat stretch would send the secant far away.
                move = np.clip(
                    move, *np.multiply.outer([-64, 64], np.abs(x - last_x) + least_scale)
                )
            is_close = np.abs(miss) * np.fmin(np.abs(last_miss) + np.abs(miss), 1) <= tolerance
            is_stray = ~((low < x + move) & (x + move < high)) | (
                step > FREE_STEPS and step % 2 == 1
            )
            safe = np.where(np.isfinite(middle), middle, x + 2 * move)
        proposal = np.where(is_stray & ~is_close, safe, x + move)
        last_x, last_miss, x = x, miss.copy(), np.where(is_open, proposal, x)
        # A point mass leaves no zero to find, only a bracket that closes.
        is_open &= ~is_close & (high - low > tolerance * least_scale + 4 * np.spacing(np.abs(x)))
    raise ValueError(f"The {level:g} quantile was not found. Check the likelihood's `cdf`.")
