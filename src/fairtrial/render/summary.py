"""A run's report as blocks: the first failures, the metrics, comparisons, gates and a banner."""

import itertools
from collections.abc import Iterator
from functools import partial

from fairtrial.analysis.figures import count_of, figure, money
from fairtrial.analysis.report import MetricSummary, Report, UsageSummary
from fairtrial.core.score import Scale
from fairtrial.render.audit import audit_sections
from fairtrial.render.blocks import TONE_OF_VERDICT, Block, Line, Section, Table
from fairtrial.render.comparison import comparison_sections, repeats_sections, worsened_sections
from fairtrial.render.conclusion import banner, state_lines
from fairtrial.render.intervals import APPROXIMATE_NOTE, bounds_text
from fairtrial.render.labels import correction_section
from fairtrial.render.leaderboard import leaderboard_sections
from fairtrial.render.trials import trial_card
from fairtrial.render.view import left_out, listed, trials_view
from fairtrial.store.record import RunRecord
from fairtrial.store.run import StoredRun

FAILURES_SHOWN = 3


def header(record: RunRecord, run_id: str | None) -> Section:
    """What is being run, which columns it reads, and anything to know first."""
    facts = [record.suite, count_of(record.cases, "scenario" if record.scenarios else "case")]
    if len(record.variants) > 1:
        facts.append(count_of(len(record.variants), "variant"))
    if run_id:
        facts.append(f"run {run_id}")
    lines = [Line(" · ".join(facts), "strong")]
    if record.columns:
        used = ", ".join(f'{role} is "{column}"' for role, column in record.columns.items())
        lines.append(Line(f"Columns: {used}", "quiet"))
    return lines + [Line(notice, "warning", "Note:") for notice in record.notices]


def summary(run: StoredRun, report: Report, *, failures: int = FAILURES_SHOWN) -> Iterator[Section]:
    """Everything after the header."""
    if report.audit:
        yield from audit_sections(report.audit)
        yield list(_spending_lines(report))
    else:
        yield from _results(run, report, failures)
    yield [
        Line(f"{gate.gate}: {gate.reason}", TONE_OF_VERDICT[gate.verdict], f"Gate {gate.verdict}:")
        for gate in report.gates
    ]
    yield [*state_lines(run, report), banner(report)]


def _results(run: StoredRun, report: Report, failures: int) -> Iterator[Section]:
    if report.leaderboard is None:  # Side by side, all but the winner fall short of the mark.
        yield from _first_failures(run, report, failures)
        yield from worsened_sections(report.comparisons, failures)
    yield metrics_table(report)
    yield correction_section(report.corrected)
    if report.has_pass_marks:
        repeats = {name: own.repeats for name, own in report.variants.items() if own.repeats}
        yield from repeats_sections(repeats)
    yield from comparison_sections(report.comparisons)
    if report.leaderboard:
        yield from leaderboard_sections(report.leaderboard, details=False)
    yield [*_variant_lines(report), *_spending_lines(report)]


def _first_failures(run: StoredRun, report: Report, most: int) -> Iterator[Section]:
    if not most:
        return
    # Trials that the stop itself left unavailable would only repeat its one message.
    wrong = (
        trial
        for trial in run.trials(failures=True)
        if not (report.stopped and trial.trace.status == "unavailable")
    )
    for trial in itertools.islice(wrong, most):
        yield [trial_card(trial, report.scales)]
    if next(wrong, None):
        yield [Line(f"For the other failures: fairtrial show {report.run} --failures", "quiet")]


def metrics_table(report: Report) -> Section:
    columns = ["metric", "variant", "value", "95% interval", "scored", "left out"]
    rows = [
        [metric, variant, *_figures(own.metrics[metric], scale)]
        for metric, scale in report.scales.items()
        for variant, own in report.variants.items()
    ]
    if not rows:
        return []
    unused = {"variant"} if len(report.variants) == 1 else set()
    unused |= set() if any(row[-1] for row in rows) else {"left out"}
    keep = [name not in unused for name in columns]
    columns, *rows = (list(itertools.compress(row, keep)) for row in (columns, *rows))
    blocks: list[Block] = [Table(columns, rows, numbers=("value", "scored"))]
    if any("~" in row[columns.index("95% interval")] for row in rows):
        blocks.append(APPROXIMATE_NOTE)
    return blocks


def _figures(metric: MetricSummary, scale: Scale) -> list[str]:
    interval = bounds_text(metric, partial(figure, scale=scale), approximate=metric.approximate)
    scored = f"{metric.scored:,}"
    if scale.per_event:
        scored = f"{metric.numerator:,} of {count_of(metric.denominator or 0, 'event')} in {scored}"
    return [figure(metric.value, scale), interval, scored, listed(left_out(metric))]


def _variant_lines(report: Report) -> Iterator[Line]:
    for name, variant in report.variants.items():
        label = name if len(report.variants) > 1 else "Trials"
        facts = [str(trials_view(report, name)), *_usage(variant.usage)]
        yield Line(" · ".join(facts), "strong", f"{label}:")


def _spending_lines(report: Report) -> Iterator[Line]:
    judge = report.spent["judge"]
    if judge.calls:
        yield Line(" · ".join([count_of(judge.calls, "call"), *_usage(judge)]), "strong", "Judge:")
    paid = sum(spent.known_cost_usd for spent in report.spent.values())
    worth = judge.known_cost_usd + sum(own.usage.known_cost_usd for own in report.variants.values())
    if money(paid) != money(worth):
        unknown = paid and any(spent.cost_usd is None for spent in report.spent.values())
        yield Line(("at least " if unknown else "") + money(paid), "strong", "Paid by this run:")


def _usage(usage: UsageSummary) -> list[str]:
    facts = []
    if usage.input_tokens or usage.output_tokens:
        facts.append(f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out")
    if usage.known_cost_usd:
        facts.append(("at least " if usage.cost_usd is None else "") + money(usage.known_cost_usd))
    elif facts and usage.cost_usd is None:
        facts.append("price unknown")
    return facts
