"""A run's report as blocks: the first failures, the metrics, comparisons, gates and a banner."""

import itertools
from collections.abc import Iterator
from functools import partial

from fairtrial.analysis.report import EarlyStop, MetricSummary, Report, UsageSummary
from fairtrial.core import hooks
from fairtrial.core.numbers import count_of, figure, money
from fairtrial.core.score import Scale
from fairtrial.render.blocks import (
    APPROXIMATE_NOTE,
    TONE_OF_VERDICT,
    Block,
    Line,
    Section,
    Table,
    bounds_text,
    one_line,
)
from fairtrial.render.comparison import comparison_sections, repeats_sections, worsened_sections
from fairtrial.render.trials import trial_card
from fairtrial.render.view import cache_note, left_out, listed, trials_view
from fairtrial.store.record import RunRecord
from fairtrial.store.stop_reason import stop_code
from fairtrial.store.stored_run import StoredRun


def state_lines(run: StoredRun, report: Report) -> Iterator[Line]:
    """Why the run stopped short, if it did, and what would finish it."""
    if note := cache_note(report):
        yield Line(note, "warning", "Cached:")
    if report.early_stop:
        yield Line(_savings(report.early_stop), "strong", "Stopped early:")
    if report.stopped:
        yield Line(report.stopped, "warning", "Stopped:")
    if report.state == "running":
        yield Line("This run is still going.", "warning")
    elif report.state == "unfinished" and run.is_followed:
        yield Line("To finish it, run the suite again with --follow.", "quiet")
    elif report.state == "unfinished":
        yield from (Line(step, "quiet") for step in _next_steps(run, report))


def banner(report: Report) -> Line:
    """The verdict in one line."""
    if report.audit and (report.audit.broken or not (report.gates or report.exit_code)):
        if report.audit.broken:
            return Line(f"FAIL: {report.audit.headline}", "bad")
        return Line(f"DONE: {report.audit.headline}", "strong")
    if report.verdict != "ungated":
        text = one_line(_deciding_gates(report))
        if report.verdict == "pass" and report.broken_metrics:
            text += f", but {_only_errors(report)}"
        return Line(f"{report.verdict.upper()}: {text}", TONE_OF_VERDICT[report.verdict])
    if report.exit_code:
        return Line(f"INCONCLUSIVE: {_why_unsound(report)}", "warning")
    passed = sum(variant.trials.passed for variant in report.variants.values())
    if report.has_pass_marks:
        outcome = f"{passed:,} of {_all_trials(report)} passed{_unchecked(report)}"
    else:
        outcome = f"{_all_trials(report)} ran"
    return Line(f"DONE: {outcome}{_lacking(report)}; no gate applies", "strong")


def _next_steps(run: StoredRun, report: Report) -> Iterator[str]:
    """Resuming tries every error again, but a metric's own fault would only come back."""
    lasting_errors = _count_errors(report) - report.unreachable
    is_missing = any(
        own.trials.unavailable or own.trials.not_run or any(m.missing for m in own.metrics.values())
        for own in report.variants.values()
    )
    source = run.record.options.get("rescore")
    trials = [own.trials for own in report.variants.values()]
    if source and any(each.unavailable or each.not_run for each in trials):
        yield f"--rescore calls no target. To play the missing trials: --resume --run {source}"
    elif stop_code(report.stopped) == "max_cost":
        yield "To finish it, run the suite again with --resume and a higher --max-cost."
    elif is_missing or report.unreachable or not lasting_errors:
        yield "To finish it, run the suite again with --resume."
    elif run.record.judge:
        yield "If the errors are the judge's, --resume asks it again."
    if lasting_errors:
        yield (
            "To mend an error, correct its cause and then score the same traces again, "
            f"with --rescore {report.run}."
        )


def _savings(stop: EarlyStop) -> str:
    saved = [count_of(stop.calls_saved, "target call")] if stop.calls_saved else []
    if stop.judge_calls_saved:
        saved.append(f"about {count_of(stop.judge_calls_saved, 'judge call')}")
    return (
        f"every gate was settled after {count_of(stop.trials_read, 'trial')}, which saved "
        f"{' and '.join(saved) or count_of(stop.trials_saved, 'trial')}. "
        "The intervals are confidence sequences."
    )


def _deciding_gates(report: Report) -> str:
    deciding = [gate for gate in report.gates if gate.verdict == report.verdict]
    waived = [gate for gate in deciding if any(each.waived for each in gate.variants.values())]
    if report.verdict == "pass" and waived and len(deciding) > 1:
        met = len(deciding) - len(waived)
        return f"{met} of {len(deciding)} gates met; --inconclusive let the rest through"
    if report.verdict == "pass" and any(gate.gate == "all_pass" for gate in deciding):
        trials = _all_trials(report)
        return f"{'' if trials.startswith('1 ') else 'all '}{trials} passed{_unchecked(report)}"
    if len(deciding) == 1:
        return f"{deciding[0].gate} ({deciding[0].reason})"
    if report.verdict == "pass":
        return f"all {len(deciding)} gates passed"
    names = ", ".join(gate.gate for gate in deciding)
    return f"{len(deciding)} of {len(report.gates)} gates: {names}"


def _why_unsound(report: Report) -> str:
    trials = [variant.trials for variant in report.variants.values()]
    if report.stopped or any(each.not_run for each in trials) or report.state == "running":
        return "the run is not complete"
    if unavailable := sum(each.unavailable for each in trials):
        return f"the provider could not be reached for {count_of(unavailable, 'trial')}"
    if not any(each.ok for each in trials):
        return "no trial was ok"
    if report.unreachable:
        return "the judge could not be reached"
    return _only_errors(report) if report.broken_metrics else "the run is not complete"


def _lacking(report: Report) -> str:
    """What a count of passed trials would hide."""
    if errors := _count_errors(report):
        return f", with {count_of(errors, 'error')} in place of scores"
    variants = report.variants.values()
    unscored = [name for name in report.scales if not any(v.metrics[name].scored for v in variants)]
    return f", but {one_line(', '.join(unscored))} scored none" if unscored else ""


def _unchecked(report: Report) -> str:
    count = sum(variant.trials.unchecked for variant in report.variants.values())
    return f", {count:,} with no pass mark to meet" if count else ""


def _only_errors(report: Report) -> str:
    return f"{one_line(', '.join(report.broken_metrics))} gave only errors"


def _count_errors(report: Report) -> int:
    return sum(metric.errors for own in report.variants.values() for metric in own.metrics.values())


def _all_trials(report: Report) -> str:
    total = sum(variant.trials.total for variant in report.variants.values())
    return count_of(total, "scenario" if report.scenarios else "trial")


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
    if instead := list(_feature_sections(report, "in place of the results")):
        yield from instead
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
    yield from _feature_sections(report, "after metrics")
    if report.has_pass_marks:
        repeats = {name: own.repeats for name, own in report.variants.items() if own.repeats}
        yield from repeats_sections(repeats)
    yield from comparison_sections(report.comparisons)
    yield from _feature_sections(report, "after comparisons")
    yield [*_variant_lines(report), *_spending_lines(report)]


def _feature_sections(report: Report, place: str) -> Iterator[Section]:
    for name, section in hooks.REPORT_SECTIONS.items():
        if section.place == place and (value := getattr(report, name)):
            yield from hooks.load(section.render)(value)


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
