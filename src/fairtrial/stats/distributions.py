"""The distribution functions that the methods share. SciPy is loaded only for t and binomial."""

from functools import lru_cache
from statistics import NormalDist
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    Floats = NDArray[np.float64]


def check_level(level: float) -> float:
    """A confidence, error rate, power or share, which must lie strictly between 0 and 1."""
    if not 0 < level < 1:
        raise ValueError(f"expected a level between 0 and 1, such as 0.95, but got {level}")
    return level


def tail(confidence: float) -> float:
    """The chance that a two-sided interval leaves on each side."""
    return (1 - check_level(confidence)) / 2


def z_point(confidence: float) -> float:
    """How many standard errors a two-sided normal interval spans each way."""
    return -NormalDist().inv_cdf(tail(confidence))


@lru_cache(maxsize=1024)
def t_point(confidence: float, freedom: int) -> float:
    """The same for Student's t with that many degrees of freedom."""
    from scipy.special import stdtrit

    return -float(stdtrit(freedom, tail(confidence)))


def binomial_cdf(hits: int, n: int, rate: float) -> float:
    """The chance of at most `hits` in `n` tries."""
    if hits < 0:
        return 0.0
    if hits >= n:
        return 1.0
    from scipy.special import betainc

    return float(betainc(n - hits, hits + 1, 1 - rate))
