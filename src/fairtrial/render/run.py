"""Draw a run's report as blocks, from the first failures to the banner, and the list of runs."""

import itertools
from collections.abc import Iterator, Sequence
from datetime import datetime

from fairtrial.analysis.overview import RunEntry
from fairtrial.analysis.report import EarlyStop, Report
from fairtrial.core import hooks
from fairtrial.core.numbers import count_of
from fairtrial.render.blocks import (
    APPROXIMATE_NOTE,
    TONE_OF_VERDICT,
    Line,
    Section,
    Table,
    one_line,
)
from fairtrial.render.comparison import comparison_sections, repeats_sections, worsened_sections
from fairtrial.render.trials import trial_card
from fairtrial.render.view import stop_text, view_of
from fairtrial.store.record import RunRecord
from fairtrial.store.stop_reason import stop_code
from fairtrial.store.stored_run import StoredRun

FAILURES_SHOWN = 3


def header(record: RunRecord, run_id: str | None) -> Section:
    """Return the opening lines: the suite, its size, the columns that it reads, and any notices."""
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
    """Yield every section after the header. The last line is the banner."""
    view = view_of(report)
    totals = {}
    if instead := list(_feature_sections(report, "in place of the results")):
        yield from instead
    else:
        yield from _results(run, report, failures)
        totals = {trials.label: [str(trials), *trials.usage] for trials in view.counts.values()}
    yield [
        Line(" · ".join(facts), "strong", f"{label}:")
        for label, facts in (*totals.items(), *view.spending.items())
    ]
    yield [
        Line(f"{gate.gate}: {gate.reason}", TONE_OF_VERDICT[gate.verdict], f"Gate {gate.verdict}:")
        for gate in report.gates
    ]
    yield [*state_lines(run, report), view.banner]


def metrics_table(report: Report) -> Section:
    """Return a table with a row for each metric and variant, leaving out unused columns."""
    columns = ["metric", "variant", "value", "95% interval", "scored", "left out"]
    rows, is_approximate = [], False
    for metric, by_variant in view_of(report).rows.items():
        for variant, row in by_variant.items():
            scored = (f"{row.events} in " if row.events else "") + f"{row.summary.scored:,}"
            left_out = ", ".join(map(str, row.left_out))
            rows.append([metric, variant, row.value, row.interval, scored, left_out])
            ends = row.summary.low, row.summary.high
            is_approximate |= row.summary.approximate and None not in ends
    if not rows:
        return []
    is_used = {"variant": len(report.variants) > 1, "left out": any(row[-1] for row in rows)}
    keep = [is_used.get(name, True) for name in columns]
    columns, *rows = (list(itertools.compress(row, keep)) for row in (columns, *rows))
    table = Table(columns, rows, numbers=("value", "scored"))
    return [table, APPROXIMATE_NOTE] if is_approximate else [table]


def state_lines(run: StoredRun, report: Report) -> Iterator[Line]:
    """Yield notes on cached trials, on why the run stopped short, and on how to finish the run."""
    if cached := report.count("cached"):
        note = f"{count_of(cached, 'trial')} came from the cache."
        yield Line(f"{note} To call the target again: --no-cache", "warning", "Cached:")
    if report.early_stop:
        yield Line(_savings(report.early_stop), "strong", "Stopped early:")
    if report.stopped:
        yield Line(stop_text(report.stopped), "warning", "Stopped:")
    if report.state == "running":
        yield Line("This run is still going.", "warning")
    elif report.state == "unfinished" and run.is_followed:
        yield Line("To finish it, run the suite again with --follow.", "quiet")
    elif report.state == "unfinished":
        yield from (Line(step, "quiet") for step in _next_steps(run, report))


def _results(run: StoredRun, report: Report, failures: int) -> Iterator[Section]:
    if not any(hooks.REPORT_SECTIONS[name].hides_failures for name in report.sections):
        yield from _first_failures(run, report, failures)
        yield from worsened_sections(report.comparisons, failures)
    yield metrics_table(report)
    yield from _feature_sections(report, "after metrics")
    yield from repeats_sections(report.repeats)
    yield from comparison_sections(report.comparisons)
    yield from _feature_sections(report, "after comparisons")


def _feature_sections(report: Report, place: str) -> Iterator[Section]:
    for name, value in report.sections.items():
        if hooks.REPORT_SECTIONS[name].place == place:
            yield from hooks.load(hooks.REPORT_SECTIONS[name].render)(value)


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


def _next_steps(run: StoredRun, report: Report) -> Iterator[str]:
    """Yield how to finish the run. Resuming retries every error, but cannot mend a metric's bug."""
    lasting_errors = report.errors - report.unreachable
    unplayed = report.count("unavailable") + report.count("not_run")
    is_missing = unplayed or any(summary.missing for summary in report.summaries)
    source = run.record.options.get("rescore")
    if source and unplayed:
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


def runs_table(entries: Sequence[RunEntry]) -> Section:
    if not entries:
        return [Line("No runs. Start one with `fairtrial run`, or loosen the filters.")]
    header = ["run", "started", "suite", "state", "verdict", "cases", "variants", "commit", "tags"]
    rows = [
        [
            entry.run,
            f"{datetime.fromisoformat(entry.started).astimezone():%Y-%m-%d %H:%M}",
            one_line(entry.suite, 40),
            "replaced" if stop_code(entry.stopped) == "replaced" else entry.state,
            entry.verdict or "–",
            f"{entry.cases:,}",
            one_line(", ".join(entry.variants), 40),
            (entry.git_commit or "–")[:7],
            one_line(", ".join(entry.tags), 40),
        ]
        for entry in entries
    ]
    return [Table(header, rows, numbers=("cases",))]
