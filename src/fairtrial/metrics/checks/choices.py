"""Whether a free reply makes the reference's choice."""

import re
import string
from collections.abc import Sequence
from typing import Any, Literal

from fairtrial.core.case import Case
from fairtrial.core.errors import InputError
from fairtrial.core.score import Reading
from fairtrial.metrics.checks.matching import NO_REFERENCE, acceptable, any_of, normalised, shown
from fairtrial.metrics.checks.picks import ORNAMENTS, Picks, picks
from fairtrial.metrics.definition import EvalContext, Item, metric, not_applicable

IndexFrom = Literal[0, 1, "text"]
_Answer = tuple[str, ...]
"""The labels that a right reply picks: usually one."""

_USUAL_LETTERS = tuple("ABCDEFGHIJ")
_USUAL_LABELS = (("yes", "no"), ("true", "false"))
_LETTERED = re.compile(r"\(?([A-Z])[).:] .+", re.DOTALL)
_WHOLE_NUMBER = re.compile(r"(\d{1,9})(?:\.0)?")
_SEPARATOR = re.compile(r" ?[,;&] ?(?:and )?| and ")
_READINGS: dict[IndexFrom, str] = {
    0: "positions that count from 0",
    1: "positions that count from 1",
    "text": "the text of a choice",
}
_SETTLE_IT = (
    "Say which, as in `choice: {index_from: 0}`: 0 or 1 for the first choice's number, or `text`."
)


def _check(*, choices: Sequence[str] | None = None, **_: Any) -> None:
    if choices is not None and len({_label(one).casefold() for one in choices} - {""}) < 2:
        raise InputError("choices needs two labels or more. List all that a reply may choose from.")


class _References:
    """Refuses a reference that is no choice, and finds what a file's whole numbers stand for."""

    def __init__(self) -> None:
        self._fitting = dict.fromkeys(_READINGS, 0)
        """Each reading that fits every case so far, with a hash of the choices that it gives."""
        self._first: tuple[str, str | None] | None = None
        """The first whole number, and its place."""
        self._misfit: str | None = None

    def add(self, case: Case, options: dict[str, Any]) -> None:
        texts, index_from = _own_choices(case.fields.get("choices")), options.get("index_from")
        for reference in map(_label, acceptable(case.reference)):
            if not texts:
                if labels := tuple(map(_label, options.get("choices") or ())):
                    _among_labels(reference, labels, index_from)
            elif index_from is None and _is_a_number(reference, texts):
                self._first = self._first or (reference, case.place)
                self._narrow(_readings(reference, texts), case)
            else:
                _among_own(reference, texts, index_from)
                if index_from is None and reference not in texts and reference in texts.values():
                    self._narrow({"text": reference}, case)

    def finish(self) -> tuple[dict[str, Any], str] | None:
        if self._first is None:
            return None
        reference, place = self._first
        if not self._fitting:
            raise InputError(
                "no one reading of the whole-number references fits both this case and those "
                f"before it. Correct them, or give the choices' letters. {_SETTLE_IT}",
                self._misfit,
            )
        if len(set(self._fitting.values())) > 1:
            could_be = " or ".join(_READINGS[each] for each in self._fitting)
            problem = f"references such as {reference} could be {could_be}. {_SETTLE_IT}"
            raise InputError(problem, place)
        reading = next(iter(self._fitting))
        return {"index_from": reading}, (
            f"`choice` reads whole-number references as {_READINGS[reading]}, since nothing else "
            f"fits every case. Write `index_from: {reading}` to confirm it."
        )

    def _narrow(self, letters: dict[IndexFrom, str], case: Case) -> None:
        if self._fitting:
            fitting = self._fitting.items()
            self._fitting = {by: hash((seen, letters[by])) for by, seen in fitting if by in letters}
            self._misfit = case.place


@metric(needs=("answer", "reference"), check=_check, check_cases=_References, version=3)
async def choice(
    item: Item,
    ctx: EvalContext,
    *,
    choices: Sequence[str] | None = None,
    index_from: IndexFrom | None = None,
) -> float | None:
    """Whether the reply picks the reference's letter or label, and no other.

    A stated answer (`The answer is B`, `Answer: B`, or `B` alone on the last line) outranks other
    mentions, and replaces one that the reply took back. Next comes a label that opens the reply.
    The article `A`, the pronoun `I` and a choice that is denied or doubted (`not B`) are no picks,
    so `not true` scores 0 against either reference. These cues are English: in another language,
    ask for the letter alone on the last line.

    A reference such as `A,B,D` needs all those letters. A list of references accepts any one.

    Args:
        choices: All the labels, such as `[positive, negative, neutral]`. Letters, yes/no and
            true/false need none. A case may have its own `choices`, a list or a map from letter
            to text; a reply may then give the letter or the text.
        index_from: What a whole-number reference is: a position that counts from `0` or from `1`,
            or a choice's `text`. Without it, the one reading that fits every case is used, and a
            file that fits several is refused before the run.

    Example:
        metrics: [{choice: {choices: [positive, negative, neutral]}}]
    """
    references = [_label(one) for one in acceptable(item.get("reference"))]
    if not references:
        return not_applicable(NO_REFERENCE)
    reply = normalised(item.get("answer"))
    if texts := _own_choices(item.get("choices")):
        expected = [_among_own(one, texts, index_from) for one in references]
        labels = tuple(texts)
    else:
        labels = tuple(map(_label, choices)) if choices else _implied(references, reply)
        expected = [_among_labels(one, labels, index_from) for one in references]
    takes_several = any(len(one) > 1 for one in expected)
    picked = picks(_with_commas(reply, labels) if takes_several else reply, labels)
    if texts:
        is_text = all(one in texts.values() and one not in texts for one in references)
        picked = _by_letter_or_text(picked, reply, texts, is_text and index_from not in (0, 1))

    if not picked.labels:
        return Reading(0, f"the answer makes no clear choice: {shown(reply)}")
    if len(picked.labels) > 1 and (picked.are_alternatives or not takes_several):
        listed = ", ".join(map(shown, picked.labels))
        return Reading(0, f"the answer names several choices: {listed}")
    if set(picked.labels) not in map(set, expected):
        wanted = any_of([",".join(one) for one in expected])
        return Reading(0, f"expected {wanted}, got {shown(','.join(picked.labels))}")
    return 1.0


def _label(value: Any) -> str:
    text = normalised(value)
    return text.strip(" \t\n.()") if len(text) <= 4 and not text[-1:].isdigit() else text


def _letters(reference: str) -> list[str]:
    """Return the letters of `b`, `B) Paris` or `A, B and D`; none for any other text."""
    if lettered := _LETTERED.fullmatch(reference):
        return [lettered[1]]
    parts = _SEPARATOR.split(reference)
    are_letters = all(len(part) == 1 and part in string.ascii_letters for part in parts)
    return [part.upper() for part in parts] if are_letters else []


def _with_commas(reply: str, labels: tuple[str, ...]) -> str:
    """Write `ABD` or `A B D` as a list, where it is a stated answer or a whole line."""

    def listed(found: re.Match[str]) -> str:
        letters = found[1].replace(" ", "")
        is_a_list = set(letters) <= set(labels) and len(set(letters)) == len(letters)
        return found[0].replace(found[1], ", ".join(letters)) if is_a_list else found[0]

    return re.sub(r"(?m)(?:^|:|\bis|\{)[ *]*([A-Z](?: ?[A-Z])+)[ *.}$]*$", listed, reply)


def _implied(references: list[str], reply: str) -> tuple[str, ...]:
    """Return the labels that go with these references, when nobody has listed them."""
    if all(letters := [_letters(one) for one in references]):
        return tuple(dict.fromkeys((*_USUAL_LETTERS, *(one for each in letters for one in each))))
    lowered = {one.casefold() for one in references}
    for labels in _USUAL_LABELS:
        if lowered <= set(labels):
            return labels
    if reply.strip(ORNAMENTS).casefold() not in lowered and picks(reply, tuple(references)).labels:
        raise InputError(
            f"the answer mentions {any_of(references)}, but may name other choices too. "
            "List them all in the option `choices`."
        )
    return tuple(references)


def _among_labels(reference: str, labels: Sequence[str], index_from: IndexFrom | None) -> _Answer:
    """Return the labels that a reference names, or raise `InputError`."""
    if isinstance(index_from, int) and (number := _WHOLE_NUMBER.fullmatch(reference)):
        if 0 <= (index := int(number[1]) - index_from) < len(labels):
            return (labels[index],)
        raise _no_such_choice(reference, labels)
    by_lower = {label.casefold(): label for label in reversed(labels)}
    for parts in ([reference], _letters(reference), _SEPARATOR.split(reference), reference):
        if parts and all(part.casefold() in by_lower for part in parts):
            if parts is reference and not (reference.isupper() and sorted({*parts}) == [*parts]):
                break  # ABD is three letters, and BAD is a word.
            return tuple(by_lower[part.casefold()] for part in parts)
    raise _no_such_choice(reference, labels)


def _no_such_choice(reference: str, labels: Sequence[str]) -> InputError:
    return InputError(
        f"the reference {shown(reference)} is not one of the choices, {any_of(labels)}. "
        "Give a choice's letter or its text, or its position together with `index_from`."
    )


def _own_choices(own: Any) -> dict[str, str]:
    """Return the text of each of a case's choices, by its letter."""
    if isinstance(own, dict) and isinstance(own.get("label"), list):  # As in ARC and OpenBookQA.
        own = dict(zip(own["label"], own.get("text", ()), strict=False))
    elif isinstance(own, list | tuple):
        own = dict(zip(string.ascii_uppercase, own, strict=False))
    if not isinstance(own, dict):
        return {}
    return {_label(letter): _label(text) for letter, text in own.items()}


def _is_a_number(reference: str, texts: dict[str, str]) -> bool:
    """Return whether the reference is a whole number that could be a position or a text."""
    return bool(_WHOLE_NUMBER.fullmatch(reference)) and reference not in texts


def _readings(reference: str, texts: dict[str, str]) -> dict[IndexFrom, str]:
    """Return the letter that a whole number stands for, under each reading that fits."""
    number, letters = int(float(reference)), list(texts)
    found: dict[IndexFrom, str] = {}
    for first in (0, 1):
        if 0 <= number - first < len(letters):
            found[first] = letters[number - first]
    for letter, text in texts.items():
        if text in (reference, str(number)):
            found["text"] = letter
    if not found:
        raise _no_such_choice(reference, [*texts.values()])
    return found


def _among_own(reference: str, texts: dict[str, str], index_from: IndexFrom | None) -> _Answer:
    """Return the letters that a reference names among a case's own choices."""
    if _is_a_number(reference, texts):
        readings = _readings(reference, texts)
        letters = {one for by, one in readings.items() if index_from in (None, by)}
        if len(letters) > 1:
            could_be = any_of(sorted(letters))
            raise InputError(f"the reference {reference} could mean {could_be}. {_SETTLE_IT}")
        if not letters:
            raise _no_such_choice(reference, [*texts.values()])
        return tuple(letters)
    by_text = {text: letter for letter, text in texts.items() if text}
    if reference in by_text and reference not in texts:
        return (by_text[reference],)
    named = _among_labels(reference, (*texts, *by_text), None)
    return tuple(one if one in texts else by_text[one] for one in named)


def _by_letter_or_text(by_letter: Picks, reply: str, texts: dict[str, str], is_text: bool) -> Picks:
    """Return the picks with the stronger cue. In a tie, those written as the reference is."""
    letters = {text: letter for letter, text in texts.items() if text}
    by_text = picks(reply, tuple(letters))
    by_text = by_text._replace(labels=[letters[text] for text in by_text.labels])
    both = (by_text, by_letter) if is_text else (by_letter, by_text)
    return max(both, key=lambda each: (bool(each.labels), each.strength))
