"""Keep a session's trials in a log as they come, and store them as one run at its end."""

import io
import json
import secrets
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from fairtrial.capture.writer import append_lines
from fairtrial.core.case import DEFAULT_VARIANT, Trial
from fairtrial.core.errors import FairtrialError, StoreError
from fairtrial.core.jsontext import fingerprint
from fairtrial.core.numbers import count_of
from fairtrial.core.score import Scale, Score
from fairtrial.logs.jsonl import read_line
from fairtrial.logs.records import Record
from fairtrial.pytest_plugin.evals import PASSED
from fairtrial.render.blocks import Line
from fairtrial.render.run import header, metrics_table
from fairtrial.render.terminal import Terminal
from fairtrial.runner.external import store_scored
from fairtrial.runner.record import run_record
from fairtrial.store.database import translate_store_errors
from fairtrial.store.record import MetricRecord, VariantRecord
from fairtrial.store.scored import ScoredRun
from fairtrial.store.store import Store

_PASSED_RECORD = MetricRecord(fingerprint=PASSED, source=PASSED, scale=Scale(pass_at=1.0))


class Journal:
    """A log of a session's trials. It survives a killed pytest, for `fairtrial audit` to read."""

    def __init__(self, store: Path) -> None:
        self._store = store
        self._path = store.parent / f"pytest-{secrets.token_hex(4)}.jsonl"
        self._problem: OSError | None = None

    def add(self, lines: list[str]) -> None:
        try:
            append_lines(self._path, lines)
        except OSError as error:  # The tests go on; the end of the session says so.
            self._problem = error

    def store_as_run(self, root: Path, cut_short: bool) -> list[str]:
        """Store the logged trials as a run, and return the lines of the run's summary."""
        if self._problem:
            raise StoreError(f"{self._problem}. Name another store with --fairtrial-store.")
        try:
            with (
                translate_store_errors(self._store),
                Store(self._store, create=True) as store,
                ScoredRun() as staged,
            ):
                summary = self._store_in(store, staged, root, cut_short)
        except FairtrialError as error:
            raise StoreError(f"{error} Its trials are in {self._path}.") from None
        self._path.unlink()
        return summary

    def _lines(self) -> Iterator[dict[str, Any]]:
        with self._path.open(encoding="utf-8") as log:
            yield from map(json.loads, log)

    def _store_in(self, store: Store, staged: ScoredRun, root: Path, cut_short: bool) -> list[str]:
        contents = _Contents(self._lines())
        for line in self._lines():
            contents.stage(line, staged)
        notices = contents.notices()
        if cut_short:
            notices.append("The session stopped early, so these are not all of its tests.")
        variants = sorted(staged.count_trials())
        record = run_record(
            f"pytest:{root.name}",
            {name: VariantRecord(fingerprint=fingerprint(name)) for name in variants},
            contents.metrics,
            folder=root,
            judge=", ".join(sorted(contents.judges)) or None,
            cases=staged.count_cases(),
            notices=tuple(notices),
        )
        report = store_scored(store, record, staged)
        text = io.StringIO()
        more = Line(f"For more: fairtrial show {report.run}", "quiet")
        Terminal(text).show([header(record, report.run), metrics_table(report), [more]])
        return text.getvalue().strip("\n").splitlines()


class _Contents:
    """The metrics, judges and variants that a first pass over the log finds."""

    def __init__(self, lines: Iterator[dict[str, Any]]) -> None:
        self.judges: set[str] = set()
        self._variants: set[str] = set()
        self._unchecked = 0
        self._kinds: dict[str, dict[str, MetricRecord]] = defaultdict(dict)
        self._listed: dict[str, set[tuple[str, str]]] = defaultdict(set)
        for line in lines:
            listed = line["pytest"]["metrics"]
            self.judges.update(line["pytest"]["judges"])
            self._unchecked += line["status"] != "ok" and not listed
            if not _broke_before_a_call(line):
                self._variants.add(line["variant"])
            for name, given in listed.items():
                self._note(name, MetricRecord(**given))
                self._listed[line["case"]].add((name, _kind_of(given)))

    def _note(self, name: str, metric: MetricRecord) -> None:
        kind = _kind_of(metric.model_dump())
        first = self._kinds[name].setdefault(kind, metric)
        if first.scale != metric.scale:  # Tests chose different pass marks.
            scale = metric.scale.model_copy(update={"pass_at": None})
            self._kinds[name][kind] = metric.model_copy(update={"scale": scale})

    @property
    def metrics(self) -> dict[str, MetricRecord]:
        return {PASSED: _PASSED_RECORD} | {
            self._name(name, kind): metric
            for name, kinds in sorted(self._kinds.items())
            for kind, metric in sorted(kinds.items())
        }

    def _name(self, name: str, kind: str) -> str:
        """Return a metric's stored name, with a suffix if different metrics share the name."""
        return name if len(self._kinds[name]) == 1 else f"{name}@{kind[:6]}"

    def stage(self, line: dict[str, Any], staged: ScoredRun) -> None:
        """Add a line's trial to the run. A trial that was `unavailable` is left unscored."""
        trial, variant = read_line(Record(line, "", 0)), line["variant"]
        if _broke_before_a_call(line) and len(self._variants) == 1:
            (variant,) = self._variants
        case = trial.case.model_copy(update={"fields": line.get("fields", {})})
        scores = {} if line["status"] == "unavailable" else self._scores_in(line)
        for score in scores.values():
            if score.usage:
                staged.judge_spending.add(score.usage)
        staged.add_trial(
            Trial(
                case=case, variant=variant, trace=trial.trace, scores=scores, passed=line["passed"]
            ),
            metrics=sorted(self._name(*listed) for listed in self._listed[case.id]),
            identity=line["pytest"]["identity"],
        )

    def _scores_in(self, line: Mapping[str, Any]) -> dict[str, Score]:
        listed = line["pytest"]["metrics"].items()
        names = {PASSED: PASSED} | {name: self._name(name, _kind_of(one)) for name, one in listed}
        return {names[name]: Score(**score) for name, score in line["scores"].items()}

    def notices(self) -> list[str]:
        notices = [
            f'Tests use different metrics or judges under the name "{name}", so each has a suffix.'
            for name, kinds in self._kinds.items()
            if len(kinds) > 1
        ]
        if self._unchecked and self._kinds:
            notices.append(
                f"{count_of(self._unchecked, 'trial')} failed with no metric checked, and only "
                f"{PASSED} counts that. Name metrics in evals.record(metrics=...) to have a "
                "crash count against them."
            )
        return notices


def _broke_before_a_call(line: Mapping[str, Any]) -> bool:
    """Return whether a trial failed before any model call could give its variant a name."""
    return bool(line["variant"] == DEFAULT_VARIANT and line["status"] != "ok")


def _kind_of(metric: Mapping[str, Any]) -> str:
    return fingerprint([metric["fingerprint"], metric["scale"] | {"pass_at": None}])
