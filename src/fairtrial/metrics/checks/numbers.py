"""Read the final number of a text, and compare it with the reference's."""

import decimal
import math
import re
from decimal import Decimal
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from pydantic import BeforeValidator

from fairtrial.core.case import Case
from fairtrial.core.errors import InputError
from fairtrial.core.patterns import PatternTimedOut, find_all, without_blocking
from fairtrial.core.score import Reading
from fairtrial.metrics.checks.final_answers import RETRACTION, last_marked, without_citations
from fairtrial.metrics.checks.matching import NO_REFERENCE, acceptable, compiled, plain, shown
from fairtrial.metrics.checks.quantities import (
    ARITHMETIC,
    Quantity,
    quantities,
    quantity_at,
    without_markup,
)
from fairtrial.metrics.definition import EvalContext, Item, metric, not_applicable

if TYPE_CHECKING:
    from regex import Match

_NUMBER_HEAD = re.compile(r"(?:(?<![\w)])[-−])?(?:\d++[.,]?)*+\Z")
_NUMBER_TAIL = re.compile(r"(?<=\d)(?:[.,]?\d)+")
_ORNAMENT = r"""(?:[\s*_`"'+~≈]|\$(?!\d)|(?i:about|approx\.|approximately|roughly|exactly))*+"""
_BEFORE_A_VALUE = re.compile(_ORNAMENT)
_BEFORE_A_STATED_VALUE = re.compile(rf"{_ORNAMENT}(?:\$?[A-Za-z] ?={_ORNAMENT})?")
_SENTENCE_END = re.compile(r"[.!?](?:\s|\Z)")
_LIST_GOES_ON = re.compile(r"[$ ]*(?:[-–,;]|,? ?(?:and|or|to))[$ ]*-?\d")
# A few words, such as `dollars a day`, `%` or `m/s^2`.
_UNIT_PART = r"[^\s\d\\^=<>+!(){}\[\],;:/·-]++|\([A-Za-z. ]{2,}\)|\^\{?-?\d\}?"
_UNIT = re.compile(rf"(?:[ /·-]*+(?:{_UNIT_PART})){{0,5}}[\s.]*")
_UNIT_WORD = re.compile(r"[\s$*]*+(°?[^\W\d_]+)")
_UNITS = {
    spelling: spellings.split()[0]
    for spellings in (
        *("mm millimeter millimetre", "cm centimeter centimetre", "m meter metre"),
        *("km kilometer kilometre", "inch inche", "ft foot feet", "yd yard", "mi mile"),
        *("mg milligram", "g gram", "kg kilogram", "oz ounce", "lb"),
        *("ml milliliter millilitre", "l liter litre", "gallon", "°c celsiu", "°f fahrenheit"),
        *("ms millisecond", "s sec second", "min minute", "h hr hour"),
        *("day", "week", "month", "year", "dollar", "cent", "euro"),
    )
    for spelling in spellings.split()
}

_SMALL = (  # noqa: SIM905
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
    "fifteen sixteen seventeen eighteen nineteen"
).split()
_TENS = ("twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety")
_IN_WORDS = re.compile(
    rf"\b(minus |negative )?(?:({'|'.join(_TENS)})(?:[- ]({'|'.join(_SMALL[1:10])}))?"
    rf"|({'|'.join(_SMALL)}))\b",
    re.IGNORECASE,
)
_FRACTION_IN_WORDS = re.compile(r"\b(?:half|halves|thirds?|quarters?|\w{3,}ths)\b(?<!months)")


class _Value(NamedTuple):
    number: Decimal
    unit: str | None
    """One of the common units, if one follows the number."""

    def __str__(self) -> str:
        return f"{self.number:.40g}" + (f" {self.unit}" if self.unit else "")


def _not_a_switch(value: Any) -> Any:
    if isinstance(value, bool):  # `relative: true` would be read as a margin of 100%.
        raise ValueError("write the margin as a number, such as 0.01")
    return value


Margin = Annotated[float, BeforeValidator(_not_a_switch)]


def _check(*, tolerance: float = 0, relative: float = 0, pattern: str | None = None) -> None:
    for name, margin in (("tolerance", tolerance), ("relative", relative)):
        if isinstance(margin, bool) or not 0 <= margin < math.inf:
            raise InputError(f"{name} is {margin}. Give a number from 0 up, such as 0.01.")
    if pattern is not None:
        compiled(pattern)


class _References:
    """Refuses, before any call, a reference that is not a number."""

    def add(self, case: Case, options: dict[str, Any]) -> None:
        if references := acceptable(case.reference):
            try:
                _expected(references, options.get("pattern"))
            except PatternTimedOut as error:
                raise InputError(str(error)) from None

    def finish(self) -> None:
        return None


@metric(needs=("answer", "reference"), check=_check, check_cases=_References, version=2)
async def numeric(
    item: Item,
    ctx: EvalContext,
    *,
    tolerance: Margin = 0,
    relative: Margin = 0,
    pattern: str | None = None,
) -> float | None:
    r"""Whether the answer's final number is the reference's.

    The final number is the one that is marked, by `\boxed{}`, `####`, `A:` or `The answer is`, or
    else the last. An answer with none scores 0, and so does one that ends in an expression, such
    as `√2` or `x > 2`. A reference, or its marked answer, must be one number with an optional
    unit; any other is refused before the run. For those, use `math`.

    It reads signs, currency, separators, fractions, exponents and `5 million`, and is exact at any
    size. `1,234` is 1234 and `1,5` is 1.5; `50%` is 50. An answer with no digits may give its
    number in English words. Units are not converted, and `5 km` does not match `5 m`.

    Args:
        tolerance: The largest difference that passes.
        relative: The same, as a share of the reference: 0.01 is 1%. Either margin is enough.
        pattern: A regular expression whose last match (its group, if it has one) holds the
            number, in answer and reference alike. A reference that is only a number needs no
            match. A match that stops inside a number takes all of it, so 18.5 is never 18.

    Example:
        metrics: [{numeric: {relative: 0.01}}]
    """
    references = acceptable(item.get("reference"))
    if not references:
        return not_applicable(NO_REFERENCE)
    answer = plain(item.get("answer"))
    expected, text = await without_blocking(
        lambda: (_expected(references, pattern), _matched(answer, pattern))
    )
    given = _final_value(text)
    if isinstance(given, str):
        return Reading(0, f"the answer is not one number: {shown(given)}")
    if given is None:
        return Reading(0, f"the answer has no number{_where(pattern)}")
    numbers = [one.number for one in expected if len({one.unit, given.unit} - {None}) < 2]
    if given.number in numbers:
        return 1.0
    if tolerance or relative:
        _check(tolerance=tolerance, relative=relative)
        if any(_is_near(given.number, one, tolerance, relative) for one in numbers):
            return 1.0
    return Reading(0, f"expected {' or '.join(map(str, expected[:3]))}, got {given}")


def _expected(references: list[Any], pattern: str | None) -> list[_Value]:
    values = [value for one in references if (value := _reference(plain(one), pattern))]
    if values:
        return values
    text = plain(references[0])
    if not any(map(str.isdigit, _matched(text, pattern))):
        raise InputError(
            f"the reference {shown(text)} has no number{_where(pattern)}. Correct it"
            f"{' or the pattern' if pattern else ''}, or use another metric, such as `math`."
        )
    raise InputError(
        f"the reference {shown(text)} is not one number, so `numeric` cannot score it. Use `math` "
        "for an expression, or give `pattern` to pick the number out of a longer text."
    )


def _reference(text: str, pattern: str | None) -> _Value | None:
    if value := _only_value(text):
        return value
    if pattern is not None:
        text = _matched(text, pattern)
        if not re.compile(compiled(pattern)).groups:  # The match has its label, as in `Total: 18`.
            text = re.sub(r"\A[^\d\\<>]*[:=#]|\A(?:[^\W\d]{2,} )+", "", text)
    if marked := last_marked(text):
        text = marked.text
    return _only_value(text)


def _only_value(text: str) -> _Value | None:
    """Return the text's value, if it is one number with an optional unit."""
    text = without_markup(text)
    found = _leading(text, _BEFORE_A_VALUE)
    if found is None or not found.stands_alone or found.ends_a_list:
        return None
    return _value(found, text) if _UNIT.fullmatch(text, found.end) else None


def _final_value(text: str) -> _Value | str | None:
    """Return the final number, or the expression that stands in its place, or `None`."""
    if marked := last_marked(text):
        stated = without_markup(marked.text)
        if marked.is_enclosed:
            return _stated_value(stated) or _last_value(stated)
        if not RETRACTION.search(f"{stated}\n{marked.after}") and (value := _stated_value(stated)):
            return value
    return _last_value(without_markup(text))


def _stated_value(text: str) -> _Value | str | None:
    """Read the number that a marked answer starts with, unless that begins a calculation."""
    if (found := _leading(text, _BEFORE_A_STATED_VALUE)) is None:
        return None
    sentence = _SENTENCE_END.split(text, maxsplit=1)[0]
    rest = sentence[found.end :].lstrip()
    if re.match(r"=|% of \W?\d", rest) or ("=" in rest and not found.stands_alone):
        return None
    if not found.stands_alone or found.ends_a_list or _LIST_GOES_ON.match(text, found.end):
        return sentence
    return _value(found, text)


def _last_value(text: str) -> _Value | str | None:
    text = without_citations(text)
    for line in reversed(text.splitlines()):  # So that a long working is not searched at all.
        for found in quantities(line):
            return _value(found, line) if found.stands_alone else line.strip()
    return _in_words(text)


def _in_words(text: str) -> _Value | str | None:
    """Read a text's only number in words. `One` must come first or last: `no one knows`."""
    named = list(_IN_WORDS.finditer(text))
    if len(named) != 1 or _FRACTION_IN_WORDS.search(text):
        return None
    found = named[0]
    sign, tens, ones, small = (part.casefold() for part in found.groups(""))
    before, after = text[: found.start()], text[found.end() :]
    if small == "one" and (after.strip(" .!*") or not re.search(r"(?:\A|\bis|:)[ *]*\Z", before)):
        return None
    number = 10 * (_TENS.index(tens) + 2 if tens else 0) + _SMALL.index(ones or small or "zero")
    return _last_value(f"{'-' * bool(sign)}{number}{after}")


def _leading(text: str, lead: re.Pattern[str]) -> Quantity | None:
    skipped = lead.match(text)
    return quantity_at(text, skipped.end() if skipped else 0)


def _value(found: Quantity, text: str) -> _Value:
    word = _UNIT_WORD.match(text, found.end)
    spelling = word[1].casefold() if word else ""
    return _Value(found.value, _UNITS.get(spelling) or _UNITS.get(spelling.removesuffix("s")))


def _matched(text: str, pattern: str | None) -> str:
    if pattern is None:
        return text
    matches = find_all(compiled(pattern), text)
    return _captured(matches[-1]) if matches else ""


def _captured(match: "Match[str]") -> str:
    """Return the matched text, widened where an open end cuts a number: 18.5 is never 18."""
    group = next((n for n, held in enumerate(match.groups(), 1) if held is not None), 0)
    start, end = match.span(group)
    text = match.string
    if end == match.end() and (tail := _NUMBER_TAIL.match(text, end)):
        end = tail.end()
    if start == match.start() and text[start : start + 1].isdecimal():
        head = _NUMBER_HEAD.search(text, max(0, start - 100), start)
        start = head.start() if head else start
    return text[start:end]


def _is_near(number: Decimal, expected: Decimal, tolerance: float, relative: float) -> bool:
    with decimal.localcontext(ARITHMETIC):
        margin = max(Decimal(str(tolerance)), Decimal(str(relative)) * abs(expected))
        return abs(number - expected) <= margin


def _where(pattern: str | None) -> str:
    return f" that matches '{pattern}'" if pattern else ""
