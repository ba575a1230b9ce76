"""Judging a pair in both orders.

A verdict is A's share of the win, whichever was shown first: 1, 0.5 or 0; `None` if unreadable.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from fairtrial.stats.means import Estimate, Groups, estimate_mean


@dataclass(frozen=True, slots=True)
class OrderEffect:
    """What the order of showing does to a judge. An estimate is `None` with no readable pairs."""

    consistent: Estimate | None
    """The share of pairs with the same verdict in both orders."""
    first_place_wins: Estimate | None
    """The share of verdicts won by the answer shown first, ties counting half. 0.5 is fair."""
    unreadable: int


def settle(a_first: float | None, b_first: float | None) -> float | None:
    """The pair's one verdict: a win needs both orders, and an unreadable reply is not a tie."""
    if a_first is None or b_first is None:
        return None
    return a_first if a_first == b_first else 0.5


def order_effect(
    pairs: Iterable[tuple[float | None, float | None]], confidence: float = 0.95
) -> OrderEffect:
    """From each pair's verdicts with A shown first and with B shown first."""
    consistent, first_place, unreadable = Groups(), Groups(), 0
    for a_first, b_first in pairs:
        if a_first is None or b_first is None:
            unreadable += 1
        else:
            consistent.add(a_first == b_first)
            first_place.add((a_first + 1 - b_first) / 2)
    return OrderEffect(
        estimate_mean(consistent, 0, 1, confidence),
        estimate_mean(first_place, 0, 1, confidence, binary=False),
        unreadable,
    )
