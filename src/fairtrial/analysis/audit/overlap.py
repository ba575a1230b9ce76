"""Find pairs of metrics that count the same events."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import combinations
from typing import Literal

from fairtrial.analysis.audit.hits import numerator_of
from fairtrial.core.frozen import Frozen
from fairtrial.core.score import ROUNDING, Score
from fairtrial.core.trace import Trace
from fairtrial.store.record import MetricRecord

Relation = Literal["same", "first-in-second", "second-in-first", "distinct", "no-hits"]


class Overlap(Frozen):
    first: str
    second: str
    shared: int
    """Steps that are in both denominators."""
    overlap: float
    """`shared` over the smaller denominator."""
    hits: Relation
    """Whether one's hits are a subset of the other's; `no-hits` if either has none."""
    quiet: bool
    """Both are built-in detectors under their own names, which are known to share events."""
    opposed: bool = False
    """A hit is a fault in one and a success in the other, so neither can stand for the other."""

    @property
    def redundant(self) -> bool:
        return self.hits not in ("distinct", "no-hits") and not self.opposed

    def __str__(self) -> str:
        first, second = self.first, self.second
        hits = {
            "same": "their hits are the same, so keep one",
            "first-in-second": f"the hits of {first} are a subset of those of {second}",
            "second-in-first": f"the hits of {second} are a subset of those of {first}",
            "distinct": "neither's hits are a subset of the other's, so both can stay",
            "no-hits": "one has no hits to compare",
        }[self.hits]
        if self.opposed and self.hits != "no-hits":
            hits = "one counts faults and the other successes, so both can stay"
        return f"{first} and {second} share {self.overlap:.0%} of their events; {hits}"


class Overlaps:
    """Only a trial's own events can be shared, so each is counted and then forgotten."""

    def __init__(self, metrics: Mapping[str, MetricRecord]) -> None:
        self._metrics = metrics
        # Each is keyed by a pair of names. A name paired with itself holds the metric's own count.
        self._events: Counter[tuple[str, str]] = Counter()
        self._hits: Counter[tuple[str, str]] = Counter()
        self._of_steps: set[str] = set()
        """The metrics whose events are steps, and not traces that a last step stands for."""

    def add(self, trace: Trace, scores: Mapping[str, Score]) -> None:
        whole = {trace.steps[-1].id if trace.steps else ""}
        counted = []
        for name, score in scores.items():
            if score.events:
                events, hits = set(score.events), set(score.hits)
            elif score.value is not None and (score.denominator or 1) == 1:
                events, hits = whole, whole if numerator_of(score) > 0 else set()
            else:
                continue
            if events != whole:
                self._of_steps.add(name)
            self._events[name, name] += len(events)
            self._hits[name, name] += len(hits)
            counted.append((name, events, hits))
        for (first, events, hits), (second, other_events, other_hits) in combinations(counted, 2):
            self._events[first, second] += len(events & other_events)
            self._hits[first, second] += len(hits & other_hits)

    def above(self, limit: float) -> Iterator[Overlap]:
        for first, second in combinations(self._metrics, 2):
            shared = self._events[first, second]
            if not shared or (first in self._of_steps) != (second in self._of_steps):
                continue
            overlap = shared / min(self._events[first, first], self._events[second, second])
            if overlap > limit + ROUNDING:
                yield Overlap(
                    first=first,
                    second=second,
                    shared=shared,
                    overlap=overlap,
                    hits=self._relation(first, second),
                    quiet=self._built_in(first) and self._built_in(second),
                    opposed=self._opposed(first, second),
                )

    def _relation(self, first: str, second: str) -> Relation:
        own, other = self._hits[first, first], self._hits[second, second]
        if not own or not other:
            return "no-hits"
        if self._hits[first, second] < min(own, other):
            return "distinct"
        return "same" if own == other else "first-in-second" if own < other else "second-in-first"

    def _opposed(self, first: str, second: str) -> bool:
        one, other = (self._metrics[name].scale.higher_is_better for name in (first, second))
        return one != other

    def _built_in(self, name: str) -> bool:
        return name.startswith("agent.") and self._metrics[name].source == name
