"""Write a run's cases as a registry that OpenAI Evals' `oaieval` runs."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, takewhile
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from fairtrial.core.atomic import replacing, write_whole
from fairtrial.core.case import Case, Trial, is_chat, text_of
from fairtrial.core.concurrency import block_on
from fairtrial.core.errors import InputError
from fairtrial.core.jsontext import as_text, fingerprint
from fairtrial.core.numbers import count_of
from fairtrial.core.trace import Message
from fairtrial.features.openai_evals.suite import CLASSES
from fairtrial.metrics import evals
from fairtrial.metrics.binding import bind
from fairtrial.metrics.definition import EvalContext
from fairtrial.metrics.evals.basic import parsed_ideal
from fairtrial.store.record import MetricRecord
from fairtrial.store.stored_run import StoredRun


class Written(NamedTuple):
    evals: list[str]
    """The names to give `oaieval`."""
    notices: list[str]
    """What could not be carried, or is graded otherwise there."""


@dataclass(frozen=True, slots=True)
class _Grader:
    """A class of OpenAI Evals, identified by the equivalent metric."""

    metric: Any
    ignore_case: bool = False

    @property
    def cls(self) -> str:
        return next(name for name, kind in CLASSES.items() if kind.metric is self.metric)

    @property
    def args(self) -> dict[str, bool]:
        return {"ignore_case": True} if self.ignore_case else {}


_INCLUDES = _Grader(evals.includes, ignore_case=True)
_NEAREST = {
    "evals.match": _Grader(evals.match),
    "evals.includes": _Grader(evals.includes),
    "evals.fuzzy_match": _Grader(evals.fuzzy_match),
    "evals.json_match": _Grader(evals.json_match),
    "evals.json_validator": _Grader(evals.json_validator),
    "exact": _Grader(evals.match),
    "includes": _INCLUDES,
    "fields": _Grader(evals.json_match),
    "json_valid": _Grader(evals.json_validator),
}


def write_openai_evals(run: StoredRun, folder: Path) -> Written:
    """Write an eval for each metric that has a counterpart, and each variant with its own prompt.

    Raises `InputError` if no case can be carried.
    """
    if folder.is_file():
        raise InputError("this is a file. Name a folder for --output.", str(folder))
    record = run.record
    graders = {name: _grader_for(metric) for name, metric in record.metrics.items()}
    carried = {name: grader for name, grader in graders.items() if grader}
    notices = []
    if lost := [name for name in graders if name not in carried]:
        notices.append(f"No class of OpenAI Evals stands for {', '.join(lost)}: left out.")
    if not carried:
        carried = {"": _INCLUDES}
        notices.append("With no metric to carry, answers are graded by Includes, ignoring case.")
    notices.append("Targets, their parameters and tools, repeats and gates are not carried.")

    variants = _one_for_each_prompt(run)
    registry: dict[str, Any] = {}
    for variant in variants:
        for metric, grader in carried.items():
            parts = [record.suite, variant * (len(variants) > 1), metric * (len(carried) > 1)]
            name = _free_name(parts, registry)
            if run.record.suite_names(name) and (folder / "data" / name).exists():
                raise InputError(
                    f"the run's suite reads {name} here. Name another folder for --output.",
                    str(folder),
                )
            samples = _Samples(run, variant, metric, grader)
            count = block_on(samples.write(folder / "data" / name / "samples.jsonl"))
            notices += (f"{name}: {notice}" for notice in samples.notices())
            if count:
                registry |= _entries(name, grader, record.description)
    if not registry:
        raise InputError(f"no case of run {run.id} fits OpenAI Evals. {notices[-1]}")

    path = folder / "evals" / f"{_free_name([record.suite], {})}.yaml"
    write_whole(path, yaml.safe_dump(registry, sort_keys=False))
    return Written([name for name in registry if "." not in name], notices)


def _grader_for(metric: MetricRecord) -> _Grader | None:
    if metric.source == "evals.includes":
        # A run keeps a metric's options only as its fingerprint.
        lenient = bind({evals.includes: _INCLUDES.args}, Path())
        if metric.fingerprint == fingerprint([lenient.fingerprint()]):
            return _INCLUDES
    return None if metric.per_case else _NEAREST.get(metric.source)


def _one_for_each_prompt(run: StoredRun) -> list[str]:
    first: dict[str, str] = {}
    for name, variant in run.record.variants.items():
        first.setdefault(fingerprint({k: each.hash for k, each in variant.prompts.items()}), name)
    return list(first.values())


def _free_name(parts: list[str], taken: dict[str, Any]) -> str:
    """Return an unused name with no dot. The prefix avoids the names of `oaieval`'s own evals."""
    name = "-".join(re.findall(r"[a-z0-9_]+", " ".join(["fairtrial", *parts]).lower()))[:100]
    return f"{name}-{fingerprint(parts)[:6]}" if name in taken else name


def _entries(name: str, grader: _Grader, description: str | None) -> dict[str, Any]:
    alias = {"id": f"{name}.dev.v0", "metrics": ["accuracy"]}
    args = {"samples_jsonl": f"{name}/samples.jsonl", **grader.args}
    return {
        name: alias | ({"description": description} if description else {}),
        f"{name}.dev.v0": {"class": grader.cls, "args": args},
    }


class _Unfit(Exception):
    """Why a case cannot be a sample, in words that follow "3 cases left out:"."""


class _Samples:
    """Writes one eval's samples, and grades the run's answers by its class to see what differs."""

    def __init__(self, run: StoredRun, variant: str, metric: str, grader: _Grader) -> None:
        self._run, self._variant, self._metric, self._grader = run, variant, metric, grader
        self._left_out = Counter[str]()
        self._compared = self._differing = 0

    async def write(self, path: Path) -> int:
        """Write the samples, and return how many. With none, no file is left."""
        count = 0
        with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
            for case, trial in self._cases():
                try:
                    sample = {"input": self._input(case, trial), **self._ideal(case)}
                except _Unfit as why:
                    self._left_out[str(why)] += 1
                    continue
                extra = {"metadata": case.metadata} if case.metadata else {}
                file.write(json.dumps({"id": case.id, **sample, **extra}) + "\n")
                count += 1
                if trial:
                    await self._compare(trial, sample.get("ideal"))
        if not count:
            path.unlink()
            path.parent.rmdir()
        return count

    def notices(self) -> Iterator[str]:
        for why, count in self._left_out.items():
            yield f"{count_of(count, 'case')} left out: {why}."
        if self._differing:
            yield (
                f"{self._grader.cls.rpartition(':')[2]} grades {self._differing:,} of this run's "
                f"{self._compared:,} answers otherwise than {self._metric} did."
            )

    def _cases(self) -> Iterator[tuple[Case, Trial | None]]:
        own = (planned for planned in self._run.plan() if planned.variant == self._variant)
        for position, repeats in groupby(own, key=lambda planned: planned.position):
            played = next((planned for planned in repeats if planned.trace is not None), None)
            trial = self._run.trial(played) if played else None
            yield trial.case if trial else self._run.case(position), trial

    def _input(self, case: Case, trial: Trial | None) -> list[dict[str, str]]:
        """Return the input as messages, since `oaieval` would send text as a system message."""
        if case.turns or case.files:
            raise _Unfit("a sample has no turns or files")
        chat = case.input if is_chat(case.input) else []
        if any(part.get("type") == "image" for said in chat for part in _parts(said)):
            raise _Unfit("a sample has no images")
        if self._run.record.variants[self._variant].prompts:
            return _as_prompted(trial)
        if case.input is None:
            raise _Unfit("there is no input")
        if not chat:
            return [{"role": "user", "content": as_text(case.input)}]
        return [said | {"content": text_of(said.get("content"))} for said in chat]

    def _ideal(self, case: Case) -> dict[str, Any]:
        if self._grader.metric is evals.json_validator:
            return {}
        if case.reference is None:
            raise _Unfit("there is no reference")
        is_json = self._grader.metric is evals.json_match
        # To `fields` a list is the value that is wanted; to the others, a choice of answers.
        is_value = is_json and self._run.record.metrics[self._metric].source == "fields"
        is_choice = isinstance(case.reference, list) and not is_value
        ideals = [*map(as_text, case.reference if is_choice else [case.reference])]
        try:
            for ideal in ideals if is_json else ():
                parsed_ideal(ideal)
        except InputError:
            raise _Unfit("the reference is not JSON") from None
        return {"ideal": ideals if is_choice else ideals[0]}

    async def _compare(self, trial: Trial, ideal: Any) -> None:
        score = trial.scores.get(self._metric)
        if score and score.value is not None and trial.trace.status == "ok":
            item = {"answer": trial.trace.answer, "reference": ideal, "trace": trial.trace}
            theirs = await self._grader.metric(item, EvalContext(), **self._grader.args)
            self._compared += 1
            self._differing += theirs != score.value


def _parts(message: dict[str, Any]) -> list[dict[str, Any]]:
    return message["content"] if isinstance(message.get("content"), list) else []


def _as_prompted(trial: Trial | None) -> list[dict[str, str]]:
    """Return the messages that the model was sent, with the templates filled in."""
    steps = trial.trace.steps if trial else ()
    sent = [
        {"role": step.role, "content": step.text}
        for step in takewhile(lambda step: isinstance(step, Message), steps)
        if isinstance(step, Message)
    ]
    if not sent:
        raise _Unfit("the prompt was never filled in, since the run did not get that far")
    return sent
