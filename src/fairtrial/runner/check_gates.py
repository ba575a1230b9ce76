"""Check a suite's gates against the run that is about to start, and pin their baselines."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from fairtrial.analysis.gates.early_stop import at_last_look, why_unstoppable
from fairtrial.analysis.gates.regressions import how_to_renew
from fairtrial.analysis.gates.thresholds import fewest_to_pass
from fairtrial.analysis.sides import baseline_side, split_variant, what_changed
from fairtrial.core.errors import InputError, did_you_mean
from fairtrial.core.gate import Gate
from fairtrial.core.numbers import count_of
from fairtrial.core.score import Scale
from fairtrial.metrics.metric_set import MetricSet
from fairtrial.runner.select import no_such_variant
from fairtrial.stats.power import MOST_UNITS
from fairtrial.store.baselines import Baseline, is_file_name, read_baseline
from fairtrial.store.record import RunRecord
from fairtrial.store.staging import StagedRun
from fairtrial.store.store import Store
from fairtrial.suite.model import Suite


class _Size(NamedTuple):
    cases: int
    units: int


def with_gates(
    record: RunRecord, suite: Suite, metric_set: MetricSet, staged: StagedRun, store: Path
) -> RunRecord:
    """The record with the gates that hold for its variants. The store need not exist yet."""
    gating = _Gating(record, suite, staged, store)
    for index, gate in enumerate(suite.gates):
        try:
            _check(gate, metric_set, gating.variants)
            gating.add(gate)
        except InputError as error:
            raise error.at(suite.place("gates", index)) from None
    record = gating.record
    if record.options.get("stop_early") and (why := why_unstoppable(record)):
        if not record.gates:
            raise InputError(f"--stop-early: {why}. Add a gate, or leave the flag out.")
        gating.notices.append(f"--stop-early cannot end this run sooner: {why}.")
    notices = (*record.notices, *dict.fromkeys(gating.notices), *gating.too_small())
    return record.model_copy(update={"notices": notices})


class _Gating:
    def __init__(self, record: RunRecord, suite: Suite, staged: StagedRun, store: Path) -> None:
        self.record = record
        self.notices: list[str] = []
        self._suite, self._staged, self._store = suite, staged, store
        self._sizes: list[_Size | None] = []
        # `--model` makes variants of its own, where `--variant` only leaves some out.
        named = () if record.options.get("model") else suite.named_variants
        self._rivals = list(dict.fromkeys([*named, *record.variants]))
        self.variants = [*record.variants, *suite.named_variants]

    def add(self, gate: Gate) -> None:
        if gate.tolerance and gate.baseline is None:
            gate = gate.model_copy(update={"baseline": self._rivals[0]})
        if gate.variant is not None and gate.variant not in self.record.variants:
            self.notices.append(f'The gate "{gate}" is left out with its variant.')
            return
        if gate.baseline is not None and not self._has_baseline(gate, gate.baseline):
            self.notices.append(f'The gate "{gate}" is left out: it needs two of the variants.')
            return
        size = self._size(gate) if gate.is_sliced or gate.level else None
        if size and not size.cases:
            if not (self.record.is_filtered or self.record.options.get("only_failed")):
                raise InputError(
                    f'no case is in the slice of the gate "{gate}". Check its spelling.'
                )
            self.notices.append(f'The gate "{gate}" is left out with its cases.')
            return
        if size and gate.percentile and gate.level and size.units < size.cases:
            raise InputError(
                "a percentile has no interval over cases that come in groups. "
                "Gate on the mean, or on the percentile with `max` and no `confidence`."
            )
        self._sizes.append(size)
        self.record = self.record.model_copy(update={"gates": (*self.record.gates, gate)})

    def too_small(self) -> Iterator[str]:
        for gate, size in zip(self.record.gates, self._sizes, strict=True):
            if size is None or gate.metric is None or gate.level is None:
                continue
            scale = self.record.metrics[gate.metric].scale
            fewest = fewest_to_pass(at_last_look(gate, self.record), scale)
            if fewest is None or size.units < fewest:
                noun = "case" if size.units == size.cases else "group"
                who = (
                    "only better results can" if gate.tolerance else "not even perfect results can"
                )
                aim = ", for unchanged ones to pass" if gate.tolerance else ""
                needs = f"more than {MOST_UNITS:,}" if fewest is None else f"at least {fewest:,}"
                yield (
                    f'With {count_of(size.units, noun)}, {who} pass the gate "{gate}". '
                    f"It needs {needs} {noun}s, or a looser limit{aim}."
                )

    def _has_baseline(self, gate: Gate, name: str) -> bool:
        """False if this run leaves out one of the variants that the gate compares."""
        if name not in self.variants:
            self._pin(gate, name)
        elif gate.variant == name or self._rivals == [name]:
            raise InputError(
                f"this gate compares {name} with itself. Add a second variant, or give "
                "`baseline:` a name or file from `fairtrial compare RUN --promote NAME`."
            )
        elif name not in self.record.variants:
            return False
        return bool(self.record.held_to(gate))

    def _pin(self, gate: Gate, name: str) -> None:
        source, variant = split_variant(name)
        baseline = self._read(source)
        pinned = self.record.baselines | {name: baseline.id}
        self.record = self.record.model_copy(update={"baselines": pinned})
        for against in self.record.held_to(gate):
            baseline_side(baseline, source, variant, against=against)
        assert gate.metric is not None
        was, now = baseline.record.metrics.get(gate.metric), self.record.metrics[gate.metric]
        if problem := what_changed(gate.metric, was, now, source):
            self.notices.append(
                f'The gate "{gate}" will be inconclusive: {problem}; {how_to_renew(gate)}.'
            )

    def _read(self, name: str) -> Baseline:
        if is_file_name(name):
            baseline = read_baseline(self._suite.folder / name)
            self._staged.baselines.append(baseline)
            return baseline
        named = {}
        if self._store.exists():
            with Store(self._store) as store:
                named = store.baselines()
        if name not in named:
            raise InputError(
                f'"{name}" is neither a variant nor a baseline in {self._store}.'
                f"{did_you_mean(name, [*self.variants, *named])} To make it one, run the suite "
                f"without this gate, and then `fairtrial compare latest --promote {name}`."
            )
        return named[name]

    def _size(self, gate: Gate) -> _Size:
        cases, alone, groups = 0, 0, set()
        for position, group in self._staged.planned_groups():
            if not gate.is_sliced or gate.covers(self._staged.case(position)):
                cases += 1
                alone += group is None
                groups.add(group)
        return _Size(cases, alone + len(groups - {None}))


def _check(gate: Gate, metric_set: MetricSet, variants: Collection[str]) -> None:
    if gate.variant is not None and gate.variant not in variants:
        raise InputError(no_such_variant(gate.variant, variants))
    if gate.metric is None:
        return
    if gate.metric not in metric_set.by_name:
        by_source = {metric.source: name for name, metric in metric_set.by_name.items()}
        hint = did_you_mean(by_source.get(gate.metric, gate.metric), metric_set.by_name)
        raise InputError(
            f'this gate reads "{gate.metric}", which is not among the metrics.'
            f"{hint or ' Add it to them.'}"
        )
    if problem := _misfit(gate, metric_set.by_name[gate.metric].scale):
        raise InputError(problem)


def _misfit(gate: Gate, scale: Scale) -> str | None:
    """Why the gate makes no sense for a metric of this scale, if so."""
    its_range = f"the range of {gate.metric} is {scale.range_text}"
    for limit in (gate.min, gate.max):
        if limit is not None and not scale.holds(limit):
            return f"this gate's limit is {limit:g}, and {its_range}. Give a limit within it."
    if gate.percentile and scale.per_event:
        return f"{gate.metric} is pooled over events, and has no percentile. Gate on its rate."
    if gate.max_drop is not None and not scale.higher_is_better:
        return f"a lower {gate.metric} is better, so a drop is no harm. Use max_rise."
    if (allowance := gate.tolerance) is None:
        return None
    if allowance.relative and (scale.low is None or scale.low < 0):
        return f"{its_range}, so a share of it has no clear meaning. Give an amount, with no %."
    amount = abs(allowance.line)
    if scale.low is not None and scale.high is not None and amount >= scale.high - scale.low:
        return (
            f"this gate allows a change of {amount:g}, and {its_range}, so everything would "
            f"pass. Give a smaller amount, or {amount:g}% for a share of the baseline."
        )
    return None
