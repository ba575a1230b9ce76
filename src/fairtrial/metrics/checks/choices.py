"""Whether a free reply makes the reference's choice."""

import re
import string
from collections.abc import Sequence
from typing import Any

from fairtrial.core.errors import InputError
from fairtrial.core.score import Reading
from fairtrial.metrics.checks.matching import NO_REFERENCE, acceptable, any_of, plain, shown
from fairtrial.metrics.checks.picks import ORNAMENTS, picks
from fairtrial.metrics.context import EvalContext
from fairtrial.metrics.definition import Item, metric
from fairtrial.metrics.notes import not_applicable

_USUAL_LETTERS = tuple("ABCDEFGHIJ")
_USUAL_LABELS = (("yes", "no"), ("true", "false"))
_LETTERED = re.compile(r"\(?([A-Z])[).:] .+", re.DOTALL)


def _check(*, choices: Sequence[str] | None = None) -> None:
    if choices is not None and len({plain(one, ignore_case=True) for one in choices} - {""}) < 2:
        raise InputError("choices needs two labels or more. List all that a reply may choose from.")


@metric(needs=("answer", "reference"), check=_check, version=2)
async def choice(
    item: Item, ctx: EvalContext, *, choices: Sequence[str] | None = None
) -> float | None:
    """Whether the reply picks the reference's letter or label, and no other.

    A stated answer (`The answer is B`, `Answer: B`) outranks other mentions. The article `A`,
    the pronoun `I` and a choice that is denied or doubted (`not B`, `I don't think it's B`) are
    no picks, so `not true` scores 0 against either reference. These cues are English, and are
    patterns: for long reasoning, ask for a last line such as `Answer: B`.

    Args:
        choices: All the labels, such as `[positive, negative, neutral]`. Letters, yes/no and
            true/false need none. A case may have its own `choices`, a list or a map from letter
            to text; a reply may then give the letter or the text.
    """
    expected = [_label(one) for one in acceptable(item.get("reference"))]
    if not expected:
        return not_applicable(NO_REFERENCE)
    reply = plain(item.get("answer"))
    own = item.get("choices")
    if isinstance(own, list | tuple | dict) and own:
        expected, picked = _among_own(reply, expected, own)
    else:
        labels = tuple(map(_label, choices)) if choices else _implied(expected, reply)
        expected = [_one_of(labels, one) for one in expected]
        picked = picks(reply, labels)

    if not picked:
        return Reading(0, f"the answer makes no clear choice: {shown(reply)}")
    if len(picked) > 1:
        return Reading(0, f"the answer names several choices: {', '.join(map(shown, picked))}")
    if picked[0] not in expected:
        return Reading(0, f"expected {any_of(expected)}, got {shown(picked[0])}")
    return 1.0


def _label(value: Any) -> str:
    text = plain(value)
    return text.strip(" \t\n.()") if len(text) <= 4 and not text[-1:].isdigit() else text


def _letter(label: str) -> str | None:
    """The letter of `b` or of `B) Paris`."""
    if len(label) == 1 and label in string.ascii_letters:
        return label.upper()
    return lettered[1] if (lettered := _LETTERED.fullmatch(label)) else None


def _implied(expected: list[str], reply: str) -> tuple[str, ...]:
    """The labels that go with these references, when nobody has listed them."""
    letters = [letter for one in expected if (letter := _letter(one))]
    if len(letters) == len(expected):
        return tuple(dict.fromkeys((*_USUAL_LETTERS, *letters)))
    lowered = {one.casefold() for one in expected}
    for labels in _USUAL_LABELS:
        if lowered <= set(labels):
            return labels
    if reply.strip(ORNAMENTS).casefold() not in lowered and picks(reply, tuple(expected)):
        raise InputError(
            f"the answer mentions {any_of(expected)}, but may name other choices too. "
            "List them all in the option `choices`."
        )
    return tuple(expected)


def _one_of(labels: Sequence[str], reference: str) -> str:
    for wanted in (reference, _letter(reference) or reference):
        for label in labels:
            if label.casefold() == wanted.casefold():
                return label
    raise InputError(
        f"the reference {shown(reference)} is not one of the choices, {any_of(labels)}. "
        "Give a choice's letter or its text."
    )


def _among_own(reply: str, references: list[str], own: Any) -> tuple[list[str], list[str]]:
    """The expected and the picked letters, for a case that lists its choices."""
    given = own.items() if isinstance(own, dict) else zip(string.ascii_uppercase, own, strict=False)
    texts = {_label(letter): _label(text) for letter, text in given}
    letters = {text: letter for letter, text in texts.items() if text}
    by_letter = picks(reply, tuple(texts))
    by_text = [letters[text] for text in picks(reply, tuple(letters))]
    if all(one in letters and one not in texts for one in references):
        return [letters[one] for one in references], by_text or by_letter
    expected = [_one_of((*texts, *letters), one) for one in references]
    return [one if one in texts else letters[one] for one in expected], by_letter or by_text
