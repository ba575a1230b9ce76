"""Find a record's messages, id, model and reward: by their usual names, or by `fields:`."""

from collections.abc import Callable, Mapping
from typing import Any

from fairtrial.core.errors import InputError, did_you_mean
from fairtrial.formats.logs.values import Json, first_of

USUAL_NAMES: dict[str, tuple[str, ...]] = {
    "messages": ("messages", "traj", "trajectory", "conversation", "items"),
    "id": ("task_id", "case", "case_id", "conversation_id", "session_id", "trace_id", "id"),
    "variant": ("variant", "model"),
    "repeat": ("repeat", "trial"),
    "outcome": ("outcome", "reward"),
    "error": ("error",),
    "reference": ("reference",),
    "setup_context": ("setup_context",),
    "metadata": ("metadata",),
    "duration_ms": ("duration_ms",),
    "input": (),
    "answer": ("answer", "response"),
    "contexts": ("contexts",),
    "tool_calls": (),
    "input_tokens": (),
    "output_tokens": (),
    "cost_usd": ("cost_usd",),
}
MESSAGE_FIELDS = ("role", "content")
"""These two are looked up in each message, not in the record."""


class Fields:
    """Looks fields up in records. A mapping's values are keys or JMESPath expressions."""

    def __init__(self, mapping: Mapping[str, str]) -> None:
        known = [*USUAL_NAMES, *MESSAGE_FIELDS]
        for name in mapping:
            if name not in known:
                fix = did_you_mean(name, known) or f" Use one of: {', '.join(known)}."
                raise InputError(f'a log has no field "{name}".{fix}')
        self.mapping = dict(mapping)
        self._finders = {name: _finder(path) for name, path in mapping.items()}
        self._found: set[str] = set()

    def get(self, name: str, record: Json) -> Any:
        if name not in self._finders:
            return first_of(record, *USUAL_NAMES.get(name, (name,)))
        value = self._finders[name](record)
        if value is not None:
            self._found.add(name)
        return value

    def never_found(self) -> list[str]:
        """The mapped fields that no record has had so far."""
        return [name for name in self.mapping if name not in self._found]


def _finder(path: str) -> Callable[[Json], Any]:
    import jmespath

    try:
        search = jmespath.compile(path).search
    except jmespath.exceptions.JMESPathError:  # A plain key, such as "User Message".
        return lambda record: record.get(path)
    return lambda record: record[path] if path in record else search(record)
