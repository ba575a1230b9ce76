"""Refuse metrics, prices and gates that cannot work, and pin the gates' baselines."""

from collections.abc import Collection, Iterator, Mapping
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
from fairtrial.metrics.binding import BoundMetric
from fairtrial.metrics.metric_set import MetricSet
from fairtrial.runner.select import no_such_variant
from fairtrial.stats.power import MOST_UNITS
from fairtrial.store.baselines import Baseline, is_file_name, read_baseline
from fairtrial.store.record import RunRecord
from fairtrial.store.staging import StagedRun
from fairtrial.store.store import Store
from fairtrial.suite.model import StoredAnswers, Suite
from fairtrial.targets.settings import CommandSettings, HttpSettings
from fairtrial.targets.target import Target

_IN_EVERY_ITEM = frozenset(
    {"id", "input", "question", "answer", "metadata", "group", "tags", "turns"}
    | {"trace", "workspace", "rivals"}
)
_MOST_LISTED = 12
_DEFAULT_LIMIT = 0.05
_PRICE_FORM = "in dollars a million tokens: `price: {input: 1.25, output: 10}`"
_SHOW_MORE = "Name them under an endpoint's `outputs`, give a command another `output`"
_READ_TOOL_CALLS = frozenset(
    {"tool_calls", "agent.tool_errors", "agent.loops", "agent.recovery", "agent.single_tool_call"}
    | {"agent.order", "agent.grounded_claims", "agent.over_exploration", "agent.clean_success"}
    | {"agent.bad_calls"}
)


def check_needs(
    metric_set: MetricSet, keys: Collection[str], targets: Mapping[str, Target]
) -> None:
    """Refuse a metric that reads a field which no case can have."""
    gives = [target.gives for target in targets.values()]
    available = _IN_EVERY_ITEM.union(keys, *filter(None, gives))
    for name, metric in metric_set.by_name.items():
        for need in metric.definition.needs:
            choices = need.split("|")
            # A function may return any key, but a reference comes only from the case.
            if available.intersection(choices) or (None in gives and choices != ["reference"]):
                continue
            others = ", ".join(f'"{key}"' for key in sorted(keys)[:_MOST_LISTED])
            hint = did_you_mean(choices[0], keys) or (others and f" They have {others}.")
            raise InputError(
                f'{metric.source} needs "{choices[0]}", and no case has one.'
                f"{hint} Add it, or name its column with "
                f"`fields: {{{choices[0]}: COLUMN}}`.",
                metric_set.places[name],
            )


def check_applicable(
    metric_set: MetricSet,
    variants: Mapping[str, object],
    targets: Mapping[str, Target],
    staged: StagedRun,
) -> None:
    """Refuse a metric that could give no trial a number, whatever the targets answered."""
    if not targets or any(isinstance(each, StoredAnswers) for each in variants.values()):
        return
    for name, metric in metric_set.by_name.items():
        if problem := _why_it_never_applies(metric, variants, targets, staged):
            raise InputError(
                f"{metric.source} {problem}, or remove the metric.", metric_set.places[name]
            )


def _why_it_never_applies(
    metric: BoundMetric,
    variants: Mapping[str, object],
    targets: Mapping[str, Target],
    staged: StagedRun,
) -> str | None:
    needs, built_in = metric.definition.needs, metric.source if metric.built_in else ""
    cases = map(staged.case, range(staged.size))
    if "rivals" in needs and metric.built_in and len(variants) < 2:
        return "compares variants, and the suite has one. Add another under `variants`"
    if len(targets) < len(variants):  # The variants that were left out may be its reason.
        return None
    if "workspace" in needs and not any(
        target.system.wants_workspace(case) for case in cases for target in targets.values()
    ):
        return (
            "reads a workspace, and no trial has one. Give the cases `files`, a model "
            "`tools: [workspace]`, or a function a `workspace` parameter"
        )
    if built_in == "outcome":
        return "reads the reward in a log, and a target gives none. Score `traces`"
    if built_in == "turns_completed" and not (
        any(target.user for target in targets.values()) or any(case.turns for case in cases)
    ):
        return "counts a scenario's turns, and no case has any. Give the cases `turns`"
    if built_in == "cost" and all(map(_has_no_price, targets.values())):
        model = next(iter(targets.values())).model
        return f'needs a price, and that of "{model}" is not known. Give it one, {_PRICE_FORM}'
    if all(map(_gives_only_text, variants.values())):
        if built_in in _READ_TOOL_CALLS:
            return f"reads tool calls, and the target shows none. {_SHOW_MORE}"
        if built_in in ("cost", "tokens"):
            return f"reads token counts, and the target gives none. {_SHOW_MORE}"
    return None


def _has_no_price(target: Target) -> bool:
    """Return whether a target's model has no price. OpenRouter's replies carry their cost."""
    return bool(target.model and not target.priced and not target.model.startswith("openrouter"))


def _gives_only_text(settings: object) -> bool:
    if isinstance(settings, HttpSettings):
        return bool(settings.answer) and not {"tool_calls", "usage"} & settings.outputs.keys()
    return isinstance(settings, CommandSettings) and settings.output == "text"


def check_prices(
    targets: Mapping[str, Target], judge: object, embedder: object, cap: str = "--max-cost"
) -> None:
    """Refuse a spending cap if a model has no known price. `cap` names the user's setting."""
    unpriced = [target.model for target in targets.values() if target.model and not target.priced]
    unpriced += [
        "the simulated user" for each in targets.values() if each.user and not each.user.priced
    ]
    if getattr(judge, "priced", None) is False and getattr(judge, "provider", None):
        from fairtrial.clients.judges import name_of_judge

        unpriced.append(name_of_judge(judge))
    if getattr(embedder, "has_price", None) is False:
        unpriced.append("the embedder")
    if unpriced:
        raise InputError(
            f'{cap} cannot hold, since the price of "{unpriced[0]}" is not known. '
            f"Give it one, {_PRICE_FORM}."
        )


class _Size(NamedTuple):
    cases: int
    units: int


def check_gates(
    record: RunRecord, suite: Suite, metric_set: MetricSet, staged: StagedRun, store: Path
) -> RunRecord:
    """Return the record with the suite's gates, checked. The store need not exist yet."""
    checker = _GateChecker(record, suite, staged, store)
    gates = suite.gates or (_default_gates(record, suite) if record.base else ())
    for index, gate in enumerate(gates):
        try:
            _check_gate(gate, metric_set, checker.variants)
            checker.add(gate)
        except InputError as error:
            raise error.at(suite.place("gates", index)) from None
    record = checker.record
    if record.options.get("stop_early") and (why := why_unstoppable(record)):
        if not record.gates:
            raise InputError(f"--stop-early: {why}. Add a gate, or leave the flag out.")
        checker.notices.append(f"--stop-early cannot end this run sooner: {why}.")
    notices = (*record.notices, *dict.fromkeys(checker.notices), *checker.too_small())
    return record.model_copy(update={"notices": notices})


def _default_gates(record: RunRecord, suite: Suite) -> tuple[Gate, ...]:
    """Return the gates of a suite that has none under `--base`: one for each pass mark."""
    gates = []
    for name, metric in record.metrics.items():
        if (scale := metric.scale).pass_at is None:
            continue
        limit: float | str = _DEFAULT_LIMIT
        if scale.low is not None and scale.high is not None:
            limit = _DEFAULT_LIMIT * min(1, scale.high - scale.low)
        elif (
            scale.unit and scale.low == 0
        ):  # 0.05 is nothing in milliseconds, and a lot in dollars.
            limit = f"{_DEFAULT_LIMIT:.0%}"
        key = "max_drop" if scale.higher_is_better else "max_rise"
        gates.append(Gate.model_validate({"metric": name, key: limit}))
    if not gates:
        name, metric = next(iter(record.metrics.items()), ("exact", None))
        is_rising = metric and not metric.scale.higher_is_better
        example = "max_rise: 10%" if is_rising else f"max_drop: {_DEFAULT_LIMIT}"
        raise InputError(
            "--base has nothing to decide: the suite has no gates, and no metric has a pass mark. "
            f"Add a gate, such as `gates: [{{metric: {name}, {example}}}]`.",
            suite.place("metrics"),
        )
    return tuple(gates)


class _GateChecker:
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
        if self.record.base:
            if gate.baseline == "base" and "base" not in self._suite.named_variants:
                gate = gate.model_copy(update={"baseline": None})
        elif gate.tolerance and gate.baseline is None and len(self._rivals) > 1:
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
            if gate.tolerance and gate.baseline is None and not self.record.base:
                continue  # It is left out, for want of a baseline.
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
        """Pin a gate's baseline, and return `False` if a variant that it compares is left out."""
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


def _check_gate(gate: Gate, metric_set: MetricSet, variants: Collection[str]) -> None:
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
    if problem := _scale_problem(gate, metric_set.by_name[gate.metric].scale):
        raise InputError(problem)


def _scale_problem(gate: Gate, scale: Scale) -> str | None:
    """Return why a gate makes no sense for a metric of this scale, if it does not."""
    its_range = f"the range of {gate.metric} is {scale.range_text}"
    for limit in (gate.min, gate.max):
        if limit is not None and not scale.holds(limit):
            return f"this gate's limit is {limit:g}, and {its_range}. Give a limit within it."
    if gate.percentile and scale.per_event:
        return f"{gate.metric} is pooled over events, and has no percentile. Gate on its rate."
    if gate.max_drop is not None and not scale.higher_is_better:
        return f"a lower {gate.metric} is better, so a drop is no harm. Use max_rise."
    if (tolerance := gate.tolerance) is None:
        return None
    if tolerance.relative and (scale.low is None or scale.low < 0):
        return f"{its_range}, so a share of it has no clear meaning. Give an amount, with no %."
    amount = abs(tolerance.line)
    if scale.low is not None and scale.high is not None and amount >= scale.high - scale.low:
        return (
            f"this gate allows a change of {amount:g}, and {its_range}, so everything would "
            f"pass. Give a smaller amount, or {amount:g}% for a share of the baseline."
        )
    return None
