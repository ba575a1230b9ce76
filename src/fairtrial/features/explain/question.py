"""Put one yes-or-no question to every trace of a run or of some logs."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import BaseModel

from fairtrial.analysis.agreement import rate_of
from fairtrial.core.case import Trial
from fairtrial.core.errors import InputError, JudgeError, Unavailable
from fairtrial.core.numbers import count_of
from fairtrial.core.secrets import redacted
from fairtrial.core.trace import Step
from fairtrial.features.explain.explanation import Answer, Answers, Citation, DryRun, Tally
from fairtrial.features.explain.judged import check_steps, forecast_of, lines_of
from fairtrial.logs.reader import Unreadable, read_logs
from fairtrial.render.blocks import one_line
from fairtrial.runner.asking import NotCached, Session
from fairtrial.store.stored_run import StoredRun
from fairtrial.suite.load import make_suite

_QUESTION = Path(__file__).with_name("question.md")


class Reply(BaseModel):
    reason: str
    steps: list[str] = []
    answer: Literal["yes", "no", "unclear"]


class Traces(NamedTuple):
    """Traces that have been counted, and that can be read one at a time."""

    name: str
    total: int
    read: Callable[[], Iterator[Trial]]
    notices: Sequence[str] = ()


def traces_of_run(run: StoredRun, variants: Sequence[str]) -> Traces:
    planned = [each for each in run.plan() if each.variant in variants and not each.needs_playing]
    if not planned:
        raise InputError(f"run {run.id} has no traces yet. Finish it with `run --resume`.")
    return Traces(run.id, len(planned), lambda: map(run.trial, planned))


def traces_in_logs(path: Path) -> Traces:
    """Read the logs through once, so that bad input ends before any call."""
    source = make_suite({"traces": {"path": path}}).traces
    unread: list[Unreadable] = []
    total = sum(1 for _ in read_logs(source, Path(), unread.append))
    notices = [
        f"{count_of(len(unread), 'record')} could not be read, as at {first.place}: {first.problem}"
        for first in unread[:1]
    ]
    if not total:
        raise InputError(" ".join(["there are no traces here.", *notices]), str(path))

    def read() -> Iterator[Trial]:
        return map(redacted, read_logs(source, Path(), lambda _: None))

    return Traces(str(path), total, read, notices)


async def put_question(session: Session, question: str, traces: Traces) -> Answers | DryRun:
    """Ask about each trace. No trace is cut, since the answer could be in the part left out."""
    answered: dict[int, tuple[Hashable, Answer]] = {}
    calls = characters = 0

    async def answer(numbered: tuple[int, Trial]) -> None:
        nonlocal calls, characters
        number, trial = numbered
        steps = {step.id: step for step in trial.trace.steps}
        transcript = "\n".join(lines_of(trial.trace))
        case = trial.case
        whose = {"case": case.id or case.place or str(number + 1), "variant": trial.variant}
        try:
            reply = await session.ask(
                _QUESTION,
                Reply,
                {"transcript": transcript},
                {"question": question},
                lambda reply: check_steps(reply.steps, steps),
            )
        except NotCached:
            calls, characters = calls + 1, characters + len(transcript)
            return
        except JudgeError as error:
            if isinstance(error, Unavailable):
                raise
            found = Answer(**whose, repeat=trial.repeat, answer=None, reason=str(error))
        else:
            cited = (
                Citation(step=id, text=_excerpt(steps[id])) for id in dict.fromkeys(reply.steps)
            )
            said = {"answer": reply.answer, "reason": reply.reason, "steps": tuple(cited)}
            found = Answer.model_validate({**whose, "repeat": trial.repeat, **said})
        unit = ("case", found.case) if case.group is None else ("group", case.group)
        answered[number] = (unit, found)

    await session.each("asking", enumerate(traces.read()), traces.total, answer)
    if session.terms.dry_run:
        return forecast_of(session, traces.total, calls, characters)
    rows = [answered[number] for number in sorted(answered)]
    variants = dict.fromkeys(found.variant for _, found in rows)
    return Answers(
        **dict(_tally(rows)),
        question=question,
        source=traces.name,
        judge=session.judge_name,
        traces=traces.total,
        by_variant={name: _tally([r for r in rows if r[1].variant == name]) for name in variants},
        answers=tuple(found for _, found in rows),
        spent=session.spent,
        stopped=session.stopped,
        notices=tuple(traces.notices),
    )


def _tally(rows: Sequence[tuple[Hashable, Answer]]) -> Tally:
    given = [found.answer for _, found in rows]
    rate = rate_of((unit, a.answer == "yes") for unit, a in rows if a.answer in ("yes", "no"))
    return Tally(
        yes=given.count("yes"),
        no=given.count("no"),
        unclear=given.count("unclear"),
        errors=given.count(None),
        share=rate.value if rate else None,
        low=rate.low if rate else None,
        high=rate.high if rate else None,
    )


def _excerpt(step: Step) -> str:
    match step.kind:
        case "message":
            return f"{step.role}: {one_line(step.text)}"
        case "tool_call":
            return f"{step.name} {one_line(step.arguments, 100)} gave {one_line(step.result, 100)}"
        case "file_change":
            return f"{step.change} {step.path}"
    return "a model call"
