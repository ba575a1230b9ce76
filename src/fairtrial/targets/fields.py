"""Which of a case's fields a target may see."""

from collections.abc import Collection
from typing import Any

from fairtrial.core.case import Case
from fairtrial.core.errors import InputError

_FOR_JUDGES = ("reference", "setup_context")


def visible_fields(case: Case, asked: Any) -> dict[str, Any]:
    """What a template may use. `input` and `question` both name what is being asked."""
    values = {name: value for name, value in case.fields.items() if name not in _FOR_JUDGES}
    values.update(id=case.id, group=case.group, tags=list(case.tags), metadata=case.metadata)
    if asked is not None:
        values["input"] = asked
        values.setdefault("question", asked)
    return values


def refuse_hidden(names: Collection[str], used_by: str, place: str | None = None) -> None:
    for name in _FOR_JUDGES:
        if name in names:
            raise InputError(
                f'{used_by} cannot use "{name}": it is for judges, and would give the target the '
                "answer. Remove it, or put what the target may see in a field of another name.",
                place,
            )


def fields_read(names: Collection[str]) -> frozenset[str]:
    """`question` is the input, unless a case has a field of that name beside its input."""
    return frozenset(names) | ({"input"} if "question" in names else set())
