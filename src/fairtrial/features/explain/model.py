"""The change in each kind of failure, which a comparison of two runs holds too."""

from typing import Literal

from fairtrial.core.base import Frozen


class Change(Frozen):
    """How many of the shared cases fail in one way, before and after.

    A repeated case counts by the share of its trials that failed.
    """

    name: str
    before: float
    after: float
    difference: float
    """The change in the share of the shared cases, which `low` and `high` bound."""
    low: float | None
    high: float | None
    p_value: float
    """Paired, and adjusted for the number of categories by Holm's method."""
    finding: Literal["fell", "rose", "no clear change"]


class CategoryComparison(Frozen):
    """Each category's change from a baseline to a variant, over the cases that both have."""

    baseline: str
    variant: str
    paired: int
    unpaired: int
    """Cases that one side lacks, that were edited, or whose outcome or category is unknown."""
    changes: tuple[Change, ...]
