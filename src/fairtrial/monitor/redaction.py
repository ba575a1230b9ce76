"""Pass what was said through the user's `redact` hook, and leave the structure round it whole."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

from fairtrial.core.frozen import Frozen
from fairtrial.core.jsontext import from_json, to_json
from fairtrial.core.trial import Trial
from fairtrial.formats.logs.span import Span

Noun = TypeVar("Noun", bound=Frozen)

# Keys such as `role` and `gen_ai.prompt.0.content` are structure. Any other key is data.
_NAME = re.compile(r"[a-z_]+(\.([a-z_]+|\d{1,4}))*")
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
_SAID_IN_A_STEP = ("text", "arguments", "result", "path", "diff", "link")


class RedactionFailed(Exception):
    """It names only the type of the hook's error, whose words may quote what was to be hidden."""


class Redactor:
    def __init__(self, hook: Callable[[str], Any]) -> None:
        self._hook = hook

    def trial(self, trial: Trial) -> Trial:
        trace = trial.trace
        steps = []
        for step in trace.steps:
            said = [name for name in _SAID_IN_A_STEP if hasattr(step, name)]
            if step.kind == "message" and step.images:
                images = tuple(self._in(image, "url") for image in step.images)
                step = step.model_copy(update={"images": images})
            steps.append(self._in(step, *said))
        failures = tuple(self._in(failure, "message") for failure in trace.failures)
        trace = trace.model_copy(update={"steps": tuple(steps), "failures": failures})
        return trial.model_copy(
            update={
                "case": self._in(
                    trial.case, "id", "input", "reference", "tags", "metadata", "fields"
                ),
                "trace": self._in(trace, "output", "metadata"),
            }
        )

    def span(self, span: Span) -> Span:
        return replace(
            span,
            name=self._text(span.name),
            attributes=self._attributes(span.attributes),
            events=[(self._key(name), self._attributes(own)) for name, own in span.events],
            error=span.error and self._text(span.error),
        )

    def _in(self, noun: Noun, *fields: str) -> Noun:
        return noun.model_copy(update={name: self._value(getattr(noun, name)) for name in fields})

    def _attributes(self, attributes: Any) -> dict[str, Any]:
        return {self._key(key): self._attribute(value) for key, value in attributes.items()}

    def _attribute(self, value: Any) -> Any:
        """Messages come as JSON text, whose escapes would hide things from the hook."""
        if isinstance(value, str) and value.startswith(("[", "{")):
            with suppress(ValueError):
                parsed = from_json(value)
                hidden = self._value(parsed)
                return value if hidden == parsed else to_json(hidden)
        return self._value(value)

    def _value(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._text(value)
        if isinstance(value, dict):
            return {self._key(key): self._value(inner) for key, inner in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(map(self._value, value))
        if isinstance(value, int) and abs(value) >= _LONG_NUMBER:
            hidden = self._text(str(value))
            return value if hidden == str(value) else hidden
        return value

    def _key(self, key: str) -> str:
        return key if _NAME.fullmatch(key) else self._text(key)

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
