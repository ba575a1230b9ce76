"""The difference between two systems that were tried on the same cases."""

from collections.abc import Sequence
from dataclasses import dataclass

from fairtrial.stats.means import Estimate, Groups, estimate_mean
from fairtrial.stats.significance import sign_flip

# A difference this small is rounding: 0.1 + 0.2 against 0.3 is a tie.
_TIE = 1e-12


@dataclass(frozen=True, slots=True)
class PairedDifference:
    """Candidate minus baseline. Its counts are of units, and say nothing of which way is better."""

    estimate: Estimate
    p_value: float
    test: str
    effect_size: float | None
    """The difference in standard deviations of the differences (Cohen's d for pairs)."""
    higher: int
    level: int
    lower: int
    groups: Groups
    """The differences summed up, for the functions of `power`."""


def paired_difference(
    differences: Sequence[float],
    span: float | None,
    confidence: float = 0.95,
    *,
    sizes: Sequence[float] | None = None,
    seed: int = 0,
) -> PairedDifference | None:
    """The mean difference with its interval and raw p-value; `None` with no pairs.

    `span` is the width of the metric's range, or `None` if it is unbounded. With `sizes`, each
    difference is the sum over a group of that many cases.
    """
    totals = [0.0 if abs(difference) <= _TIE else difference for difference in differences]
    groups = Groups.of(totals, sizes)
    estimate = estimate_difference(groups, span, confidence)
    if estimate is None:
        return None
    p_value, test = sign_flip(totals, seed)
    spread = groups.spread()
    higher, lower = sum(total > 0 for total in totals), sum(total < 0 for total in totals)
    return PairedDifference(
        estimate=estimate,
        p_value=p_value,
        test=test,
        effect_size=None if spread is None else estimate.value / spread,
        higher=higher,
        level=groups.count - higher - lower,
        lower=lower,
        groups=groups,
    )


def estimate_difference(
    differences: Groups, span: float | None, confidence: float = 0.95
) -> Estimate | None:
    """The mean difference and its interval alone, which is all that a gate reads."""
    low = None if span is None else -span
    return estimate_mean(differences, low, span, confidence, binary=False)
