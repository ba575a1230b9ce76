"""Read which choice a free reply makes."""

import functools
import re
import string
from collections.abc import Sequence
from typing import Any

from fairtrial.core.errors import InputError
from fairtrial.core.score import Reading
from fairtrial.metrics.checks.matching import NO_REFERENCE, acceptable, any_of, plain, shown
from fairtrial.metrics.context import EvalContext
from fairtrial.metrics.definition import Item, metric
from fairtrial.metrics.notes import not_applicable

_USUAL_LETTERS = tuple("ABCDEFGHIJ")
_USUAL_LABELS = (("yes", "no"), ("true", "false"))
_ORNAMENTS = " \t\n.:!*_`$\"'()[]"
_LETTERED = re.compile(r"\(?([A-Z])[).:] .+", re.DOTALL)

# What stands just before a mention, and just after it, tells what the reply means by it.
_NEARBY = 60
_FILLER = r"""(?:[\s:=*_`$"'(\[{-]|option|choice|letter|\\text(?:bf)?)*+"""
_FINAL = re.compile(rf"(?:final answer\W*(?:is)?|\\boxed){_FILLER}\Z", re.IGNORECASE)
_DECLARED = re.compile(
    r"""(?:\banswer[*"]*\s*(?:is|would be|:|=)|\b(?:correct|best|right|my) (?:option|choice)"""
    rf"\W*(?:is)?|\bI (?:would |will )?(?:choose|pick|select)){_FILLER}\Z",
    re.IGNORECASE,
)
_APPROVED = re.compile(r"[*)\]]* is (?:the )?(?:correct|right|best|answer)\b")
_DENIED = re.compile(rf"(?:\bnot|n['’]t|\bneither|\bnor)(?: be)?{_FILLER}\Z", re.IGNORECASE)
_REJECTED = re.compile(r"[*)\]]* (?:is|was) ?(?:not|n['’]t|wrong|incorrect)\b")
_JOINED = re.compile(
    r"[\s.*)\]]*+(?:(?:[,/&]|or|and|maybe|perhaps|possibly|also)\s*)++" + _FILLER, re.IGNORECASE
)
_SENTENCE_START = re.compile(r"""(?:\A|[.!?:\n"“)])[\s*_"“>#-]*\Z""")
_RUNS_ON = re.compile(r""" +(?!(?:is|was|or|and|because|since|seems|looks)\b)[*"“$]*\w""")


def _check(*, choices: Sequence[str] | None = None) -> None:
    if choices is not None and len({plain(one, ignore_case=True) for one in choices} - {""}) < 2:
        raise InputError("choices needs two labels or more. List all that a reply may choose from.")


@metric(needs=("answer", "reference"), check=_check)
async def choice(
    item: Item, ctx: EvalContext, *, choices: Sequence[str] | None = None
) -> float | None:
    """Whether the reply picks the reference's letter or label, and no other.

    A stated answer (`The answer is B`, `Answer: B`) outranks other mentions. The article `A`,
    the pronoun `I` and a rejected choice (`not B`) are no picks. These cues are English.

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
        picked = _picks(reply, labels)

    if not picked:
        return Reading(0, f"the answer makes no choice: {shown(reply)}")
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
    if reply.strip(_ORNAMENTS).casefold() not in lowered and _picks(reply, tuple(expected)):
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
    by_letter = _picks(reply, tuple(texts))
    by_text = [letters[text] for text in _picks(reply, tuple(letters))]
    if all(one in letters and one not in texts for one in references):
        return [letters[one] for one in references], by_text or by_letter
    expected = [_one_of((*texts, *letters), one) for one in references]
    return [one if one in texts else letters[one] for one in expected], by_letter or by_text


def _picks(reply: str, labels: tuple[str, ...]) -> list[str]:
    """The distinct labels that the reply puts forward, by the strongest cue that it uses."""
    by_lower = {label.casefold(): label for label in labels}
    for whole in (reply.casefold(), reply.strip(_ORNAMENTS).casefold()):
        if whole in by_lower:
            return [by_lower[whole]]

    by_strength: dict[int, dict[str, None]] = {}
    strength, last_end = 0, 0
    for mention in _mentions(labels).finditer(reply):
        before = reply[max(0, mention.start() - _NEARBY) : mention.start()]
        after = reply[mention.end() : mention.end() + _NEARBY]
        if _is_a_word(mention[0], before, after) or _REJECTED.match(after):
            continue
        if _DENIED.search(before):
            continue
        if not (last_end and _JOINED.fullmatch(reply, last_end, mention.start())):
            strength = _strength(before, after)
        elif _APPROVED.match(after):  # "A or B is correct" puts both forward.
            by_strength.setdefault(max(strength, 1), {}).update(by_strength[strength])
            strength = max(strength, 1)
        last_end = mention.end()
        label = by_lower.get(mention[0].casefold(), mention[0])
        by_strength.setdefault(strength, {})[label] = None
    return list(by_strength[max(by_strength)]) if by_strength else []


@functools.lru_cache(maxsize=256)
def _mentions(labels: tuple[str, ...]) -> re.Pattern[str]:
    """Finds the labels as whole words: not in `U.S.A`, `C++`, `non-toxic`, `I'm` or `2.5`."""
    either = "|".join(map(re.escape, sorted(labels, key=len, reverse=True))) or "(?!)"
    return re.compile(
        rf"(?<![A-Za-z\d°-])(?<!\w[.'’])(?:{either})(?![A-Za-zÀ-ÿ\d+#]|[-.'’]\w)", re.IGNORECASE
    )


def _is_a_word(mention: str, before: str, after: str) -> bool:
    """Whether a lone letter is part of the sentence, as an article or a variable is."""
    if mention.casefold() == "no":  # As in "no idea".
        return bool(_RUNS_ON.match(after))
    if len(mention) > 1 or not mention.isalpha():
        return False
    if mention.islower() and not after.startswith(")"):
        is_put_forward = _strength(before, after) or before.endswith((" or ", " and "))
        return not is_put_forward or bool(_RUNS_ON.match(after))
    if mention == "I":
        return bool(_RUNS_ON.match(after))
    return mention == "A" and bool(_RUNS_ON.match(after) and _SENTENCE_START.search(before))


def _strength(before: str, after: str) -> int:
    if _FINAL.search(before):
        return 2
    return 1 if _DECLARED.search(before) or _APPROVED.match(after) else 0
