"""The distribution functions that the methods share."""

import itertools
import math
from functools import lru_cache
from statistics import NormalDist
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    Floats = NDArray[np.float64]

_MOST_SUMMED = 50
_TINY = 1e-300
_CLOSE_ENOUGH = 1e-15


def check_level(level: float) -> float:
    """Return a confidence, error rate, power or share, refusing any outside (0, 1)."""
    if not 0 < level < 1:
        raise ValueError(f"expected a level between 0 and 1, such as 0.95, but got {level}")
    return level


def tail(confidence: float) -> float:
    """Return the probability that a two-sided interval leaves on each side."""
    return (1 - check_level(confidence)) / 2


def z_point(confidence: float) -> float:
    """Return how many standard errors a two-sided normal interval spans each way."""
    return -NormalDist().inv_cdf(tail(confidence))


@lru_cache(maxsize=1024)
def t_point(confidence: float, freedom: int) -> float:
    """Return how many standard errors a two-sided Student's t interval spans each way."""
    outside = 2 * tail(confidence)

    def is_too_narrow(t: float) -> bool:
        whole = freedom + t * t
        return _incomplete_beta(freedom / 2, 0.5, freedom / whole, t * t / whole) > outside

    low = high = z_point(confidence)
    while is_too_narrow(high):
        low, high = high, 2 * high
    while low < (middle := (low + high) / 2) < high:
        low, high = (middle, high) if is_too_narrow(middle) else (low, middle)
    return high


def binomial_cdf(hits: int, n: int, rate: float) -> float:
    """Return the chance of at most `hits` in `n` tries."""
    if hits < 0:
        return 0.0
    if hits >= n:
        return 1.0
    if n <= _MOST_SUMMED:  # So that a chance such as 1/16 comes out exact.
        return math.fsum(math.comb(n, k) * rate**k * (1 - rate) ** (n - k) for k in range(hits + 1))
    return _incomplete_beta(n - hits, hits + 1, 1 - rate, rate)


def _incomplete_beta(a: float, b: float, x: float, rest: float) -> float:
    """Return the regularised incomplete beta function, by its continued fraction (DLMF 8.17.22).

    `rest` is 1 − x. The caller gives it, since subtracting here would lose its digits near x = 1.
    """
    if x <= 0 or rest <= 0:
        return float(x > 0)
    if x > (a + 1) / (a + b + 2):  # The fraction converges quickly only below this point.
        return 1 - _incomplete_beta(b, a, rest, x)
    # Lentz's method keeps the ratios of successive numerators and of successive denominators.
    fraction, numerators, denominators = 1.0, 1.0, 0.0
    for step in itertools.count(1):
        m = step // 2
        term = -(a + m) * (a + b + m) if step % 2 else m * (b - m)
        term *= x / ((a + step - 1) * (a + step))
        numerators = (1 + term / numerators) or _TINY
        denominators = 1 / ((1 + term * denominators) or _TINY)
        fraction *= numerators * denominators
        if abs(numerators * denominators - 1) < _CLOSE_ENOUGH:
            break
    log_beta = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    return math.exp(a * math.log(x) + b * math.log(rest) - log_beta) / (a * fraction)
