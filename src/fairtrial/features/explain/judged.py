"""Have a judge note each failure's first fault, draft categories, and assign every failure.

A note does not depend on the categories, so editing them pays only for the short last step.
"""

import functools
import random
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, create_model

from fairtrial.core.case import Trial
from fairtrial.core.errors import InputError, JudgeError, Unavailable
from fairtrial.core.jsontext import as_text, to_json
from fairtrial.core.trace import Trace
from fairtrial.features.explain.categories import checked
from fairtrial.features.explain.explanation import OTHER, Definition, DryRun
from fairtrial.features.explain.failures import Outcome, Subject
from fairtrial.metrics.judging.transcripts import transcript_of
from fairtrial.render.trials import score_text
from fairtrial.runner.asking import NotCached, Session

MOST_CATEGORIES = 8
_NOTE, _DRAFT, _ASSIGN = (Path(__file__).with_name(f"{n}.md") for n in ("note", "draft", "assign"))
_NOTES_IN_A_DRAFT = 200
_LONGEST_TRANSCRIPT = 120_000
_LONGEST_CASE = 30_000
_SHORTEST_LINE = 200
# Rough sizes, for a dry run.
_CHARACTERS_A_TOKEN = 4
_PROMPT_TOKENS = 600
_REPLY_TOKENS = 150


class Note(BaseModel):
    reason: str
    step: str | None = None
    fault: str


class DraftedCategory(BaseModel):
    name: str
    description: str
    fix: str = ""


class Draft(BaseModel):
    categories: list[DraftedCategory]


class Judged(NamedTuple):
    """The categories in use, which are `None` if the work stopped before any were drafted."""

    definitions: Sequence[Definition] | None
    forecast: DryRun


async def judge_failures(
    session: Session,
    subject: Subject,
    definitions: Sequence[Definition] | None,
    keep_draft: Callable[[Sequence[Definition]], None],
) -> Judged:
    """Fill in each failure's fault, step and category. `keep_draft` gets newly drafted ones."""
    failures = subject.every_failure
    # In this order, the failures that were read before a stop are a fair sample of them all.
    random.Random(0).shuffle(failures)
    notes: dict[Outcome, Note] = {}
    calls = characters = 0

    async def note(failure: Outcome) -> None:
        nonlocal calls, characters
        trial = failure.trial()
        material = _material(failure, trial)
        steps = {step.id for step in trial.trace.steps}
        try:
            found = await session.ask(_NOTE, Note, material, check=_note_check(steps))
        except NotCached:
            calls, characters = calls + 2, characters + sum(map(len, material.values()))
        except JudgeError as error:
            _leave_unassigned(failure, error)
        else:
            notes[failure], failure.fault, failure.step = found, found.fault, found.step or None
            if definitions is not None:
                await assign(failure)

    async def assign(failure: Outcome) -> None:
        nonlocal calls
        assert definitions is not None
        try:
            failure.category = await _category_of(session, notes[failure], definitions)
        except NotCached:
            calls += 1
        except JudgeError as error:
            _leave_unassigned(failure, error)

    async def draft(sample: list[Note]) -> None:
        nonlocal definitions
        definitions = await _draft(session, sample)
        keep_draft(definitions)

    await session.each("reading failures", failures, len(failures), note)
    noted = [failure for failure in failures if failure in notes]
    if definitions is None and session.terms.dry_run:
        calls += len(noted) + bool(failures)
    elif definitions is None and noted:
        sample = [notes[failure] for failure in noted[:_NOTES_IN_A_DRAFT]]
        try:
            await session.each("drafting categories", [sample], 1, draft)
        except JudgeError as error:
            session.stopped = f"no categories were drafted: {error}"
        await session.each("assigning failures", noted, len(noted), assign)
    if failures and not (noted or session.stopped or session.terms.dry_run):
        session.stopped = failures[0].fault
    return Judged(definitions, forecast_of(session, len(failures), calls, characters))


def forecast_of(session: Session, items: int, questions: int, characters: int) -> DryRun:
    """Return what some questions would take. `characters` is the length of their traces."""
    calls = questions * session.calls_a_question
    tokens = characters * session.calls_a_question // _CHARACTERS_A_TOKEN + calls * _PROMPT_TOKENS
    cost = session.price_of(calls, tokens, calls * _REPLY_TOKENS) if calls else 0.0
    return DryRun(
        judge=session.judge_name, items=items, calls=calls, input_tokens=tokens, cost_usd=cost
    )


def _leave_unassigned(failure: Outcome, error: JudgeError) -> None:
    if isinstance(error, Unavailable):  # An outage stops the work, and is no fault of one reply.
        raise error
    failure.fault, failure.step = str(error), None


def check_steps(cited: Sequence[str], steps: Collection[str]) -> None:
    """Raise `ValueError` if the judge cited a step that the trace does not have."""
    if unknown := [step for step in cited if step not in steps]:
        raise ValueError(f'no step has the id "{unknown[0]}". Give ids as the lines have them')


def _note_check(steps: Collection[str]) -> Callable[[Note], None]:
    def check(note: Note) -> None:
        if not note.fault.strip():
            raise ValueError("the fault is empty")
        check_steps([note.step] if note.step else [], steps)

    return check


async def _draft(session: Session, notes: Sequence[Note]) -> list[Definition]:
    def definitions(draft: Draft) -> list[Definition]:
        own = [each for each in draft.categories if each.name.strip().casefold() != OTHER]
        if len(own) > MOST_CATEGORIES:
            raise ValueError(f"there are {len(own)} categories. Give at most {MOST_CATEGORIES}")
        try:
            return checked([each.model_dump() for each in own], lambda *_: None)
        except InputError as error:
            raise ValueError(error.problem) from None

    material = {"notes": "\n".join(to_json(note.fault) for note in notes)}
    told = {"most": MOST_CATEGORIES}
    return definitions(await session.ask(_DRAFT, Draft, material, told, definitions))


async def _category_of(session: Session, note: Note, definitions: Sequence[Definition]) -> str:
    # The fixes are left out, so that editing one pays for nothing.
    listed = "\n".join(to_json(each.model_dump(exclude={"fix"})) for each in definitions)
    material = {"note": note.model_dump(exclude={"step"}), "categories": listed}
    schema = _choice_among((*(each.name for each in definitions), OTHER))
    return str((await session.ask(_ASSIGN, schema, material)).category)


@functools.lru_cache(maxsize=8)
def _choice_among(names: tuple[str, ...]) -> type[Any]:
    label: Any = Literal[names]
    return create_model("Choice", reason=(str, ""), category=(label, ...))


def _material(failure: Outcome, trial: Trial) -> dict[str, str]:
    case, trace, rule = trial.case, trial.trace, failure.side.rule
    given = {
        "input": None if trace.user_messages else case.input,
        "reference": case.reference,
        **{name: value for name, value in case.fields.items() if name not in trace.output},
        "answer": None,
        "metadata": case.metadata or None,
    }
    facts = [to_json({name: value}) for name, value in given.items() if value is not None]
    verdicts = [
        f"{name}: {score_text(trial.scores[name], rule.marks[name])}"
        for name in (rule.failed_metrics(trial) if trace.status == "ok" else ())
    ]
    if trace.outcome is not None:
        verdicts.append(f"the logged outcome is {as_text(trace.outcome)}")
    material = {
        "case": _within(facts, _LONGEST_CASE) or "(nothing but the transcript)",
        "transcript": _within(lines_of(trace), _LONGEST_TRANSCRIPT),
    }
    return material | {"verdicts": _within(verdicts, _LONGEST_CASE) or f"status: {trace.status}"}


def lines_of(trace: Trace) -> list[str]:
    """Return a line for each step, and for each thing that came with the answer, as `contexts`."""
    returned = [to_json({name: value}) for name, value in trace.output.items() if name != "answer"]
    return [*transcript_of(trace, with_ids=True).split("\n"), *returned]


def _within(lines: Sequence[str], room: int) -> str:
    """Join lines, cutting the middle out of the longest until they fit. Every line is kept."""
    longest = room
    for done, length in enumerate(sorted(map(len, lines))):
        longest = max(room // (len(lines) - done), _SHORTEST_LINE)
        if length > longest:
            break
        room -= length

    def cut(line: str) -> str:
        head, lost = longest * 2 // 3, len(line) - longest
        return f"{line[:head]} [{lost:,} characters left out] {line[head + lost :]}"

    return "\n".join(cut(line) if len(line) > longest else line for line in lines)
