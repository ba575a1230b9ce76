"""The classes that compare a reply with its ideals by code."""

import json
import re
import string
from collections import Counter
from collections.abc import Callable
from typing import Any

from fairtrial.core.errors import InputError
from fairtrial.core.jsontext import as_text
from fairtrial.core.score import Reading
from fairtrial.metrics.checks.matching import NO_REFERENCE, any_of, shown
from fairtrial.metrics.definition import EvalContext, Item, metric, not_applicable

WITHOUT_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLE = re.compile(r"\b(?:an?|the)\b")


@metric(needs=("answer", "reference"))
async def match(item: Item, ctx: EvalContext) -> float | None:
    """OpenAI Evals' `Match`: whether the answer starts with a reference.

    Nothing is trimmed, and letter case counts. A reference that is an object is scored by `fields`.

    Example:
        metrics: [evals.match]
    """
    return await _against_ideals(item, ctx, str.startswith, "start with")


@metric(needs=("answer", "reference"))
async def includes(item: Item, ctx: EvalContext, *, ignore_case: bool = False) -> float | None:
    """OpenAI Evals' `Includes`: whether a reference is anywhere in the answer, even inside a word.

    Args:
        ignore_case: Put both in lower case first.

    Example:
        metrics: [{evals.includes: {ignore_case: true}}]
    """

    def holds(reply: str, ideal: str) -> bool:
        return ideal.lower() in reply.lower() if ignore_case else ideal in reply

    return await _against_ideals(item, ctx, holds, "include")


@metric(needs=("answer", "reference"))
async def fuzzy_match(item: Item, ctx: EvalContext) -> float | None:
    """OpenAI Evals' `FuzzyMatch`: whether the answer holds a reference, or a reference the answer.

    Case, ASCII punctuation, spacing and a, an and the are ignored. One letter can be enough: the
    answer `e` matches the reference `yes`.

    Example:
        metrics: [evals.fuzzy_match]
    """

    def overlaps(reply: str, ideal: str) -> bool:
        shorter, longer = sorted((" ".join(_words(reply)), " ".join(_words(ideal))), key=len)
        return shorter in longer if shorter else not longer

    return await _against_ideals(item, ctx, overlaps, "hold, or lie within,")


@metric(needs=("answer", "reference"), pass_at=None)
async def f1_score(item: Item, ctx: EvalContext) -> float | None:
    """The word overlap with the nearest reference, as OpenAI Evals' `FuzzyMatch` reports it.

    Example:
        metrics: [evals.f1_score]
    """
    if not (ideals := _ideals(item)):
        return not_applicable(NO_REFERENCE)
    said = Counter(_words(as_text(item["answer"])))

    def overlap(wanted: Counter[str]) -> float:
        common = (said & wanted).total()
        return 2 * common / (said.total() + wanted.total()) if common else 0.0

    return max(overlap(Counter(_words(ideal))) for ideal in ideals)


@metric(needs=("answer", "reference"))
async def json_match(item: Item, ctx: EvalContext) -> float | None:
    """OpenAI Evals' `JsonMatch`: whether the whole answer is JSON that equals a reference's.

    Keys may come in any order. Any `null` fails, even against `null`, and `true` equals `1`.

    Example:
        metrics: [evals.json_match]
    """

    def equals(reply: str, ideal: str) -> bool:
        wanted = parsed_ideal(ideal)
        try:
            return _same(json.loads(reply), wanted)
        except (ValueError, RecursionError):
            return False

    return await _against_ideals(item, ctx, equals, "equal the JSON")


@metric(needs=("answer",))
async def json_validator(item: Item, ctx: EvalContext) -> float:
    """OpenAI Evals' `JsonValidator`: whether Python reads the whole answer as JSON.

    `NaN` and bare numbers pass, and a code fence fails.

    Example:
        metrics: [evals.json_validator]
    """
    try:
        json.loads(as_text(item["answer"]))
    except (ValueError, RecursionError) as error:
        return Reading(0, f"the answer is not JSON: {error}")
    return Reading(1)


def parsed_ideal(ideal: str) -> Any:
    try:
        return json.loads(ideal)
    except (ValueError, RecursionError):
        raise InputError(f"the ideal {shown(ideal)} is not JSON. Correct it.") from None


async def _against_ideals(
    item: Item, ctx: EvalContext, agrees: Callable[[str, str], bool], verb: str
) -> float | None:
    if isinstance(item.get("reference"), dict):
        from fairtrial.metrics.structured import fields

        return await fields(item, ctx)
    if not (ideals := _ideals(item)):
        return not_applicable(NO_REFERENCE)
    reply = as_text(item["answer"])
    if any(agrees(reply, ideal) for ideal in ideals):
        return Reading(1)
    return Reading(0, f"the answer does not {verb} {any_of(ideals)}")


def _ideals(item: Item) -> list[str]:
    reference = item.get("reference")
    listed = reference if isinstance(reference, list | tuple) else [reference]
    return [as_text(ideal) for ideal in listed if ideal is not None]


def _words(text: str) -> list[str]:
    return _ARTICLE.sub(" ", text.lower().translate(WITHOUT_PUNCTUATION)).split()


def _same(found: Any, wanted: Any) -> bool:
    if isinstance(found, dict) and isinstance(wanted, dict):
        return found.keys() == wanted.keys() and all(_same(found[k], wanted[k]) for k in found)
    if isinstance(found, list) and isinstance(wanted, list):
        return len(found) == len(wanted) and all(map(_same, found, wanted))
    return found is not None and bool(found == wanted)
