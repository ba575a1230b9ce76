"""Read which of some labels a free reply puts forward.

Grammar cannot be settled by patterns, so a negation whose reach is not plain gives `unclear`.
Such a mention is never a pick, and never leaves the field to another label either.
"""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from fairtrial.metrics.checks.final_answers import RETRACTION

Stance = Literal["asserted", "denied", "rejected", "unclear"]

FILLER = r"""(?:[\s:=*_`$"'(\[{-]|option|choice|letter|\\text(?:bf)?)*+"""
"""What may stand between a cue and its label."""

_NOT = r"(?:n['’]t|\b(?:not|cannot|never|(?:do|does|is|ca|would)nt))"
_THINK = r"(?:think|believe|say|call|consider|choose|pick|select|go with)"

# "It is not B", "rather than B", "I don't think it's B".
_DENIED = re.compile(
    rf"(?:(?:{_NOT}|\bneither|\bnor)(?: be)?"
    r"|\b(?:rather than|instead of|far from|anything but|rules? out|eliminate)"
    rf"|(?:{_NOT} {_THINK}|\bI doubt)(?: that)?(?: (?:it|this|that|the \w+)(?:['’]s| is)?)?"
    rf"){FILLER}\Z",
    re.IGNORECASE,
)
# "B is wrong", "B cannot be right".
_REJECTED = re.compile(
    r"""[*)\]"”]* (?:is|was|are|were|seems?|looks?|would be)(?: all| both)?(?: \w+ly)? ?"""
    r"(?:not|n['’]t|never|wrong|incorrect|unlikely|doubtful|ruled out)\b"
    r"|[*)\]]* (?:can?|could|would) ?(?:not|n['’]t) be (?:right|correct|it|the answer)\b"
)
_DOUBTING = re.compile(
    rf"{_NOT}\b|\b(?:neither|nor|none|nothing|nobody|hardly|scarcely|barely|unlikely|improbable"
    r"|impossible|unable|doubt\w*|unsure|uncertain|unclear|unconvinced|s[ck]eptical|whether|if"
    r"|unless|except|den(?:y|ies)|disagree|dispute|reject|refuse|hesitate|myth|misconception"
    r"|(?:wrong|incorrect|mistake|hard|difficult) to|(?:other|less) than|opposite of"
    r"|no (?:way|means|longer|one|idea|chance|sense|\w* ?(?:evidence|reason|proof|basis)))\b",
    re.IGNORECASE,
)
# "True? Hardly.", "B does not fly" and "It may be true, but I doubt it."
_TAKEN_BACK = re.compile(
    r"""[*)\]"”]*\?\s*\w"""
    r"""|[*"”]* (?:can?|could|would|does) ?(?:not|n['’]t)\b"""
    r"|[^.\n]{0,30}?[\s,.;—–-]+(?:(?:but|yet|though|however|actually|really|no|wait),? )+"
    r"(?:it|that|this|I|they)\b(?:[ '’]\w+){0,3}? ?"
    r"(?:not|n['’]t(?: think so)?|doubt (?:it|that)|wrong|disagree)\s*(?:[.!,;]|\Z)",
    re.IGNORECASE,
)

# Negative words that do not bear on the label: idioms, a quoted claim, and a clause within the
# subject, as in "the animal that cannot fly is B".
_BESIDE_THE_POINT = re.compile(
    r"\b(?:no|without(?: an?y?)?|beyond) doubt|\bnot only|\bnone other than|\bif I had to"
    r"""|["“][^"“”]+["”](?= is\b)"""
    r"|\bthe (?:(?!is |was )\w+ ){1,3}(?:that|which|who) [^.;,]+(?<!\bit)(?= is\b)",
    re.IGNORECASE,
)
# The commas of "I do not, on balance, think so" end no clause.
_ASIDE = re.compile(rf"({_NOT}|\b{_THINK}|\bthat|\bdoubt), [^,.;]+,", re.IGNORECASE)
_CLAUSE_END = re.compile(
    r"[.!?;,](?!\w)|[\n—]| [–-] |(?<!\bis)(?<!\bbe):"
    r"|(?<!not )\b(?:but|so|and|then|because|since|therefore|thus|hence|(?:al)?though|leaving)\b",
    re.IGNORECASE,
)


def stance_on(before: str, after: str) -> Stance:
    """Return the stance on a label: `denied` by the text before, `rejected` by the text after."""
    if _REJECTED.match(after):
        return "rejected"
    sentence = before.rpartition(". ")[2]
    if _DENIED.search(sentence[-60:]):
        return "denied"
    if _TAKEN_BACK.match(after):
        return "unclear"
    if not _DOUBTING.search(sentence):
        return "asserted"
    lead_in = _ASIDE.sub(r"\1", _BESIDE_THE_POINT.sub("", sentence))
    return "unclear" if _DOUBTING.search(_CLAUSE_END.split(lead_in)[-1]) else "asserted"


ORNAMENTS = " \t\n.:!*_`$\"'()[]"

# What stands just before a mention, and just after it, tells what the reply means by it.
_NEARBY = 60
_LONGEST_CLAUSE = 240
_FINAL = re.compile(rf"(?:final answers?\W*(?:is|are)?|<answer>|\\boxed){FILLER}\Z", re.IGNORECASE)
_DECLARED = re.compile(
    r"""(?:\banswers?[*"]*\s*(?:is|are|would be|:|=)"""
    r"|\b(?:correct|best|right|my) (?:option|choice)"
    rf"\W*(?:is)?|\bI (?:would |will )?(?:choose|pick|select)){FILLER}\Z",
    re.IGNORECASE,
)
_APPROVED = re.compile(
    r"[*)\]]* (?:is|are(?: all| both)?) (?:the )?(?:correct|right|best|answers?)\b"
)
_OF_SEVERAL = re.compile(r"[*)\]]* (?:are|were|seem|look)\b")
_JOINED = re.compile(
    r"[\s.*)\]]*+(?:(?:[,/&]|or|and|maybe|perhaps|possibly|also)\s*)++" + FILLER, re.IGNORECASE
)
_LISTED = re.compile(r"[*)\]]*+(?:,? or| and| ?/)" + FILLER, re.IGNORECASE)
_LIST_GOES_ON = re.compile(r"(?: or | and |(?<![\w.'])[a-z], ?)\Z")
_SENTENCE_START = re.compile(r"""(?:\A|[.!?:\n"“)])[\s*_"“>#-]*\Z""")
_RUNS_ON = re.compile(r""" +(?!(?:is|was|or|and|because|since|seems|looks)\b)[*"“$]*\w""")

_ALTERNATIVE = re.compile(r"\b(?:or|maybe|perhaps|possibly)\b", re.IGNORECASE)
_HEDGE = re.compile(r"\b(?:also|maybe|perhaps|possibly|could|might|hmm+|instead)\b", re.IGNORECASE)
_GIVES_A_REASON = re.compile(
    r"[*)\]]*(?:[\s,.:;-]+(?i:because|since|as)\b|[.!]?\**[ ]*\n|[.!]\**[ ])"
)
_NEXT_QUESTION = re.compile(r"^\W*(?:Q|Question)\W*\d*\W*:", re.IGNORECASE | re.MULTILINE)
_LINE_ORNAMENTS = ORNAMENTS + "#>-"

_IN_PASSING, _OPENING, _STATED, _STATED_AS_FINAL = range(4)


class Picks(NamedTuple):
    """The distinct labels that a reply puts forward, by the strongest cue that it uses."""

    labels: list[str]
    strength: int = _IN_PASSING
    are_alternatives: bool = False
    """Whether they are joined by `or`."""


@dataclass(slots=True)
class _Mention:
    label: str
    stance: Stance
    strength: int
    start: int
    end: int
    before: str
    after: str


def picks(reply: str, labels: tuple[str, ...]) -> Picks:
    """Return which of the labels the reply puts forward."""
    by_lower = {label.casefold(): label for label in labels}
    for whole in (reply.casefold(), reply.strip(ORNAMENTS).casefold()):
        if whole in by_lower:
            return Picks([by_lower[whole]], _STATED_AS_FINAL)

    lists = list(_lists(reply, labels))
    _weigh_positions(reply, lists)
    standing: list[_Mention] = []
    for listed in lists:
        if listed[0].strength >= _STATED and listed[0].stance == "asserted":
            standing = _not_replaced(standing, listed[0], reply)
        for mention in listed:
            mention.label = by_lower.get(mention.label.casefold(), mention.label)
            if mention.stance == "denied":  # As in "Some say it is true. It is not true."
                for earlier in standing:
                    if earlier.label == mention.label and earlier.strength <= mention.strength:
                        earlier.stance = "unclear"
            elif mention.stance != "rejected":
                standing.append(mention)

    strength = max((mention.strength for mention in standing), default=_IN_PASSING)
    strongest = [mention for mention in standing if mention.strength == strength]
    if not any(mention.stance == "asserted" for mention in strongest):
        return Picks([], strength)
    is_unsure = any(mention.stance != "asserted" for mention in strongest)
    is_unsure |= bool(_ALTERNATIVE.search(reply, strongest[0].end, strongest[-1].start))
    return Picks(list(dict.fromkeys(each.label for each in strongest)), strength, is_unsure)


def _not_replaced(standing: list[_Mention], stated: _Mention, reply: str) -> list[_Mention]:
    """Drop what came before a stated answer, if the reply took it back or has thought on since."""
    last = next((each for each in reversed(standing) if each.strength >= _STATED), None)
    if last is None:
        return standing
    between = reply[last.end : stated.start]
    has_thought_on = any(map(str.strip, between.split("\n")[1:-1]))
    has_thought_on &= not _APPROVED.match(reply, stated.end)  # "Some think A is correct."
    is_replaced = RETRACTION.search(between) or (
        has_thought_on and stated.strength >= last.strength
    )
    return [] if is_replaced and not _NEXT_QUESTION.search(between) else standing


def _weigh_positions(reply: str, lists: list[list[_Mention]]) -> None:
    """A label that opens the reply, or heads its last line, is meant as the answer.

    That does not hold where the reply goes through the choices, each at the head of a line.
    """
    if not lists:
        return
    heads = [
        each for each in lists if not each[0].before.rpartition("\n")[2].strip(_LINE_ORNAMENTS)
    ]
    first, last = lists[0], lists[-1]
    rest = reply[last[-1].end :]
    is_alone = [not listed[-1].after.partition("\n")[0].strip(ORNAMENTS) for listed in heads]
    if heads and heads[-1] is last and "\n" not in rest and "\n" in reply:
        is_titled = len(heads) == 1 and rest.lstrip("*").startswith((")", "."))
        if is_titled or (is_alone[-1] and sum(is_alone) == 1 and "?" not in rest):
            _raise(last, _STATED)
    rest = reply[first[-1].end :]
    is_a_survey = any(reply.startswith((") ", ". ", ": "), each[0].end) for each in heads[1:])
    if (
        not reply[: first[0].start].strip(_LINE_ORNAMENTS)
        and _GIVES_A_REASON.match(rest)
        and not (is_a_survey or any(is_alone[1:]) or RETRACTION.search(rest) or _HEDGE.search(rest))
        and not any(_heads_an_option(each[0]) for each in lists[1:])
    ):
        _raise(first, _OPENING)


def _heads_an_option(mention: _Mention) -> bool:
    return bool(_SENTENCE_START.search(mention.before)) and mention.after[:1] in ".):"


def _raise(listed: list[_Mention], strength: int) -> None:
    for mention in listed:
        mention.strength = max(mention.strength, strength)


def _lists(reply: str, labels: tuple[str, ...]) -> Iterator[list[_Mention]]:
    """Yield the mentions in order. Those in one list, as in "A, B or C", share what is said."""
    listed: list[_Mention] = []
    for found in _pattern(labels).finditer(reply):
        clause = reply[max(0, found.start() - _LONGEST_CLAUSE) : found.start()]
        before, after = clause[-_NEARBY:], reply[found.end() : found.end() + _NEARBY]
        if _is_a_word(found[0], before, after):
            continue
        stance, strength = stance_on(clause, after), _strength(before, after)
        mention = _Mention(found[0], stance, strength, *found.span(), before, after)
        if listed and _continues(listed[-1], reply[listed[-1].end : found.start()], after):
            _share(listed, mention)
        elif listed:
            yield listed
            listed = []
        listed.append(mention)
    if listed:
        yield listed


def _continues(last: _Mention, between: str, after: str) -> bool:
    if last.stance == "asserted":
        return bool(_JOINED.fullmatch(between))
    # "Not A or B" denies both, and "not A and B is correct" does not.
    return bool(_LISTED.fullmatch(between)) and ("or" in between or not _APPROVED.match(after))


def _share(listed: list[_Mention], mention: _Mention) -> None:
    last, after = listed[-1], mention.after
    mention.strength = last.strength
    if last.stance != "asserted":
        mention.stance = last.stance
    elif _APPROVED.match(after):  # "A or B is correct" puts both forward.
        _raise([*listed, mention], _STATED)
    elif mention.stance == "rejected" and _OF_SEVERAL.match(after):  # "A and B are wrong"
        for each in listed:
            if each.strength < _STATED:
                each.stance = "rejected"


@functools.lru_cache(maxsize=256)
def _pattern(labels: tuple[str, ...]) -> re.Pattern[str]:
    """Match the labels as whole words: not in `U.S.A`, `C++`, `non-toxic`, `I'm` or `2.5`."""
    either = "|".join(map(re.escape, sorted(labels, key=len, reverse=True))) or "(?!)"
    return re.compile(
        rf"(?<![A-Za-z\d°-])(?<!\w[.'’])(?:{either})(?![A-Za-zÀ-ÿ\d+#]|[-.'’]\w)", re.IGNORECASE
    )


def _is_a_word(mention: str, before: str, after: str) -> bool:
    """Return whether a lone letter is part of the sentence, as an article or a variable is."""
    if mention.casefold() == "no":  # As in "no idea".
        return bool(_RUNS_ON.match(after))
    if len(mention) > 1 or not mention.isalpha():
        return False
    if mention.islower() and not after.startswith(")"):
        is_put_forward = _strength(before, after) or _LIST_GOES_ON.search(before)
        return not is_put_forward or bool(_RUNS_ON.match(after))
    if mention == "I":
        return bool(_RUNS_ON.match(after))
    return mention == "A" and bool(_RUNS_ON.match(after) and _SENTENCE_START.search(before))


def _strength(before: str, after: str) -> int:
    if _FINAL.search(before):
        return _STATED_AS_FINAL
    return _STATED if _DECLARED.search(before) or _APPROVED.match(after) else _IN_PASSING
