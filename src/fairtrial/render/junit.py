"""Write JUnit XML, which CI systems display: a test for each gate and for each trial."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TextIO
from xml.sax.saxutils import escape, quoteattr

from fairtrial.analysis.compare import Comparison
from fairtrial.analysis.report import Report
from fairtrial.core.case import Trial
from fairtrial.core.numbers import p_text, signed
from fairtrial.render.blocks import printable
from fairtrial.render.trials import trial_card
from fairtrial.render.view import view_of
from fairtrial.store.stored_run import PlannedTrial, StoredRun

_OF_VERDICT = {"pass": None, "fail": "failure", "inconclusive": "error"}
_OF_FINDING = {"worse": "failure", "not_comparable": "skipped"}
_COUNTED_AS = {"failure": "failures", "error": "errors", "skipped": "skipped"}
_NOT_XML = re.compile("[\ufffe\uffff]")


class _Test(NamedTuple):
    name: str
    outcome: str | None
    """`failure`, `error` or `skipped`; `None` for a pass."""
    message: str = ""
    seconds: float = 0.0


def write_junit(run: StoredRun, report: Report, out: TextIO) -> None:
    """Write a run as JUnit XML. An inconclusive gate or undecided trial is an `error`."""
    out.write(
        f'<?xml version="1.0" encoding="UTF-8"?>\n<testsuites name={_quoted(report.suite)}>\n'
    )
    gates = [_Test(gate.gate, _OF_VERDICT[gate.verdict], gate.reason) for gate in report.gates]
    if gates:
        _write_suite(out, f"{report.suite}.gates", (gate.outcome for gate in gates), gates)
    view = view_of(report)
    for name, variant in report.variants.items():
        properties: dict[str, object] = {"verdict": view.banner.text}
        properties["trials"] = str(view.counts[name])
        properties |= {
            f"{metric}.{key}": value
            for metric, summary in variant.metrics.items()
            for key, value in summary.model_dump(exclude_none=True).items()
        }
        outcomes = map(_outcome, _counted(run, report, name))
        tests = (_test_of(run, report, planned) for planned in _counted(run, report, name))
        _write_suite(out, f"{report.suite}.{name}", outcomes, tests, properties)
    out.write("</testsuites>\n")


def write_comparisons_junit(comparisons: Sequence[Comparison], out: TextIO) -> None:
    """Write a test for each comparison, which fails if the variant is shown to be worse."""
    tests = [
        _Test(
            f"{each.metric}: {each.variant} against {each.baseline}",
            _OF_FINDING.get(each.finding),
            each.problem or f"{signed(each.difference, each.scale)}, p {p_text(each.p_holm)}",
        )
        for each in comparisons
    ]
    out.write('<?xml version="1.0" encoding="UTF-8"?>\n<testsuites>\n')
    _write_suite(out, "comparisons", (test.outcome for test in tests), tests)
    out.write("</testsuites>\n")


def _counted(run: StoredRun, report: Report, variant: str) -> Iterator[PlannedTrial]:
    """Yield a variant's trials, less the trials that an early stop saved."""
    for planned in run.plan():
        if planned.variant == variant and (planned.status or not report.early_stop):
            yield planned


def _outcome(planned: PlannedTrial) -> str | None:
    if planned.status is None:
        return "skipped"
    if planned.passed is None:
        return "failure" if planned.status in ("failed", "timeout") else "error"
    return None if planned.passed else "failure"


def _test_of(run: StoredRun, report: Report, planned: PlannedTrial) -> _Test:
    repeat = f" [repeat {planned.repeat}]" if planned.repeat else ""
    if planned.trace is None:
        return _Test(run.case(planned.position).id + repeat, "skipped", "not run")
    trial, outcome = run.trial(planned), _outcome(planned)
    message = _what_happened(trial, report) if outcome else ""
    return _Test(trial.case.id + repeat, outcome, message, (trial.trace.duration_ms or 0) / 1000)


def _what_happened(trial: Trial, report: Report) -> str:
    lines = trial_card(trial, report.scales).lines
    faults_first = sorted(lines, key=lambda line: line.tone == "quiet")
    return "\n".join(f"{line.label}: {line.text}" for line in faults_first)


def _write_suite(
    out: TextIO,
    name: str,
    outcomes: Iterable[str | None],
    tests: Iterable[_Test],
    properties: dict[str, object] | None = None,
) -> None:
    """Write one `<testsuite>`. The counts come from `outcomes`, so that `tests` can stream."""
    counts = dict.fromkeys(("tests", *_COUNTED_AS.values()), 0)
    for outcome in outcomes:
        counts["tests"] += 1
        if outcome:
            counts[_COUNTED_AS[outcome]] += 1
    totals = " ".join(f'{kind}="{count}"' for kind, count in counts.items())
    out.write(f"  <testsuite name={_quoted(name)} {totals}>\n")
    if properties:
        out.write("    <properties>\n")
        for key, value in properties.items():
            out.write(f"      <property name={_quoted(key)} value={_quoted(value)}/>\n")
        out.write("    </properties>\n")
    for test in tests:
        names = f"classname={_quoted(name)} name={_quoted(test.name)}"
        out.write(f'    <testcase {names} time="{test.seconds:.3f}">')
        if test.outcome:
            first_line = _quoted(test.message.partition("\n")[0])
            details = escape(_legal(test.message))
            out.write(f"<{test.outcome} message={first_line}>{details}</{test.outcome}>")
        out.write("</testcase>\n")
    out.write("  </testsuite>\n")


def _legal(value: object) -> str:
    return _NOT_XML.sub("\ufffd", printable(value))


def _quoted(value: object) -> str:
    return quoteattr(_legal(value))
