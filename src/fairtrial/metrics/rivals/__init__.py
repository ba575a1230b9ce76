"""Metrics that judge the variants of a case side by side, and need no reference."""

from fairtrial.metrics.rivals.all_at_once import comparative
from fairtrial.metrics.rivals.in_pairs import pairwise

__all__ = ["comparative", "pairwise"]
