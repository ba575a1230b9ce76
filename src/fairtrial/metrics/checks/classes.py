"""Whether an answer names the reference's class. Reports derive the other figures from this."""

import functools
from collections.abc import Sequence
from typing import Any

from fairtrial.core.case import Case
from fairtrial.core.classes import class_key
from fairtrial.core.errors import InputError, did_you_mean
from fairtrial.core.jsontext import as_text
from fairtrial.core.score import Reading
from fairtrial.core.secrets import redact
from fairtrial.metrics.checks.json import find_json
from fairtrial.metrics.checks.matching import NO_REFERENCE, acceptable, any_of, shown
from fairtrial.metrics.definition import EvalContext, Item, metric, not_applicable

Label = str | bool | int | float

_LONGEST_CLASS = 200
_MOST_CLASSES = 5000
_TRUE_AND_FALSE = ("true", "false")
_OTHER_SWITCHES = (("yes", "no"), ("1", "0"))


def _spelling(label: Any) -> str:
    return " ".join(as_text(label).split())


def _check(*, classes: Sequence[Label] | None = None, **_: Any) -> None:
    keys = [class_key(name) for name in classes or ()]
    if classes is not None and (len(keys) < 2 or "" in keys or len(set(keys)) < len(keys)):
        raise InputError(
            "classes needs two names or more, which differ by more than case and spacing. "
            "List each class once."
        )


class _References:
    """Refuses a reference that is no single class, and gathers the suite's classes."""

    def __init__(self) -> None:
        self._spellings: dict[str, dict[str, None]] = {}

    def add(self, case: Case, options: dict[str, Any]) -> None:
        labels = acceptable(case.reference)
        if not labels:
            return
        name = _spelling(labels[0])
        is_one = not isinstance(case.reference, list | tuple) or len(case.reference) == 1
        if not is_one or isinstance(labels[0], dict | list) or len(name) > _LONGEST_CLASS:
            raise InputError(
                f"classification needs one class for a reference, and this is "
                f"{shown(case.reference)}. Give the class's name, or use another metric."
            )
        key, listed = class_key(name), tuple(map(_spelling, options.get("classes") or ()))
        if listed and key not in _keys(listed):
            hint = did_you_mean(name, listed) or " Correct it, or add it to them."
            raise InputError(f"the reference {shown(name)} is not among the `classes`.{hint}")
        self._spellings.setdefault(key, {})[name] = None
        if len(self._spellings) > _MOST_CLASSES:
            raise InputError(
                f"the references name over {_MOST_CLASSES:,} classes, which is too many for "
                "classification. Use `exact`."
            )

    def finish(self) -> tuple[dict[str, Any], str] | None:
        spelled = [list(self._spellings[key]) for key in sorted(self._spellings)]
        notice = ""
        if merged := [names for names in spelled if len(names) > 1]:
            more = f", and likewise for {len(merged) - 1:,} more" if merged[1:] else ""
            notice = f"`classification` reads {any_of(merged[0])} as one class{more}."
        return {"classes": tuple(names[0] for names in spelled)}, notice


@functools.lru_cache(maxsize=16)
def _keys(classes: tuple[Label, ...]) -> frozenset[str]:
    return frozenset(map(class_key, classes))


@metric(needs=("answer", "reference"), check=_check, check_cases=_References)
async def classification(
    item: Item,
    ctx: EvalContext,
    *,
    classes: Sequence[Label] | None = None,
    field: str | None = None,
) -> float | None:
    """Whether the whole answer is the reference's class. The mean is the accuracy.

    The report adds each class's precision, recall and F1, macro F1 and a confusion matrix. Gates
    and comparisons can read `classification.macro_f1` and `classification.recall.CLASS`.

    Args:
        classes: The classes, in order; any other reference is refused. By default the references.
        field: Read the class from this key of the answer's JSON, or of what a function returns.

    Example:
        metrics: [{classification: {classes: [billing, shipping, other]}}]
    """
    if not (expected := class_key(item.get("reference"))):
        return not_applicable(NO_REFERENCE)
    answer = item.get("answer") if field is None else _field_of(item, field)
    named, keys = class_key(answer), _keys(tuple(classes or ()))
    if named not in keys and (switch := _as_switch(named, expected)):
        answer = named = switch
    if named == expected:
        return 1.0
    reason = f"expected {any_of(acceptable(item['reference']))}, got {shown(answer)}"
    if answer is None and field is not None:
        reason = f'the answer has no "{field}": {shown(item.get("answer"))}'
    elif keys and named not in keys:
        reason += ", which names no class"
    said = _spelling(
        redact(as_text(answer[0] if named in keys and type(answer) is list else answer))
    )
    return Reading(0, reason, parts={"answer": said[: _LONGEST_CLASS + 1]})


def _field_of(item: Item, field: str) -> Any:
    """Return a key of the target's own output. The case's fields could hold the truth."""
    answer = item.get("answer")
    if isinstance(answer, str):
        try:
            answer = find_json(answer)
        except ValueError:
            answer = None
    if isinstance(answer, dict) and field in answer:
        return answer[field]
    return item["trace"].output.get(field) if "trace" in item else None


def _as_switch(named: str, expected: str) -> str | None:
    """Return `true` as `yes` or `1`, or the reverse, where that is how the references put it."""
    for other in _OTHER_SWITCHES:
        for said, meant in ((_TRUE_AND_FALSE, other), (other, _TRUE_AND_FALSE)):
            if named in said and expected in meant:
                return meant[said.index(named)]
    return None
