"""Measure how often a repeated case passes: at least once, every time, or only sometimes."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable

from fairtrial.analysis.sides import Side
from fairtrial.core.base import Frozen
from fairtrial.stats.means import Groups, estimate_mean, pass_all_k, pass_at_k
from fairtrial.store.stored_run import StoredRun
from fairtrial.store.tallies import PassTally, most_repeats, tally_passes

FLAKY_KEPT = 20
_EVERY_K_UP_TO = 10

_Record = tuple[int, int]
"""A case's passes, and its repeats that were decided."""


class PassRate(Frozen):
    """A mean over the cases with at least k decided repeats, or `None` if there are none."""

    value: float | None
    low: float | None
    high: float | None
    cases: int
    too_few: int
    """The cases that are left out for having fewer than k decided repeats."""


class Reliability(Frozen):
    pass_at_k: dict[int, PassRate]
    """By k, the chance that any of k tries passes."""
    pass_all_k: dict[int, PassRate]
    """The chance that all of k tries pass: pass^k."""
    flaky: int
    """Cases that both passed and failed."""
    flaky_cases: tuple[str, ...]
    """The ids of the first twenty flaky cases."""


class Repeats(Frozen):
    most: int
    trials: Reliability
    metrics: dict[str, Reliability]
    """For each metric that has a pass mark."""


def repeats_of(run: StoredRun, side: Side) -> Repeats | None:
    """Return pass@k and pass^k, or `None` with no repeats. An early stop gives no intervals."""
    variant, only, intervals = side.variant, side.only, side.alpha is None
    most = most_repeats(run, variant)
    if most < 2:
        return None
    ks = sorted({*range(1, min(most, _EVERY_K_UP_TO) + 1), most})
    return Repeats(
        most=most,
        trials=_reliability(tally_passes(run, variant, None, only), ks, intervals),
        metrics={
            name: _reliability(tally_passes(run, variant, name, only), ks, intervals)
            for name, metric in run.record.metrics.items()
            if metric.scale.pass_at is not None
        },
    )


def _reliability(cases: Iterable[PassTally], ks: list[int], intervals: bool) -> Reliability:
    alone: Counter[_Record] = Counter()
    groups: dict[str, Counter[_Record]] = defaultdict(Counter)
    flaky, flaky_cases = 0, []
    for case in cases:
        (alone if case.group is None else groups[case.group])[case.passes, case.decided] += 1
        if 0 < case.passes < case.decided:
            flaky += 1
            if flaky <= FLAKY_KEPT:
                flaky_cases.append(case.id)
    count = alone.total() + sum(group.total() for group in groups.values())

    def rate(chance: Callable[[int, int, int], float | None], k: int) -> PassRate:
        units = Groups()
        for record, times in alone.items():
            if (value := chance(*record, k)) is not None:
                for _ in range(times):
                    units.add(value)
        for group in groups.values():
            known = {record: times for record, times in group.items() if record[1] >= k}
            total = sum((chance(*record, k) or 0) * times for record, times in known.items())
            units.add(total, sum(known.values()))
        estimate = estimate_mean(units, 0, 1, binary=False)
        return PassRate(
            value=estimate.value if estimate else None,
            low=estimate.low if estimate and intervals else None,
            high=estimate.high if estimate and intervals else None,
            cases=int(units.size),
            too_few=count - int(units.size),
        )

    return Reliability(
        pass_at_k={k: rate(pass_at_k, k) for k in ks},
        pass_all_k={k: rate(pass_all_k, k) for k in ks},
        flaky=flaky,
        flaky_cases=tuple(flaky_cases),
    )
