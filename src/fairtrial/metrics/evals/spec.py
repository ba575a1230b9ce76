"""A grader's spec: what it is asked, and how its reply is read."""

import string
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from fairtrial.core.base import Frozen
from fairtrial.core.case import is_chat, text_of
from fairtrial.core.errors import InputError, JudgeError, did_you_mean
from fairtrial.metrics.evals.basic import WITHOUT_PUNCTUATION

EvalType = Literal["classify", "classify_cot", "cot_classify", "cot_classify_jp"]
MatchFunction = Literal["starts_or_endswith", "endswith", "exact", "include"]

_MATCHES: dict[str, Callable[[str, str], bool]] = {
    "starts_or_endswith": lambda line, choice: line.startswith(choice) or line.endswith(choice),
    "endswith": str.endswith,
    "exact": lambda line, choice: line == choice,
    "include": lambda line, choice: line in choice,  # This way round upstream too.
}
_SPEAKERS = {"system": "", "example_user": "User: ", "example_assistant": "Assistant: "}
_FOR_ONE_COMPLETION = {"from_n": "1", "from_n_abc": "a", "from_n_ABC": "A"}


def _as_choices(given: Any) -> Any:
    if isinstance(given, list | tuple):
        return [str(choice) for choice in given]
    return list(_FOR_ONE_COMPLETION.get(str(given), str(given)))


def _as_messages(given: Any) -> Any:
    return [{"role": "user", "content": given}] if isinstance(given, str) else given


class GraderMessage(Frozen):
    role: Literal["system", "user", "assistant"]
    content: str
    name: str | None = None


class GraderSpec(Frozen):
    """An entry of a registry's `modelgraded/` folder, with the eval's own arguments."""

    prompt: Annotated[tuple[GraderMessage, ...], Field(min_length=1), BeforeValidator(_as_messages)]
    choice_strings: Annotated[tuple[str, ...], Field(min_length=1), BeforeValidator(_as_choices)]
    choice_scores: dict[str, float] | Literal["from_strings"] | None = None
    input_outputs: dict[str, str] = Field(default_factory=lambda: {"input": "completion"})
    eval_type: EvalType | None = None
    """How the reply is read, where the prompt itself says how to answer."""
    instructions: EvalType | None = None
    """Which instructions on how to answer are appended to the prompt."""
    match_fn: MatchFunction = "starts_or_endswith"
    args: dict[str, Any] = Field(default_factory=dict)
    params: dict[str, Any] = Field(default_factory=lambda: {"temperature": 0, "max_tokens": 1024})

    @model_validator(mode="after")
    def _can_grade(self) -> Self:
        if not (self.eval_type or self.instructions):
            raise ValueError("nothing says how the grader answers. Add `eval_type: cot_classify`")
        for choice in self.choice_strings:
            if not choice or choice != choice.translate(WITHOUT_PUNCTUATION):
                raise ValueError(f'the choice "{choice}" can never be read. Use letters or digits')
        if self.choice_scores and (unscored := set(self.choice_strings) - self.scores.keys()):
            raise ValueError(f'the choice "{min(unscored)}" has no score. Add it to choice_scores')
        self.variables()
        return self

    @property
    def scores(self) -> dict[str, float]:
        if self.choice_scores == "from_strings":
            return {choice: float(choice) for choice in self.choice_strings}
        return self.choice_scores or {}

    @property
    def reasons_first(self) -> bool:
        return str(self.eval_type or self.instructions).startswith("cot_classify")

    def variables(self) -> set[str]:
        """Return the names that the prompt's braces hold."""
        parts = (part for said in self.prompt for part in string.Formatter().parse(said.content))
        return {name for _, name, _, _ in parts if name is not None}

    def check_fills(self, names: set[str]) -> None:
        if missing := self.variables() - names - self.args.keys():
            name = min(missing)
            fix = did_you_mean(name, names) or " Add it to the sample."
            raise InputError(f'the grader\'s prompt uses "{name}", which this sample lacks.{fix}')

    def fill(self, sample: Mapping[str, Any]) -> list[GraderMessage]:
        """Return the prompt, filled from a sample that holds its completions."""
        self.check_fills(set(sample))
        values = {name: _flattened(value) for name, value in {**sample, **self.args}.items()}
        for name in self.input_outputs.keys() - self.args.keys():
            # Upstream escapes an input's braces and never undoes it, so graders see them doubled.
            if isinstance(values.get(name), str):
                values[name] = values[name].replace("{", "{{").replace("}", "}}")
        return [
            said.model_copy(update={"content": said.content.format_map(values)})
            for said in self.prompt
        ]

    def read(self, reply: str) -> tuple[str, str]:
        """Return the choice in a reply and the line that gave it, or raise `JudgeError`."""
        lines = reply.strip().split("\n")
        for line in reversed(lines) if self.reasons_first else lines:
            bare = line.strip().translate(WITHOUT_PUNCTUATION)
            fits = _MATCHES[self.match_fn]
            if found := [choice for choice in self.choice_strings if bare and fits(bare, choice)]:
                # Upstream takes the first, and so reads "Answer: D" as A and "10" as 1.
                whole = (choice for choice in found if _is_outer_word(choice, bare))
                return next(whole, found[0]), line.strip()
        raise JudgeError(f"it holds none of the choices {', '.join(self.choice_strings)}", reply)


def _is_outer_word(choice: str, line: str) -> bool:
    return f"{line} ".startswith(f"{choice} ") or f" {line}".endswith(f" {choice}")


def _flattened(value: Any) -> Any:
    """Chat messages as a transcript; a single one as its text."""
    if not is_chat(value):
        return value
    if len(value) == 1:
        return text_of(value[0].get("content"))
    lines = []
    for message in value:
        speaker = message.get("name", message["role"])
        prefix = _SPEAKERS.get(speaker, f"{speaker.capitalize()}: ")
        lines.append(f"{prefix}{text_of(message.get('content'))}\n")
    return "".join(lines).lstrip()
