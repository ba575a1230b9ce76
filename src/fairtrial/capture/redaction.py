"""Pass a trial's or a span's content through the user's `redact` hook, and keep its structure."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

from fairtrial.core.base import Frozen
from fairtrial.core.case import Trial
from fairtrial.core.jsontext import from_json, to_json
from fairtrial.logs.span import Span

RedactHook = Callable[[str], str]
Model = TypeVar("Model", bound=Frozen)

# Such as `contexts` and `gen_ai.prompt.0.content`.
_NAME = re.compile(r"[a-z_]+(\.([a-z_]+|\d{1,4}))*")
_MESSAGE_KEY = re.compile("role|content|type|text|url|blob|media_type")
_NAMED_VALUES = ("output", "earlier_outputs", "metadata", "fields")
# What the conventions use to say what a span, a message or a part of one is.
_VOCABULARY = re.compile(
    "agent|ai|assistant|call_llm|chain|chat|completion|content_filter|create_agent|developer|"
    "embeddings?|end_turn|execute_tool|function|function_call|generate_content|human|image|"
    "invoke_agent|invoke_workflow|length|llm|max_tokens|model|reasoning|refusal|rerank|retrieval|"
    "retriever|stop|system|task|text|text_completion|tool|tool_calls?|tool_call_response|"
    "tool_use|user|workflow",
    re.IGNORECASE,
)
# Smaller numbers are counts of tokens and the like; larger ones may be a phone's or a card's.
_LONG_NUMBER = 1_000_000
_STEP_CONTENT = ("text", "reasoning", "arguments", "result", "path", "diff", "link")


class RedactionFailed(Exception):
    """The hook failed. Only the error's type is given, since its text may quote private data."""


class Redactor:
    """Applies the hook for `record()` and `--follow`. Its methods raise `RedactionFailed`."""

    def __init__(self, hook: Callable[[str], Any]) -> None:
        self._hook = hook

    def trial(self, trial: Trial) -> Trial:
        """Return the trial with all that was said in it hidden. Its names stay as they are."""
        trace = trial.trace
        steps = []
        for step in trace.steps:
            if step.kind == "message" and step.images:
                images = tuple(self._redact_fields(image, "url") for image in step.images)
                step = step.model_copy(update={"images": images})
            steps.append(self._redact_fields(step, *_STEP_CONTENT))
        failures = tuple(self._redact_fields(failure, "message") for failure in trace.failures)
        trace = trace.model_copy(update={"steps": tuple(steps), "failures": failures})
        scores = trial.scores.items()
        return trial.model_copy(
            update={
                "case": self._redact_fields(trial.case, "input", "reference", "fields"),
                "trace": self._redact_fields(trace, "output", "earlier_outputs", "metadata"),
                "scores": {
                    name: self._redact_fields(one, "reason", "parts", "raw") for name, one in scores
                },
            }
        )

    def logged_trial(self, trial: Trial) -> Trial:
        """Return `trial(trial)` with the id, tags and metadata that a log gave it hidden too."""
        case = self._redact_fields(trial.case, "id", "tags", "metadata")
        return self.trial(trial.model_copy(update={"case": case}))

    def span(self, span: Span) -> Span:
        return replace(
            span,
            name=self._text(span.name),
            attributes=self._attributes(span.attributes),
            events=[(self._key(name, _NAME), self._attributes(own)) for name, own in span.events],
            error=span.error and self._text(span.error),
        )

    def _redact_fields(self, model: Model, *fields: str) -> Model:
        hidden = {}
        for name in type(model).model_fields.keys() & fields:
            # Metrics look up the outer keys of these. Any other, such as a user's name, is data.
            outer = _NAME if name in _NAMED_VALUES else _MESSAGE_KEY
            hidden[name] = self._value(getattr(model, name), outer, _MESSAGE_KEY)
        return model.model_copy(update=hidden)

    def _attributes(self, attributes: Any) -> dict[str, Any]:
        return {self._key(key, _NAME): self._attribute(value) for key, value in attributes.items()}

    def _attribute(self, value: Any) -> Any:
        """Redact an attribute. JSON is parsed first, or escapes would hide text from the hook."""
        if isinstance(value, str) and value.startswith(("[", "{")):
            with suppress(ValueError):
                parsed = from_json(value)
                hidden = self._value(parsed, _NAME, _NAME)
                return value if hidden == parsed else to_json(hidden)
        return self._value(value, _NAME, _NAME)

    def _value(self, value: Any, outer: re.Pattern[str], inner: re.Pattern[str]) -> Any:
        """Redact a value. `outer` and `inner` match the keys to keep, at the top and further in."""
        if isinstance(value, dict):
            items = value.items()
            return {self._key(key, outer): self._value(item, inner, inner) for key, item in items}
        if isinstance(value, list | tuple):
            return type(value)(self._value(item, outer, inner) for item in value)
        if isinstance(value, int | float) and abs(value) >= _LONG_NUMBER and value % 1 == 0:
            hidden = self._text(digits := str(int(value)))
            return value if hidden == digits else hidden
        return self._text(value) if isinstance(value, str) else value

    def _key(self, key: Any, structure: re.Pattern[str]) -> str:
        return str(key) if structure.fullmatch(str(key)) else self._text(str(key))

    def _text(self, text: str) -> str:
        if not text or _VOCABULARY.fullmatch(text):
            return text
        try:
            hidden = self._hook(text)
        except (Exception, SystemExit) as error:
            raise RedactionFailed(f"it raised {type(error).__name__}") from None
        if not isinstance(hidden, str):
            raise RedactionFailed(f"it returned {type(hidden).__name__}, and must return text")
        return hidden
