"""How a run's summary ends: what is left to do, and the verdict in one line."""

from collections.abc import Iterator

from fairtrial.analysis.figures import count_of
from fairtrial.analysis.report import EarlyStop, Report
from fairtrial.render.audit import audit_banner
from fairtrial.render.blocks import TONE_OF_VERDICT, Line
from fairtrial.render.plain import one_line
from fairtrial.render.view import cache_note
from fairtrial.store.run import StoredRun
from fairtrial.store.stop_reason import stop_code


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
        return audit_banner(report.audit)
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
