"""Turn an answer into the value that `fields` compares."""

from dataclasses import dataclass
from typing import Any

from fairtrial.core.jsontext import as_text, from_json, to_json
from fairtrial.metrics.checks.json_values import find_json
from fairtrial.metrics.checks.matching import shown

RAW = "raw_output"
COMMAND_KEYS = frozenset({RAW, "stderr", "exit_code"})


@dataclass(frozen=True, slots=True)
class Output:
    value: Any
    problem: str | None = None
    """Why the value is only `raw_output` and its kin, if it is."""
    is_from_command: bool = False
    has_crashed: bool = False


def read_output(answer: Any, asked_for: frozenset[str]) -> Output:
    """The answer's JSON; else its text as `raw_output`, with a command's `stderr` and `exit_code`.

    A command that did print JSON gains only those of the three that are `asked_for`.
    """
    if not (isinstance(answer, dict) and answer.keys() == COMMAND_KEYS):
        return _parsed(answer)
    if answer["exit_code"] != 0:
        problem = f"the command exited with {answer['exit_code']}"
        if said := as_text(answer["stderr"]).strip():
            problem += f": {shown(said)}"
        return Output(answer, problem, is_from_command=True, has_crashed=True)
    printed = _parsed(answer[RAW])
    value = printed.value
    if isinstance(value, dict):
        value = {key: answer[key] for key in asked_for} | value
    return Output(value, printed.problem, is_from_command=True)


def _parsed(answer: Any) -> Output:
    if answer is not None and not isinstance(answer, str):
        return Output(from_json(to_json(answer)))  # As it will be once stored: no tuples or models.
    text = as_text(answer)
    try:
        return Output(find_json(text))
    except ValueError:
        problem = f"is not JSON: {shown(text)}" if text.strip() else "is empty"
        return Output({RAW: text}, f"the answer {problem}")
