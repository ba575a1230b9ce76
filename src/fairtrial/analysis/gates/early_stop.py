"""Stop early: read a run's results in plan order, until a sequential test decides each gate.

The driver follows a live run with this, and a report replays the store through it, so both come
to the same verdict.
"""

import itertools
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from fairtrial.analysis.evidence import Counts, estimate_at_stop, possible_values
from fairtrial.analysis.gates.checks import (
    GateCheck,
    GateResult,
    Outcome,
    checks_of,
    over_variants,
    undecided,
    why_too_few_scored,
)
from fairtrial.analysis.gates.regressions import PairCounts, bounds_of, change_text
from fairtrial.analysis.sides import Pair, why_not_comparable
from fairtrial.core.gate import DEFAULT_CONFIDENCE, Gate, GateKind, Verdict
from fairtrial.core.numbers import count_of, figure
from fairtrial.stats.paired import difference_range
from fairtrial.stats.sequence import BettingTest, share_error
from fairtrial.store.record import RunRecord
from fairtrial.store.stored_run import StoredRun
from fairtrial.store.tallies import CaseTally, first_unfinished, start_of_group, tally_trials

_Unit = list[CaseTally]


def why_unstoppable(record: RunRecord) -> str | None:
    """Say why some gate cannot be decided before the run's end, or return `None`."""
    gates = [gate for gate in record.gates if record.held_to(gate)]
    for gate in gates:
        is_same_as_base = gate.tolerance and not gate.baseline and record.base and record.base.same
        if gate.kind not in SEQUENTIAL_TESTS or is_same_as_base:
            return f'the gate "{gate}" is settled only at the end of a run'
        if gate.metric is None:
            continue
        if gate.metric not in record.metrics:  # It reads a figure, such as macro F1.
            return f'the gate "{gate}" is settled only at the end of a run'
        scale = record.metrics[gate.metric].scale
        if gate.percentile or scale.per_event or scale.low is None or scale.high is None:
            return f'the gate "{gate}" does not read the mean of a score that has a fixed range'
    return None if gates else "there are no gates to settle"


def may_stop_early(record: RunRecord) -> bool:
    return bool(record.options.get("stop_early")) and why_unstoppable(record) is None


class _Bound:
    """A limit that a mean must not cross. Unknown values count against either verdict."""

    def __init__(self, sign: int, line: float, tests: Iterator[BettingTest]) -> None:
        self.sign, self.line = sign, line
        self._seen, self._worst, self._best = itertools.islice(tests, 3)

    def add(self, seen: list[float], worst: list[float], best: list[float]) -> None:
        """Add one unit's values: as seen, at worst and at best."""
        for test, values in ((self._seen, seen), (self._worst, worst), (self._best, best)):
            if values:
                test.add(sum(values), len(values))

    @property
    def verdict(self) -> Verdict | None:
        good, bad = ("above", "below") if self.sign > 0 else ("below", "above")
        if self._seen.side == self._worst.side == good:
            return "pass"
        return "fail" if self._best.side == bad else None


class _SequentialTest(ABC):
    """Decides one check from the cases read so far. An outcome, once set, is final."""

    def __init__(self, check: GateCheck) -> None:
        self.check, self.gate = check, check.gate
        self.outcome: Outcome | None = None
        self.alpha, _ = share_error(check.gate.level or DEFAULT_CONFIDENCE)

    @abstractmethod
    def read(self, positions: range) -> None:
        """Read the next cases, and set `outcome` if they decide the check."""

    def units(self, positions: range) -> Iterator[_Unit]:
        """Yield the cases at these positions, a group at a time, until the check is decided."""
        cases = self.check.side.within(positions).cases(self.check.metric)
        for _, unit in itertools.groupby(cases, _unit_of):
            if self.outcome:
                return
            yield list(unit)

    def bound(
        self, sign: int, line: float, ends: tuple[float | None, float | None], *, whole_run: bool
    ) -> _Bound:
        """Return a bound on the system's mean or, with `whole_run`, on this run's own mean."""
        low, high = ends
        assert low is not None and high is not None
        groups = Counter(case.group for case in self.check.side.cases(self.check.metric))
        population = groups.total() if whole_run else None
        largest = max((size for group, size in groups.items() if group is not None), default=1)
        tests = (
            BettingTest(line, low, high, self.alpha, population=population, largest=largest)
            for _ in itertools.count()
        )
        return _Bound(sign, line, tests)


class _AllPassTest(_SequentialTest):
    def read(self, positions: range) -> None:
        side = self.check.side.within(positions)
        if tally_trials(self.check.run, side.variant, side.only).did_not_pass:
            self.outcome = Outcome(verdict="fail", reason="a trial did not pass")


class _LimitTest(_SequentialTest):
    def __init__(self, check: GateCheck) -> None:
        super().__init__(check)
        gate, scale = check.gate, check.scale
        self._counts, self._cases = Counts(), 0
        self._bounds = [
            self.bound(sign, line, (scale.low, scale.high), whole_run=gate.level is None)
            for sign, line in ((1, gate.min), (-1, gate.max))
            if line is not None
        ]

    def read(self, positions: range) -> None:
        for unit in self.units(positions):
            self._cases += len(unit)
            for case in unit:
                self._counts.add(case)
            spans = [possible_values(case, self.check.scale) for case in unit]
            for bound in self._bounds:
                # Where the whole run is in question every case must count, and one that is not
                # applicable moves nothing if it sits on the line.
                neutral = None if self.gate.level else (bound.line, bound.line)
                known = [each[:: bound.sign] for span in spans if (each := span or neutral)]
                worst, best = [span[0] for span in known], [span[1] for span in known]
                bound.add(worst, worst, best)
            self._decide()

    def _decide(self) -> None:
        failed = [bound for bound in self._bounds if bound.verdict == "fail"]
        if not failed and any(bound.verdict is None for bound in self._bounds):
            return
        if why_too_few_scored(
            self.gate, self._counts, self.check.scale, counting_unknown=bool(failed)
        ):
            return
        sides = " and ".join(
            f"{'above' if (bound.sign > 0) != bool(failed) else 'below'} {bound.line:g}"
            for bound in failed or self._bounds
        )
        mean = self._counts.total / self._counts.scored if self._counts.scored else None
        whose = "the mean" if self.gate.level else "the whole run's mean"
        self.outcome = Outcome(
            verdict="fail" if failed else "pass",
            reason=f"{figure(mean)} after {count_of(self._cases, 'case')} shows {whose} "
            f"to be {sides}",
        )


class _ChangeTest(_SequentialTest):
    def __init__(self, check: GateCheck) -> None:
        super().__init__(check)
        assert check.baseline is not None and check.gate.tolerance is not None
        self._baseline, self._tolerance = check.baseline, check.gate.tolerance
        sign, factor, line, _ = self._tolerance
        self._ends = difference_range(check.scale, factor)
        self._bound = self.bound(sign, line, self._ends, whole_run=False)
        self._comparable = why_not_comparable(check.baseline, check.side, check.metric) is None
        # Cases that the variant lacks never come up in its plan, and could hide a drop.
        self._may_pass = self._comparable and all(after for _, after in check.pairs())
        self._counts = PairCounts()
        self._seen: list[tuple[str | None, float, float]] = []
        self._baseline_total = 0.0

    def read(self, positions: range) -> None:
        if not self._comparable:
            return
        units = list(self.units(positions))
        befores = self._baseline_cases(positions, [case.id for unit in units for case in unit])
        for unit in units:
            if not self.outcome:
                self._add((befores.get(case.id), case) for case in unit)
                self._decide()

    def _baseline_cases(self, positions: range, ids: list[str]) -> dict[str, CaseTally]:
        baseline, metric = self._baseline, self.check.metric
        if isinstance(baseline.source, StoredRun):
            return {case.id: case for case in baseline.within(positions).cases(metric)}
        return {case.id: case for case in baseline.source.cases(baseline.variant, metric, ids)}

    def _add(self, pairs: Iterable[Pair]) -> None:
        sign, factor, _, _ = self._tolerance
        readings: tuple[list[float], ...] = ([], [], [])
        for pair in pairs:
            self._counts.add(pair)
            if (bounds := bounds_of(pair, self.check.scale, sign)) is None:
                continue
            views = (bounds.seen, bounds.worst, bounds.best)
            for reading, values in zip(readings, views, strict=True):
                if values:
                    reading.append(values[1] - factor * values[0])
            if bounds.seen:
                self._seen.append((bounds.group, readings[0][-1], 1))
                self._baseline_total += bounds.seen[0]
        self._bound.add(*readings)

    def _decide(self) -> None:
        verdict, scale = self._bound.verdict, self.check.scale
        if verdict is None or (verdict == "pass" and not self._may_pass):
            return
        if why_too_few_scored(
            self.gate, self._counts.trials, scale, counting_unknown=verdict == "fail"
        ):
            return
        if estimate := estimate_at_stop(self._seen, *self._ends, self.alpha):
            baseline = self._baseline_total / len(self._seen)
            self.outcome = Outcome(
                verdict=verdict,
                reason=f"after {count_of(len(self._seen), 'pair')} the change is "
                f"{change_text(estimate, self._tolerance, baseline, scale)}, "
                f"all of it {'within' if verdict == 'pass' else 'past'} the limit",
            )


SEQUENTIAL_TESTS: dict[GateKind, Callable[[GateCheck], _SequentialTest]] = {
    "all_pass": _AllPassTest,
    "limit": _LimitTest,
    "change": _ChangeTest,
}


class Sequences:
    """The sequential tests of all of a run's gates."""

    def __init__(self, run: StoredRun) -> None:
        self.read_to = 0
        """The position of the first case that has not been read."""
        self._run = run
        self._tests = [
            [SEQUENTIAL_TESTS[check.gate.kind](check) for check in checks]
            for checks in checks_of(run)
        ]

    def read(self, before: int) -> bool:
        """Read the finished cases before a position, and return whether every gate is decided."""
        unfinished = first_unfinished(self._run, self.read_to)
        end = before if unfinished is None else min(before, unfinished)
        end = start_of_group(self._run, end, self.read_to)
        if end > self.read_to:
            for test in itertools.chain.from_iterable(self._tests):
                if test.outcome is None:
                    test.read(range(self.read_to, end))
            self.read_to = end
        return all(map(_is_decided, self._tests))

    def results(self) -> tuple[GateResult, ...]:
        left_open = undecided("it was not settled when the run stopped")
        return tuple(
            over_variants(
                tests[0].gate, {each.check.side.name: each.outcome or left_open for each in tests}
            )
            for tests in self._tests
        )


class Stop(NamedTuple):
    read: range
    """The positions of the cases that were read."""
    gates: tuple[GateResult, ...]


def stop_of(run: StoredRun) -> Stop | None:
    """Return where a run stopped early and the gates' results there, or `None` if it did not."""
    if not may_stop_early(run.record) or (unfinished := first_unfinished(run)) is None:
        return None
    sequences = Sequences(run)
    if not sequences.read(unfinished):
        return None
    return Stop(range(sequences.read_to), sequences.results())


def at_last_look(gate: Gate, record: RunRecord) -> Gate:
    """Return the gate with the confidence that remains after early stopping has had its share."""
    if gate.level is None or not may_stop_early(record):
        return gate
    return gate.model_copy(update={"confidence": share_error(gate.level)[1]})


def _is_decided(tests: list[_SequentialTest]) -> bool:
    verdicts = {each.outcome.verdict if each.outcome else None for each in tests}
    return "fail" in verdicts or verdicts == {"pass"}


def _unit_of(case: CaseTally) -> str | int:
    return case.position if case.group is None else case.group
