"""pass@k and pass^k of one case. Average them over cases with `estimate_mean(binary=False)`."""

from math import comb


def pass_at_k(passes: int, repeats: int, k: int) -> float | None:
    """The chance that any of k tries passes; `None` with fewer than k scored repeats."""
    all_fail = pass_all_k(repeats - passes, repeats, k)
    return None if all_fail is None else 1 - all_fail


def pass_all_k(passes: int, repeats: int, k: int) -> float | None:
    """The chance that all of k tries pass (pass^k); `None` with fewer than k scored repeats."""
    if k < 1 or not 0 <= passes <= repeats:
        raise ValueError(f"k must be at least 1, and passes from 0 to the {repeats} repeats")
    return comb(passes, k) / comb(repeats, k) if repeats >= k else None
