"""Run a folder of fixtures, and say PASS, FAIL, ERROR or MANUAL for each case."""

import json
import shlex
import shutil
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from fairtrial.analysis.figures import count_of
from fairtrial.analysis.report import EXIT_CODES, Report, report_on
from fairtrial.cli.fixture_flags import FixtureFlags
from fairtrial.cli.launching import carry_out, rehearse
from fairtrial.cli.main import INTERRUPTED, complain
from fairtrial.cli.presenting import Presenter
from fairtrial.clients.judges import JudgeSettings
from fairtrial.core.case import Case
from fairtrial.core.errors import InputError, did_you_mean
from fairtrial.core.trial import Trial
from fairtrial.formats.fixtures import NO_CASES, is_fixture_folder, read_fixtures
from fairtrial.render.blocks import Block, Line, Section, Tone
from fairtrial.render.trials import trial_title
from fairtrial.runner.options import RunOptions
from fairtrial.runner.selection import Selection
from fairtrial.store.run import StoredRun
from fairtrial.store.runs import Store
from fairtrial.suite.fixtures import command_target, fixture_suite, with_missing
from fairtrial.suite.model import Suite

_DEFAULT_GRADER = ["claude", "-p", "--model", "haiku"]
_TIMEOUT = 120.0
_GRADER_TIMEOUT = 60.0
_TONES: dict[str, Tone] = {"PASS": "good", "FAIL": "bad", "ERROR": "warning", "MANUAL": "quiet"}


@dataclass(frozen=True)
class FixtureRun:
    folder: Path
    flags: FixtureFlags
    options: RunOptions
    store: str | None
    presenter: Presenter

    def start(self, missing: str | None, *, dry_run: bool) -> int:
        """Do what the flags ask, and return the exit code."""
        cases = list(read_fixtures(self.folder)) if is_fixture_folder(self.folder) else []
        if not (chosen := self._chosen(cases)):
            complain(InputError(self._why_none(cases), str(self.folder)))
            return EXIT_CODES["fail"]
        if self.flags.list_tags:
            self._list_tags(chosen)
        elif not (self.flags.cli or self.options.model or self.options.rescore):
            self._print_prompts(chosen)
        elif dry_run:
            rehearse(self._suite(cases, missing), self.options, self.store, self.presenter)
        else:
            return self._run(self._suite(cases, missing))
        return 0

    def _chosen(self, cases: list[Case]) -> list[Case]:
        ids, selection = self.options.case, Selection(self.options)
        chosen = [
            case for case in cases if selection.matches(case) and case.id in (ids or [case.id])
        ]
        return chosen[: self.options.limit]

    def _why_none(self, cases: list[Case]) -> str:
        if not cases:
            return NO_CASES
        known = [name for case in cases for name in (case.id, *case.tags)]
        unknown = [name for name in (*self.options.tag, *self.options.case) if name not in known]
        hint = did_you_mean(unknown[0], known) if unknown else ""
        return f"no case matches these filters.{hint or ' See --list-tags.'}"

    def _list_tags(self, cases: list[Case]) -> None:
        counts = dict(sorted(Counter(tag for case in cases for tag in set(case.tags)).items()))
        if self.presenter.as_json:
            print(json.dumps(counts))
        lines = [Line(f"{tag} {count}") for tag, count in counts.items()]
        self.presenter.show(lines or [Line("No case has a tag.")])

    def _print_prompts(self, cases: list[Case]) -> None:
        if self.options.resume or self.options.only_failed or self.presenter.outputs:
            raise InputError("with no --cli nothing is run, stored or reported. Add --cli CMD.")
        if self.presenter.as_json:
            listed = [{"case": c.id, "prompt": c.input, "expected": c.reference} for c in cases]
            print(json.dumps(listed, indent=2))
            return
        for case in cases:
            prompt = [] if self.flags.quiet else _quoted("prompt", case.input)
            self.presenter.show([Line(case.id, "strong", "CASE"), *prompt, *_expected(case)])
        hint = f"{count_of(len(cases), 'case')} to grade by hand. To run them, add --cli CMD."
        self.presenter.show([Line(hint, "quiet")])

    def _suite(self, cases: list[Case], missing: str | None) -> Suite:
        flags = self.flags
        target = command_target(flags.cli, flags.timeout or _TIMEOUT, cases) if flags.cli else None
        # The default grader need not be installed until a case's prose differs.
        grader = flags.grader_cli or (_DEFAULT_GRADER if shutil.which(_DEFAULT_GRADER[0]) else None)
        judge = None
        if grader and not self.options.exact:
            timeout = flags.grader_timeout or _GRADER_TIMEOUT
            # The default grader is a fixed program, so its replies stay good.
            cache = not flags.grader_cli
            judge = JudgeSettings(command=tuple(grader), timeout=timeout, cache=cache)
        # Each call is a whole program, and often an agent, so few run at once.
        concurrency = 1 if self.options.fail_fast else 4
        return with_missing(fixture_suite(self.folder, cases, target, judge, concurrency), missing)

    def _run(self, suite: Suite) -> int:
        run_id, path, finished = carry_out(suite, self.options, self.store, self.presenter)
        with Store(path) as opened:
            run = opened.find(run_id)
            report = finished or report_on(run)
            counts = Counter(_outcome(trial)[0] for trial in run.trials())
            self.presenter.present(run, report, self._sections(run, report, counts))
        if finished is None:
            return INTERRUPTED
        if counts["FAIL"] or counts["ERROR"]:
            return EXIT_CODES["fail"]
        return EXIT_CODES["inconclusive"] if report.resumable else 0

    def _sections(self, run: StoredRun, report: Report, counts: Counter[str]) -> Iterator[Section]:
        yield [block for trial in run.trials() for block in self._case_lines(trial)]
        notes = []
        if counts["ERROR"] and run.record.judge is None and not self.options.exact:
            notes.append(
                f"There is no grader, since `{shlex.join(_DEFAULT_GRADER)}` is not installed. "
                "If a case needs a judge, give --grader-cli CMD and --resume."
            )
        if report.stopped:
            notes.append(f"Stopped: {report.stopped}. To go on, add --resume.")
        total = sum(variant.trials.total for variant in report.variants.values())
        tally = ", ".join(f"{counts[outcome]:,} {outcome}" for outcome in _TONES)
        if left := total - sum(counts[outcome] for outcome in _TONES):
            tally += f", {left:,} not run"
        tone: Tone = "bad" if counts["FAIL"] or counts["ERROR"] else "strong"
        lines = [Line(note, "warning") for note in notes]
        yield [*lines, Line(f"{count_of(total, 'case')}: {tally}", tone)]

    def _case_lines(self, trial: Trial) -> Iterator[Block]:
        outcome, reason = _outcome(trial)
        if not outcome or (self.flags.quiet and outcome == "PASS"):
            return
        label = outcome.ljust(max(map(len, _TONES)))
        text = trial_title(trial) + (f"\n{reason}" if outcome in ("FAIL", "ERROR") else "")
        yield Line(text, _TONES[outcome], label)
        if self.flags.verbose:
            yield from _quoted("prompt", trial.case.input)
            answer = trial.trace.answer
            replies = answer if isinstance(answer, dict) else {"reply": answer}
            for name, reply in replies.items():
                yield from _quoted(name, str(reply)) if reply else ()
            yield from _expected(trial.case)


def _outcome(trial: Trial) -> tuple[str, str]:
    """The word for a trial and its reason; no word if it is not scored yet."""
    if trial.trace.status != "ok":
        return "ERROR", "; ".join(failure.message for failure in trial.trace.failures)
    if (score := trial.scores.get("fields")) is None:
        return "", ""
    if score.status == "scored":
        return "PASS" if trial.passed else "FAIL", score.reason or ""
    # A case that expects nothing compared nothing, and must not look like a pass.
    return "MANUAL" if score.status == "pending" else "ERROR", score.reason or ""


def _expected(case: Case) -> list[Line]:
    return _quoted("expected", json.dumps(case.reference, indent=2, ensure_ascii=False))


def _quoted(title: str, text: str) -> list[Line]:
    return [Line(f"--- {title} ---", "quiet"), Line(text.rstrip())]
