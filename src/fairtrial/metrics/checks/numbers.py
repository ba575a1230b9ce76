"""Read the final number of a text, and compare it with the reference's."""

import decimal
import math
import re
from decimal import Decimal
from typing import Annotated, Any

from pydantic import BeforeValidator

from fairtrial.core.errors import InputError
from fairtrial.core.score import Reading
from fairtrial.metrics.checks.matching import NO_REFERENCE, acceptable, compiled, plain, shown
from fairtrial.metrics.context import EvalContext
from fairtrial.metrics.definition import Item, metric
from fairtrial.metrics.notes import not_applicable

_CURRENCY = r"(?:\\?[$€£¥₹₩₽]|USD|EUR|GBP|INR|Rs\.?)"
_GAP = "[ _'’\u00a0\u2009\u202f]"
_NUMBER = re.compile(
    rf"""
    (?= [^a-z\s] )                                # Only for speed: most of a text is neither.
    (?: (?<![A-Za-z\d)%^-]) (?P<minus>[-−–]) )?   # Not the dash of 10-12 or COVID-19.
    (?: {_CURRENCY} [ ]? (?P<late_minus>[-−–])?
      | (?<![A-Za-z\d^]) (?<!\^[{{-]) )           # Not the 2 of CO2 or m^2.
    (?P<digits>
        [1-9]\d{{0,2}} (?:{_GAP}\d{{3}})+ (?!\d) (?:[.,]\d+)?
      | \d+ (?:[.,]\d+)*
      | (?<![\w.]) \.\d+ )
    (?: (?: [eE] | [ ]? (?:[x×*·]|\\times) [ ]? 10\^\{{? ) (?P<power>[-−+]?\d{{1,9}}) (?!\d) \}}?
      | / (?P<divisor>[1-9]\d*) (?![.,/]?\d) )?
    """,
    re.VERBOSE,
)
_PLAIN = re.compile(r"\d*+(?:\.\d+)?")
_COMMAS_GROUP = re.compile(r"[1-9]\d{0,2}(?:(?:,\d{3})+|(?:,\d\d)+,\d{3})(?:\.\d+)?")
_COMMA_IS_POINT = re.compile(r"\d+,\d+|[1-9]\d{0,2}(?:\.\d{3})+(?:,\d+)?")
_NUMBER_HEAD = re.compile(r"(?:(?<![\w)])[-−])?(?:\d++[.,]?)*+\Z")
_NUMBER_TAIL = re.compile(r"(?<=\d)(?:[.,]?\d)+")
_LATEX_FRACTION = re.compile(r"\\[dt]?frac\{(-?\d+)\}\{(\d+)\}")
_ORNAMENTS = " .%$€£¥₹₩₽+"

# Only fractions and differences are rounded, and a difference never rounds to zero.
_ARITHMETIC = decimal.Context(prec=60, Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN)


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


@metric(needs=("answer", "reference"), check=_check)
async def numeric(
    item: Item,
    ctx: EvalContext,
    *,
    tolerance: Margin = 0,
    relative: Margin = 0,
    pattern: str | None = None,
) -> float | None:
    """Whether the answer's final number is the reference's.

    It reads signs, currency, thousands separators, decimals, fractions and exponents, and is
    exact at any size. `1,234` is 1234 and `1,5` is 1.5; `50%` is 50; words such as `two` and
    `million` are not read. An answer with no number scores 0; a reference with none is an error.

    Args:
        tolerance: The largest difference that passes.
        relative: The same, as a share of the reference: 0.01 is 1%. Either margin is enough.
        pattern: A regular expression whose last match (its group, if it has one) holds the
            number, in answer and reference alike. A reference that is only a number needs no
            match. A match that stops inside a number takes all of it, so 18.5 is never 18.
    """
    references = acceptable(item.get("reference"))
    if not references:
        return not_applicable(NO_REFERENCE)
    expected = _expected(references, pattern)
    number = _final_number(plain(item.get("answer")), pattern)
    if number is None:
        return Reading(0, f"the answer has no number{_where(pattern)}")
    if number in expected:
        return 1.0
    if tolerance or relative:
        _check(tolerance=tolerance, relative=relative)
        if any(_is_near(number, one, tolerance, relative) for one in expected):
            return 1.0
    wanted = " or ".join(map(_written, expected[:3]))
    return Reading(0, f"expected {wanted}, got {_written(number)}")


def _expected(references: list[Any], pattern: str | None) -> list[Decimal]:
    numbers = []
    for text in map(plain, references):
        is_bare = pattern is not None and _NUMBER.fullmatch(text.rstrip(_ORNAMENTS).lstrip("+"))
        number = _final_number(text, None if is_bare else pattern)
        if number is not None:
            numbers.append(number)
    if not numbers:
        raise InputError(
            f"the reference {shown(references[0])} has no number{_where(pattern)}. "
            f"Correct it{' or the pattern' if pattern else ', or use another metric'}."
        )
    return numbers


def _final_number(text: str, pattern: str | None) -> Decimal | None:
    if pattern is not None:
        matches = list(compiled(pattern).finditer(text))
        if not matches:
            return None
        text = _captured(matches[-1])
    if "\\" in text or "{" in text:
        text = _LATEX_FRACTION.sub(r"\1/\2", text).replace("{,}", ",").replace("\\,", " ")
    for line in reversed(text.splitlines()):  # So that a long working is not searched at all.
        for match in reversed(list(_NUMBER.finditer(line))):
            if (number := _value(match)) is not None:
                return number
    return None


def _captured(match: re.Match[str]) -> str:
    """What the match holds, widened where its open end cuts a number: 18.5 is never 18."""
    group = next((n for n, held in enumerate(match.groups(), 1) if held is not None), 0)
    start, end = match.span(group)
    text = match.string
    if end == match.end() and (tail := _NUMBER_TAIL.match(text, end)):
        end = tail.end()
    if start == match.start() and text[start : start + 1].isdecimal():
        head = _NUMBER_HEAD.search(text, max(0, start - 100), start)
        start = head.start() if head else start
    return text[start:end]


def _value(match: re.Match[str]) -> Decimal | None:
    """`None` for digits that make no number, such as the version 1.2.3."""
    digits = match["digits"]
    sign = "-" if match["minus"] or match["late_minus"] else ""
    if not digits.isdecimal():
        digits = re.sub(_GAP, "", digits)
        if _COMMAS_GROUP.fullmatch(digits):
            digits = digits.replace(",", "")
        elif not _PLAIN.fullmatch(digits) and _COMMA_IS_POINT.fullmatch(digits):
            digits = digits.replace(".", "").replace(",", ".")
        elif "," in digits:  # A list, such as 1,2,3.
            sign, digits = "", digits.rpartition(",")[2]
        if digits.count(".") > 1:
            return None
    power = (match["power"] or "0").replace("−", "-")
    number = Decimal(f"{sign}{digits}e{power}")
    return _ARITHMETIC.divide(number, Decimal(match["divisor"])) if match["divisor"] else number


def _is_near(number: Decimal, expected: Decimal, tolerance: float, relative: float) -> bool:
    with decimal.localcontext(_ARITHMETIC):
        margin = max(Decimal(str(tolerance)), Decimal(str(relative)) * abs(expected))
        return abs(number - expected) <= margin


def _written(number: Decimal) -> str:
    return f"{number:.40g}"


def _where(pattern: str | None) -> str:
    return f" that matches '{pattern}'" if pattern else ""
