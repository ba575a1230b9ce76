"""Tell from the English around a label whether a reply asserts it, denies it, or leaves it open.

Grammar cannot be settled by patterns, so a negation whose reach is not plain gives `unclear`.
Such a mention is never a pick, and never leaves the field to another label either.
"""

import re
from typing import Literal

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
    """On the label between these texts: `denied` by what precedes, `rejected` by what follows."""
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
