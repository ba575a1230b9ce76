"""Cases, answers and scores as MLflow and LangSmith hold them: objects with keys of any name."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from fairtrial.core.builder import TraceBuilder
from fairtrial.core.case import Case
from fairtrial.core.jsontext import as_text
from fairtrial.core.score import Score
from fairtrial.core.trace import Trace
from fairtrial.formats.logs.trials import failure_from, status_of
from fairtrial.formats.names import ROLE_NAMES

_INPUT_KEYS = (*ROLE_NAMES["input"], "messages")
_WORDS = {"yes": 1.0, "true": 1.0, "pass": 1.0, "no": 0.0, "false": 0.0, "fail": 0.0}


def input_from(inputs: Any) -> Any:
    """`{"question": "Why?"}` is the text. Any other object stays whole, for a prompt's fields."""
    is_bare = isinstance(inputs, dict) and len(inputs) == 1 and next(iter(inputs)) in _INPUT_KEYS
    return only_value(inputs) if is_bare else inputs


def only_value(outputs: Any) -> Any:
    """What an object with one key holds; nothing for an empty one; anything else as it is."""
    if isinstance(outputs, dict) and len(outputs) <= 1:
        return next(iter(outputs.values()), None)
    return outputs


def case_row(case: Case) -> dict[str, Any]:
    """The case as a line of a case file."""
    row = case.model_dump(exclude_defaults=True, exclude={"fields", "written_reference"})
    return row | {name: value for name, value in case.fields.items() if name not in row}


def answered(asked: Any, answer: Any, error: str | None, **fields: Any) -> Trace:
    """The trace of a call of which only the two ends are known."""
    builder = TraceBuilder()
    builder.message("user", as_text(asked))
    if answer is not None:
        builder.message("assistant", as_text(answer))
    if error is not None:
        builder.failures.append(failure_from(error))
    output = {} if answer is None or isinstance(answer, str) else {"answer": answer}
    return builder.build(status_of(builder), output=output, **fields)


def score_from(value: Any, reason: str | None, *, failed: bool = False) -> Score:
    """A number, a truth value or a yes or no. No other label is given a number by guessing."""
    if failed:
        return Score(status="error", reason=reason or "the scorer failed")
    if value is None:
        return Score(status="not_applicable", reason=reason)
    number = _WORDS.get(value.strip().lower()) if isinstance(value, str) else value
    if isinstance(number, int | float):
        return Score(status="scored", value=float(number), reason=reason)
    problem = f'the recorded value is "{as_text(value)}", which is not a number'
    return Score(status="error", reason=f"{problem}: {reason}" if reason else problem)


def one_score_each(given: Mapping[str, Sequence[Score]]) -> dict[str, Score]:
    """Several scores of one name, as from several raters, are averaged unless one is an error."""
    return {name: _pooled(scores) for name, scores in given.items()}


def _pooled(scores: Sequence[Score]) -> Score:
    values = [score.value for score in scores if score.value is not None]
    errors = [score for score in scores if score.status == "error"]
    if errors or len(scores) == 1 or not values:
        return (errors or scores)[0]
    parts = [score.model_dump(exclude_defaults=True) for score in scores]
    reason = f"the mean of {len(values)} recorded scores"
    return Score(status="scored", value=fmean(values), reason=reason, parts=parts)
