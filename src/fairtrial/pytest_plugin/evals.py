"""The `evals` fixture: record in a test, and assert on metrics."""

import io
from collections.abc import Iterable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fairtrial.capture.record import Recording, record
from fairtrial.capture.scope import within
from fairtrial.core.case import MetricListing, Trial
from fairtrial.core.concurrency import block_on
from fairtrial.core.errors import AccessDenied, InputError
from fairtrial.core.score import Scale, Score
from fairtrial.core.secrets import redact, redacted
from fairtrial.core.trace import Trace
from fairtrial.formats.env_files import load_env_files
from fairtrial.metrics.binding import BoundMetric
from fairtrial.metrics.metric_set import MetricSet
from fairtrial.metrics.scoring import score_trace
from fairtrial.render.blocks import Card, Line
from fairtrial.render.terminal import Terminal
from fairtrial.render.trials import score_text, trial_card
from fairtrial.runner.judges import JudgeContext, open_judge_context
from fairtrial.runner.record import metric_record
from fairtrial.store.record import MetricRecord
from fairtrial.suite.load import make_suite

PASSED = "test_passed"


class MetricsFailed(AssertionError):
    """The recording failed, or a score is short of its pass mark."""


class NoVerdict(AssertionError):
    """Nothing is known to be wrong with the system, but a metric gave no number."""


@dataclass(slots=True)
class Check:
    """Metrics that were asked of a recording, and their scores once they are taken."""

    metrics: Sequence[BoundMetric]
    services: JudgeContext
    scores: dict[str, Score] | None = None

    def records(self) -> dict[str, MetricRecord]:
        return {
            metric.name: metric_record(metric, self.services, per_case=True)
            for metric in self.metrics
        }

    def take(self, trial: Trial, trace: Trace) -> dict[str, Score]:
        if self.scores is None:
            # In case the test's timeout strikes during a judgement.
            self.scores = self._errors("its scoring was interrupted")
            with within(None):
                self.scores = block_on(self._score(trial, trace))
        return self.scores

    async def _score(self, trial: Trial, trace: Trace) -> dict[str, Score]:
        async with AsyncExitStack() as stack:
            for opened in self.services.opened:
                stack.push_async_callback(opened.aclose)
            try:
                return await score_trace(self.metrics, trial.case, trace, self.services.ctx)
            except AccessDenied as error:
                return self._errors(f"the judge cannot be used: {error}", judge_failed=True)

    def _errors(self, reason: str, *, judge_failed: bool = False) -> dict[str, Score]:
        error = Score(status="error", reason=reason, judge_failed=judge_failed)
        return {metric.name: error for metric in self.metrics}


@dataclass(eq=False, repr=False)
class Evals:
    """One test's recordings and checks. `judge` and `embedder` take what a suite's keys do."""

    variant: str | None
    """The value of `--fairtrial-variant`."""
    judge: Any
    _folder: Path
    _recordings: list[Recording]
    embedder: Any = None
    _checks: dict[Recording, list[Check]] = field(default_factory=dict)

    def record(self, *, metrics: Iterable[MetricListing] = (), **settings: Any) -> "_Block":
        """Record a block as `fairtrial.record` does, and check `metrics` when the block ends.

        Args:
            metrics: The metrics to check, listed as in a suite.
            settings: The arguments of `fairtrial.record`. By default no log is written.

        Example:
            with evals.record(reference="4", metrics=["exact"]) as recording:
                recording.set_answer(bot("2 + 2"))
        """
        __tracebackhide__ = True
        recording = record(**{"to": False, **settings})
        listed = [metrics] if isinstance(metrics, str | dict) or callable(metrics) else [*metrics]
        return _Block(self, recording, self._add_check(recording, listed) if listed else None)

    def check(self, *metrics: MetricListing, of: Recording | None = None) -> dict[str, Score]:
        """Score a recording, and fail the test unless it is ok and meets every pass mark.

        Args:
            metrics: The metrics to score, listed as in a suite.
            of: The recording. By default, the test's latest.

        Example:
            scores = evals.check("exact")
        """
        __tracebackhide__ = True
        recording = of or next(reversed(self._recordings), None)
        if recording is None:
            raise InputError("nothing was recorded in this test. Use `with evals.record():` first.")
        trial = recording.trial
        if recording not in self._recordings:  # A wider fixture's, or one that lies in another.
            self._recordings.append(recording)
        return _assert_passes(trial, self._add_check(recording, metrics))

    def _add_check(self, recording: Recording, listings: Sequence[MetricListing]) -> Check:
        __tracebackhide__ = True
        metric_set = MetricSet(self._folder)
        for listing in listings:
            metric_set.add(listing, None)
        checks = self._checks.setdefault(recording, [])
        taken = {PASSED, *(metric.name for check in checks for metric in check.metrics)}
        for metric in metric_set.for_all:
            if metric.name in taken:
                raise InputError(
                    f'this recording already has a score named "{metric.name}". '
                    "Rename this one with `as` among its options."
                )
            if "rivals" in metric.definition.needs:
                raise InputError(f"{metric.source} compares variants. Use it in a suite.")
            for service in metric.definition.uses:
                if getattr(self, service) is None:
                    flag = ", or pass --fairtrial-judge" if service == "judge" else ""
                    raise InputError(
                        f'{metric.source} has no {service}. Set evals.{service} = "PROVIDER/MODEL"'
                        f"{flag}."
                    )
        suite = make_suite({"judge": self.judge, "embedder": self.embedder})
        if self.judge or self.embedder:  # Otherwise the tests' environment is left alone.
            load_env_files(suite.folder)
        checks.append(
            Check(metric_set.for_all, open_judge_context(suite, metric_set, suite.concurrency))
        )
        return checks[-1]


@dataclass(frozen=True, slots=True)
class _Block:
    evals: Evals
    recording: Recording
    check: Check | None

    def __enter__(self) -> Recording:
        self.recording.__enter__()
        if self.recording not in self.evals._recordings:
            self.evals._recordings.append(self.recording)
        return self.recording

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        __tracebackhide__ = True
        self.recording.__exit__(kind, error, traceback)
        if error is None and self.check:
            _assert_passes(self.recording.trial, self.check)

    async def __aenter__(self) -> Recording:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        __tracebackhide__ = True
        self.__exit__(kind, error, traceback)


def _assert_passes(trial: Trial, check: Check) -> dict[str, Score]:
    __tracebackhide__ = True
    scores = check.take(trial, trial.trace)
    scales = {metric.name: metric.scale for metric in check.metrics}
    short = [name for name, scale in scales.items() if scale.passes(scores[name]) is False]
    unknown = [name for name, scale in scales.items() if _has_no_verdict(scores[name], scale)]
    if trial.trace.status != "ok":
        raise MetricsFailed(_explain(f"the recording's status is {trial.trace.status}", trial, {}))
    shown = {name: (scores[name], scales[name]) for name in (*short, *unknown)}
    if short:
        marks = "; ".join(_shortfall(name, *shown[name]) for name in short)
        raise MetricsFailed(_explain(marks, trial, shown))
    if unknown:
        title = f"{', '.join(unknown)} gave no number, which is not a pass"
        raise NoVerdict(_explain(title, trial, shown))
    return scores


def _has_no_verdict(score: Score, scale: Scale) -> bool:
    """Return whether a score is no evidence of a pass. A detector that saw no event passes."""
    if score.status == "not_applicable":
        return scale.pass_at is not None and not scale.per_event
    return score.status != "scored"


def _shortfall(name: str, score: Score, scale: Scale) -> str:
    side = "at least" if scale.higher_is_better else "at most"
    return f"{name} is {score.value:g}, and must be {side} {scale.pass_at:g}"


def _explain(title: str, trial: Trial, shown: dict[str, tuple[Score, Scale]]) -> str:
    # Before the card shortens its texts, which could cut a secret in two.
    lines = list(trial_card(redacted(trial), {}).lines)
    for name, (score, scale) in shown.items():
        lines.append(Line(score_text(score, scale), "bad", name))
        if score.status == "error":
            lines += [Line(reply, "quiet", "raw reply") for reply in score.raw]
    text = io.StringIO()
    Terminal(text).show([[Card(title, lines)]])
    return redact(text.getvalue().strip())
