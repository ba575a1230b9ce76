"""Fill a function's required parameters from a case's columns, but never with the answer."""

import inspect
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pydantic import TypeAdapter, ValidationError

from fairtrial.core.case import Case
from fairtrial.core.errors import InputError, did_you_mean
from fairtrial.core.jsontext import as_text
from fairtrial.core.usercode import name_of
from fairtrial.formats.row import OTHER_NAMES, ROLE_NAMES

_INPUT_NAMES = (*ROLE_NAMES["input"], *OTHER_NAMES["input"])
_OWN_COLUMNS = ("id", "group", "tags", "metadata")
_FOR_METRICS = (
    *(name for role in ("reference", "answer") for name in ROLE_NAMES[role] + OTHER_NAMES[role]),
    *("answers", "references", "written_reference", "champion_answer", "setup_context"),
    *("gold", "assertions"),
    r"(expected|reference|gold|golden|ideal|correct|true|right|ground_?truth|canonical)_?"
    r"(answer|output|response|result|label|solution|choice|option|index|context|source|doc"
    r"|document|sql|tool|tool_call)s?(_?ids?)?",
)
_GIVES_THE_ANSWER = re.compile("|".join(_FOR_METRICS), re.IGNORECASE)
# These are the answer in most data sets, but an input to a system that grades or edits one.
_OFTEN_THE_ANSWER = ("label", "labels", "solution", "output", "completion", "correct")


class ColumnArguments:
    """The parameters of a function that each case fills, by name."""

    def __init__(self, function: Callable[..., Any], first: str | None, names: list[str]) -> None:
        """Check the names. `first` takes the input, unless `params` fill that parameter."""
        self._function = name_of(function)
        self._first = first
        self.names = [first, *names] if first else names
        later = (name for name in names if name in _INPUT_NAMES and first not in _INPUT_NAMES)
        self._named_as_input = next(later, None)
        if not (first or self._named_as_input):
            raise TypeError("no parameter is left for the input")
        for name in names:
            self._refuse_if_answer(name)
        self._types = _types_of(function)
        self.reads = frozenset(self.names if self._named_as_input else names)

    def of(self, case: Case, asked: Any) -> dict[str, Any]:
        """Return every argument by name, with the input. Raises `InputError`."""
        takes_input = self._first
        # As in `answer(user_id, question)`, where the column `question` became the input.
        if self._named_as_input and self._named_as_input not in case.fields:
            takes_input = self._named_as_input
        return {
            name: asked if name == takes_input else self._value(name, case) for name in self.names
        }

    def _value(self, name: str, case: Case) -> Any:
        self._refuse_if_answer(name, case)
        if name in case.fields:
            return self._typed(name, case.fields[name])
        if name in _OWN_COLUMNS:
            return list(case.tags) if name == "tags" else getattr(case, name)
        spelled = {re.sub(r"\W+", "_", column.strip().lower()): column for column in case.fields}
        hint = did_you_mean(name, case.fields)
        if column := spelled.get(name.lower()):
            hint = f' Name the column with `fields: {{{name}: "{column}"}}`.'
        raise InputError(
            f'{self._function} has a parameter "{name}", and this case has no such column.'
            f"{hint or ' Add the column, or give a value under `params`.'}"
        )

    def _refuse_if_answer(self, name: str, case: Case | None = None) -> None:
        is_answer = bool(_GIVES_THE_ANSWER.fullmatch(name))
        if case is not None and name.lower() in _OFTEN_THE_ANSWER and name in case.fields:
            is_answer = case.reference is None or as_text(case.fields[name]) == case.reference
        if is_answer:
            raise InputError(
                f'{self._function} has a parameter "{name}", and a column of that name would give '
                "it the answer. Give a value under `params`, or rename the parameter."
            )

    def _typed(self, name: str, value: Any) -> Any:
        """Convert a value to the parameter's annotated type, since a table's cells are all text."""
        if (adapter := self._types.get(name)) is None:
            return value
        with suppress(ValidationError):
            return adapter.validate_python(value)
        if not isinstance(value, str):
            return value
        try:
            return adapter.validate_json(value.strip() or "null")
        except ValidationError:
            with suppress(ValidationError):
                return adapter.validate_python(value.strip())
        raise InputError(
            f'the column "{name}" holds "{value[:60]}", which is not of the type that '
            f"{self._function} declares for it. Correct the value."
        )


def _types_of(function: Callable[..., Any]) -> dict[str, TypeAdapter[Any]]:
    """Return a validator for each parameter whose annotation can be resolved and validated."""
    defined = inspect.unwrap(getattr(function, "func", function))
    scope = getattr(defined, "__globals__", None) or vars(inspect.getmodule(defined) or inspect)
    types = {}
    for name, parameter in inspect.signature(function).parameters.items():
        if (annotation := parameter.annotation) is not parameter.empty:
            with suppress(Exception):  # Such as a client's class, or a name for type checkers only.
                resolved = eval(annotation, dict(scope)) if type(annotation) is str else annotation
                types[name] = TypeAdapter(resolved)
    return types
