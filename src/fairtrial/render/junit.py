"""Write JUnit XML, which CI systems display: a test for each gate and for each trial."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from operator import attrgetter
from typing import NamedTuple, TextIO
from xml.sax.saxutils import escape, quoteattr

from fairtrial.analysis.comparison import Comparison
from fairtrial.analysis.results import Report
from fairtrial.core.case import Trial
from fairtrial.core.jsontext import to_json, without_nulls
from fairtrial.core.numbers import p_text, signed
from fairtrial.render.blocks import bounds_text, printable
from fairtrial.render.changes import KINDS, answer_lines, ids_of, what_happened
from fairtrial.render.comparison import correction_remark, remarks_on
from fairtrial.render.data import figures_of, matrix_facts
from fairtrial.render.run import base_lines, closing
from fairtrial.render.trials import trial_card
from fairtrial.render.view import view_of
from fairtrial.store.stored_run import PlannedTrial, StoredRun

_OF_VERDICT = {"pass": None, "fail": "failure", "inconclusive": "error"}
_OF_FINDING = {"worse": "failure", "not_comparable": "skipped"}
_COUNTED_AS = {"failure": "failures", "error": "errors", "skipped": "skipped"}
_WORST_FIRST = ("failure", "error", "skipped", None)
_NOT_XML = re.compile("[\ufffe\uffff]")


class _Test(NamedTuple):
    name: str
    outcome: str | None
    """`failure`, `error` or `skipped`; `None` for a pass."""
    message: str = ""
    seconds: float = 0.0
    note: str = ""
    """What else to say, which is shown even for a test that passed."""


def write_junit(run: StoredRun, report: Report, out: TextIO) -> None:
    """Write a run as JUnit XML. An inconclusive gate or undecided trial is an `error`.

    A base variant has no tests, since its failures are not the change's.
    """
    out.write(
        f'<?xml version="1.0" encoding="UTF-8"?>\n<testsuites name={_quoted(report.suite)}>\n'
    )
    gates = [_Test(gate.gate, _OF_VERDICT[gate.verdict], gate.reason) for gate in report.gates]
    if gates:
        _write_suite(out, f"{report.suite}.gates", (gate.outcome for gate in gates), gates)
    view = view_of(report)
    for name, variant in report.variants.items():
        if variant.base_of:
            continue
        properties: dict[str, object] = {"verdict": view.banner.text}
        if said := [
            f"{line.label} {line.text}" for line in (*closing(report), *base_lines(report))
        ]:
            properties["summary"] = " ".join(said)
        properties["trials"] = str(view.counts[name])
        properties |= {
            f"{metric}.{key}": value
            for metric, summary in figures_of(report, name).items()
            for key, value in without_nulls(summary).items()
        }
        properties |= without_nulls(matrix_facts(report, name))
        properties |= _sections_as_text(report, name)
        properties |= {
            f"{each.metric}.against.{each.baseline}": remark.text
            for each in report.comparisons
            if each.variant == name and (remark := correction_remark(each))
        }
        notes = _notes_on_changes(report, name)
        outcomes = (_outcome(trials[0]) for trials in _tested(run, report, name))
        tests = (_test_of(run, report, trials, notes) for trials in _tested(run, report, name))
        _write_suite(out, f"{report.suite}.{name}", outcomes, tests, properties)
    out.write("</testsuites>\n")


def _sections_as_text(report: Report, variant: str) -> dict[str, str]:
    """Return a variant's confusion matrices, and the effects of the values that it has."""
    found = {}
    for metric, result in report.classification.items():
        own = result.variants[variant]
        found[f"{metric}.confusion"] = to_json(own.confusion)
        found[f"{metric}.no_class"] = to_json(own.no_class)
    axes = matrix_facts(report, variant)
    for effect in report.matrix.effects if report.matrix else ():
        each = effect.comparison
        if axes.get(f"matrix.{effect.axis}") == each.variant:
            change = signed(each.difference, each.scale)
            ends = bounds_text(each, partial(signed, scale=each.scale))
            found[f"matrix.{effect.axis}.effect.{each.metric}"] = (
                f"{change} {ends} against {each.baseline}: {each.finding.replace('_', ' ')}"
            )
    return found


def write_comparisons_junit(comparisons: Sequence[Comparison], out: TextIO) -> None:
    """Write a test for each comparison, which fails if the variant is shown to be worse."""
    tests = [
        _Test(
            f"{each.metric}: {each.variant} against {each.baseline}",
            _OF_FINDING.get(each.finding),
            each.problem or f"{signed(each.difference, each.scale)}, p {p_text(each.p_holm)}",
            note="\n".join(line.text for line in remarks_on(each)),
        )
        for each in comparisons
    ]
    out.write('<?xml version="1.0" encoding="UTF-8"?>\n<testsuites>\n')
    _write_suite(out, "comparisons", (test.outcome for test in tests), tests)
    out.write("</testsuites>\n")


def _tested(run: StoredRun, report: Report, variant: str) -> Iterator[list[PlannedTrial]]:
    """Yield the trials of each of a variant's tests, with the one that went worst first.

    A test is a trial or, if the run replays, all of a case's trials, so that the tests' names do
    not depend on the number of rounds. The trials that an early stop saved are left out.
    """
    trials = (
        planned
        for planned in run.plan()
        if planned.variant == variant and (planned.status or not report.early_stop)
    )
    if not _replays(run, variant):
        return ([planned] for planned in trials)
    cases = itertools.groupby(trials, attrgetter("position"))
    return (sorted(own, key=lambda each: _WORST_FIRST.index(_outcome(each))) for _, own in cases)


def _replays(run: StoredRun, variant: str) -> bool:
    return run.record.rounds is not None and variant in run.record.rounds.replayed


def _notes_on_changes(report: Report, variant: str) -> dict[str, str]:
    """Return what to say of each changed case, with both answers where they are kept."""
    if (changed := report.changed_cases.get(variant)) is None:
        return {}
    notes = {case: kind.words for name, kind in KINDS.items() for case in ids_of(changed, name)}
    for case in changed.examples:
        answers = answer_lines(changed.baseline, case.baseline_answer, variant, case.answer)
        lines = [f"{case.case} {what_happened(case, changed.baseline, variant)}"]
        notes[case.case] = "\n".join(lines + [f"{line.label}: {line.text}" for line in answers])
    return notes


def _outcome(planned: PlannedTrial) -> str | None:
    if planned.status is None:
        return "skipped"
    if planned.passed is None:
        return "failure" if planned.status in ("failed", "timeout") else "error"
    return None if planned.passed else "failure"


def _test_of(
    run: StoredRun, report: Report, trials: list[PlannedTrial], notes: dict[str, str]
) -> _Test:
    planned = trials[0]
    is_named = planned.repeat and not _replays(run, planned.variant)
    repeat = f" [repeat {planned.repeat}]" if is_named else ""
    if planned.trace is None:
        return _Test(run.case(planned.position).id + repeat, "skipped", "not run")
    trial, outcome = run.trial(planned), _outcome(planned)
    message, note = _what_happened(trial, report) if outcome else "", notes.get(trial.case.id, "")
    if outcome and len(trials) > 1:
        alike = sum(_outcome(each) == outcome for each in trials)
        message += f"\ntrials that went wrong: {alike:,} of {len(trials):,}"
    if outcome and note:
        message, note = f"{message}\n{note}", ""
    seconds = (trial.trace.duration_ms or 0) / 1000
    return _Test(trial.case.id + repeat, outcome, message, seconds, note)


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
        if test.note:
            out.write(f"<system-out>{escape(_legal(test.note))}</system-out>")
        out.write("</testcase>\n")
    out.write("  </testsuite>\n")


def _legal(value: object) -> str:
    return _NOT_XML.sub("\ufffd", printable(value))


def _quoted(value: object) -> str:
    return quoteattr(_legal(value))
