"""Turn a finished test into lines of a log: its recordings, their scores, and how it ended."""

import json
from collections import Counter
from collections.abc import Sequence
from typing import Any

from fairtrial.capture.record import Recording
from fairtrial.capture.redaction import RedactHook
from fairtrial.capture.traces import ended_by, failure_of
from fairtrial.capture.writer import recorded_line
from fairtrial.core.case import Case, Trial
from fairtrial.core.score import Score
from fairtrial.core.trace import Failure, Trace
from fairtrial.pytest_plugin.evals import PASSED, Check, Evals, MetricsFailed, NoVerdict


def lines_of(
    test: str, identity: str, evals: Evals, errors: Sequence[BaseException], skipped: bool
) -> list[str]:
    """Return a log line for each ended recording, or one for a test that failed before any."""
    failures = [_failure(error) for error in errors if not isinstance(error, NoVerdict)]
    recordings = _take_ended(evals._recordings, failures)
    if skipped and not errors:
        return []
    recorded = [(one.trial, evals._checks.get(one, []), one._redact) for one in recordings]
    if failures and not recorded:
        recorded = [(Trial(case=Case(), trace=Trace(captured=())), [], None)]

    lines, seen = [], Counter[str]()
    for trial, checks, hook in recorded:
        variant = evals.variant or trial.variant
        seen[variant] += 1
        case_id = test if seen[variant] == 1 else f"{test}#{seen[variant]}"
        case = trial.case.model_copy(update={"id": case_id, "group": test})
        trial = trial.model_copy(update={"case": case, "variant": variant})
        line = _line(_judged(trial, checks, failures, bool(errors)), hook)
        records = {name: one for check in checks for name, one in check.records().items()}
        line["pytest"] = {
            "identity": identity,
            "metrics": {name: record.model_dump() for name, record in records.items()},
            "judges": [name for check in checks if (name := check.services.judge_name)],
        }
        lines.append(json.dumps(line))
    return lines


def _failure(error: BaseException) -> Failure:
    if isinstance(error, MetricsFailed):  # The rest repeats the trial.
        return Failure(kind="error", message=str(error).partition("\n")[0])
    failure = failure_of(error) or Failure(kind="error", message=type(error).__name__)
    # pytest-timeout has no exception of its own.
    timed_out = type(error).__name__ == "Failed" and str(error).startswith("Timeout ")
    return failure.model_copy(update={"kind": "timeout"}) if timed_out else failure


def _take_ended(recordings: list[Recording], failures: Sequence[Failure]) -> list[Recording]:
    """Remove and return the ended recordings. Only a timeout ends one that is still open."""
    if any(failure.kind == "timeout" for failure in failures):
        for recording in recordings:
            recording._end(failures[0])
    ended = [one for one in recordings if not one._capture.is_open]
    recordings[:] = [one for one in recordings if one not in ended]
    return ended


def _judged(
    trial: Trial, checks: Sequence[Check], failures: Sequence[Failure], test_failed: bool
) -> Trial:
    trace = trial.trace
    for failure in failures:
        ended = ended_by(trace, failure)
        # What the test then made of a recording that had gone wrong does not change the cause.
        keeps = trace.status != "ok" and ended.status != "timeout"
        trace = ended.model_copy(update={"status": trace.status}) if keeps else ended

    scores = {PASSED: Score(status="scored", value=float(not failures))}
    passed = trace.status == "ok"
    if test_failed and not failures:
        scores[PASSED] = Score(status="error", reason="a metric gave no number")
    for check in checks if trace.status != "unavailable" else ():
        scores |= check.take(trial, trace)
    is_open = trace.status == "unavailable" or (passed and test_failed)
    return trial.model_copy(
        update={"trace": trace, "scores": scores, "passed": None if is_open else passed}
    )


def _line(trial: Trial, hook: RedactHook | None) -> dict[str, Any]:
    try:
        return recorded_line(trial, hook)
    except Exception:  # The scores still count, and no text gets past a hook that is broken.
        return recorded_line(trial, lambda _: "[the redact hook failed]")
