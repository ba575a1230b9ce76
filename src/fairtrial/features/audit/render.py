"""Render an audit as blocks, or as `baseline_metrics.json`."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from fairtrial.core.atomic import write_whole
from fairtrial.core.numbers import count_of, figure, money
from fairtrial.features.audit.model import Audit, AuditedMetric, Hit, MappedInsight
from fairtrial.render.blocks import Line, Section, Table, bounds_text, one_line

_MOST_LISTED = 6
_NOUNS = {
    "messages": "message",
    "model_calls": "model call",
    "tool_calls": "tool call",
    "input_tokens": "input token",
    "output_tokens": "output token",
}


def audit_sections(audit: Audit) -> Iterator[Section]:
    """Return the sections of an audit's report, without the banner."""
    sections = (_read, _metrics, _ranking, _insights, _checks)
    return filter(None, (section(audit) for section in sections))


def _read(audit: Audit) -> Section:
    read = audit.read
    facts, unseen = [count_of(read.traces, "trace")], []
    for key, noun in _NOUNS.items():
        if (total := getattr(read, key)) is not None:
            facts.append(count_of(total, noun))
        elif key in read.at_least:
            facts.append(f"at least {count_of(read.at_least[key], noun)}")
        else:
            unseen.append(f"{noun}s")
    if read.file_changes:
        facts.append(count_of(read.file_changes, "file change"))
    elif "file_changes" in read.at_least:
        facts.append(f"at least {count_of(read.at_least['file_changes'], 'file change')}")
    if read.cost_usd:
        facts.append(money(read.cost_usd))
    facts.append(count_of(read.unreadable, "unreadable record"))
    lines = [Line(" · ".join(facts), "strong", "Read:")]
    if unseen:
        lines.append(Line(", ".join(unseen), "quiet", "Not captured:"))
    if len(audit.pooled) > 1:
        text = f"the audit adds up {len(audit.pooled):,} variants: {_some(list(audit.pooled))}"
        lines.append(Line(text, "warning", "Pooled:"))
    return lines


def _metrics(audit: Audit) -> Section:
    header = ["metric", "better", "value", "95% interval", "events", "confidence"]
    rows = [[name, *_figures(metric)] for name, metric in audit.metrics.items()]
    notes = []
    for name, metric in audit.metrics.items():
        if metric.value is None and metric.why_not:
            notes.append(Line(one_line(metric.why_not), "quiet", f"{name}:"))
        if classes := metric.breakdown.get("classes"):
            notes.append(Line(_counted(classes), "quiet", f"{name}:"))
        if metric.justification:
            notes.append(Line(one_line(metric.justification), "quiet", f"{name}:"))
    return [Table(header, rows, numbers=("value", "events")), *notes] if rows else []


def _figures(metric: AuditedMetric) -> list[str]:
    return [
        "higher" if metric.higher_is_better else "lower",
        figure(metric.value),
        bounds_text(metric),
        f"{round(metric.numerator, 2):,} / {round(metric.denominator, 2):,}",
        metric.confidence + (", at its best" if metric.at_best else ""),
    ]


def _ranking(audit: Audit) -> Section:
    lines = [Line("What most needs fixing", "strong")] if audit.ranking else []
    for rank, name in enumerate(audit.ranking, 1):
        metric = audit.metrics[name]
        gap = (
            f"{metric.shortfall:.1%} short of its best over {count_of(metric.denominator, 'event')}"
        )
        lines.append(Line(gap, "warning", f"{rank}. {name}:"))
        if metric.caution:
            lines.append(Line(f"   But {one_line(metric.caution, 300)}", "warning"))
        lines += [Line(_example(hit, audit), "quiet") for hit in metric.examples[:1]]
    if audit.unranked:
        text = f"{_some(list(audit.unranked))}. To rank one that is a fault for you: --metric NAME"
        lines.append(Line(text, "quiet", "Counted only:"))
    return lines


def _example(hit: Hit, audit: Audit) -> str:
    where = [f"case {hit.case}"]
    if len(audit.pooled) > 1:
        where.append(hit.variant)
    if hit.repeat:
        where.append(f"repeat {hit.repeat}")
    if hit.steps:
        where.append(f"{'step' if len(hit.steps) == 1 else 'steps'} {_some(list(hit.steps))}")
    return "   " + one_line(", ".join(where) + (f": {hit.reason}" if hit.reason else ""))


def _insights(audit: Audit) -> Section:
    lines = [_insight(insight, audit) for insight in audit.insights]
    return [Line("Insights", "strong"), *lines] if lines else []


def _insight(insight: MappedInsight, audit: Audit) -> Line:
    label = f"{one_line(insight.id, 40)} {one_line(insight.title, 60)}:"
    guess = " (guessed from its words)" if insight.guessed else ""
    if not insight.attempted:
        return Line(f"not attempted. {insight.reason}", "warning", label)
    if insight.classification or insight.metric is None:
        return Line(f"{insight.classification}{guess}. {one_line(insight.reason)}", "quiet", label)
    value = figure(audit.metrics[insight.metric].value)
    return Line(f"{insight.metric} is {value}{guess}", "plain", label)


def _checks(audit: Audit) -> Section:
    broken = dict.fromkeys(map(str, audit.broken))
    lines = [Line(one_line(text, 400), "bad", "Broken:") for text in broken]
    if held := len(audit.expectations) - len(audit.broken):
        lines.append(Line(f"{held:,} of {len(audit.expectations):,} hold", "good", "Expectations:"))
    overlaps = [str(overlap) for overlap in audit.overlaps if not overlap.quiet]
    warnings = [*audit.measurement_warnings(), *overlaps]
    lines += [Line(one_line(text, 600), "warning", "Check:") for text in warnings]
    return [*lines, *_quiet_overlaps(audit)]


def _quiet_overlaps(audit: Audit) -> Iterator[Line]:
    quiet = [overlap for overlap in audit.overlaps if overlap.quiet]
    yield from (Line(str(overlap), "quiet") for overlap in quiet if overlap.redundant)
    if others := sum(not overlap.redundant for overlap in quiet):
        pairs = count_of(others, "pair")
        yield Line(
            f"Built-in detectors that share events, and measure different things: {pairs}", "quiet"
        )


def _counted(counts: Mapping[str, int]) -> str:
    return _some([f"{name} {count:,}" for name, count in counts.items()])


def _some(names: list[str]) -> str:
    more = len(names) - _MOST_LISTED
    return one_line(", ".join(names[:_MOST_LISTED])) + (f" and {more:,} more" if more > 0 else "")


def write_baseline_metrics(path: Path, audit: Audit) -> None:
    """Write the metrics as `M1`, `M2` and so on, beside `warnings` and `unmeasurable`."""
    metrics = {
        f"M{number}": _entry(name, metric)
        for number, (name, metric) in enumerate(audit.metrics.items(), 1)
    }
    unmeasurable = [
        {
            "insight_id": insight.id,
            "name": insight.title,
            "classification": insight.classification,
            "reason": insight.reason,
        }
        for insight in audit.insights
        if insight.classification
    ]
    document = {**metrics, "warnings": list(audit.warnings), "unmeasurable": unmeasurable}
    write_whole(path, json.dumps(document, indent=2, allow_nan=False) + "\n")


def _entry(name: str, metric: AuditedMetric) -> dict[str, Any]:
    entry: dict[str, Any] = {
        "name": name,
        "value": metric.value,
        "numerator": metric.numerator,
        "denominator": metric.denominator,
        "confidence": metric.confidence,
    }
    if metric.at_best:
        entry["at_ceiling" if metric.higher_is_better else "at_floor"] = True
    if metric.extreme:
        entry["extreme_justification"] = metric.justification
    return entry
