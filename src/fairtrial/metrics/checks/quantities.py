"""Find the numbers in a text, and tell a value from a part of an expression."""

import decimal
import re
import unicodedata
from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple

# Only fractions and differences are rounded, and a difference never rounds to zero.
ARITHMETIC = decimal.Context(prec=60, Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN)

SCALES = {
    **dict.fromkeys(("hundred", "百"), 100),
    **dict.fromkeys(("thousand", "千"), 10**3),
    **dict.fromkeys("万萬만", 10**4),
    **dict.fromkeys("亿億억", 10**8),
    **dict.fromkeys(("billion", "bn"), 10**9),
    "dozen": 12,
    "lakh": 10**5,
    "million": 10**6,
    "crore": 10**7,
    "trillion": 10**12,
}
_SCALE = rf"(?i:{'|'.join(SCALES)})s?(?![A-Za-z米克瓦卡])"  # 千米 and 千克 are units.
_SCALE_LETTERS = {"k": 10**3, "m": 10**6, "b": 10**9}

_CURRENCY = r"(?:(?:US|[AC])?\$|[€£¥₹₩₽]|USD|EUR|GBP|INR|Rs\.?)"
_GAP = "[ _'’\u00a0\u2009\u202f]"
_NUMBER = re.compile(
    rf"""
    (?= [^a-z\s] )                                # Only for speed: most of a text is neither.
    (?: (?<![A-Za-z\d)}}%^-]) (?P<minus>[-−–]) )? # Not the dash of 10-12 or COVID-19.
    (?: (?P<currency>{_CURRENCY}) [ ]? (?P<late_minus>[-−–])?
      | (?<![A-Za-z\d^]) (?<!\^[{{-]) (?<!\^\{{-) (?<![A-Za-z]_) (?<!_\{{) )  # Not CO2 or m^2.
    (?: (?P<whole>\d{{1,3}}) [ ] (?=\d{{1,3}}/[1-9]) )?
    (?: 10\^\{{? (?P<bare_power>[-−+]?\d{{1,9}}) (?![\d.^]\d) (?!\d) \}}?
      | (?P<digits>
            [1-9]\d{{0,2}} (?:{_GAP}\d{{3}})+ (?!\d) (?:[.,]\d+)?
          | \d+ (?:[.,]\d+)*
          | (?<![\w.]) \.\d+ )
        (?: (?: [eE] | [ ]* [x×*·⋅] [ ]* 10\^[{{(]? ) (?P<power>[-−+]?\d{{1,9}}) (?!\.?\d) [}})]?
          | (?: / | [ ]/[ ] ) (?P<divisor>[1-9]\d*) (?![.,/]?\d) )? )
    (?: (?P<scales> (?: [ ]? {_SCALE} ){{1,3}} )
      | (?P<scale_letter> (?(currency) [kKmMbB] | k ) ) (?![\w$]) )?
    """,
    re.VERBOSE,
)
_PLAIN = re.compile(r"\d*+(?:\.\d+)?")
_COMMAS_GROUP = re.compile(r"[1-9]\d{0,2}(?:(?:,\d{3})+|(?:,\d\d)+,\d{3})(?:\.\d+)?")
_COMMA_IS_POINT = re.compile(r"\d+,\d+|[1-9]\d{0,2}(?:\.\d{3})+(?:,\d+)?")

_NEARBY = 30
_OPERAND = r"(?:[\d)}π]|(?<![A-Za-z'’])[A-Za-z])"
_VARIABLE = r"(?:(?:abc?|xyz?|[abcefijnpqruvwxyz])(?![\w.'’/-]\w|\w)|[πθ√∞]|pi\b|sqrt|\\[A-Za-z])"
_AFTER_AN_OPERATOR = re.compile(
    rf"""(?:
      (?: [√∛±∓×÷^≤≥≠π] | \\[A-Za-z]+ (?:\[\d\])? | \}}\{{ | [<>!]= | [\w)] [ ]? [<>]
        | \b(?:sqrt|log|ln|exp|sin|cos|tan|not) | (?<![A-Za-z])[a-z]\(
        | {_OPERAND} (?: [+/·] | \*\*? | [ ][-−+*/·][ ] ) | (?<!\w)[a-z][-−] | [)}}][-−]
        | \d [ ]? or | \d [ ]? {_SCALE}
      ) [ $({{]*
      | \d: | \d[ ]x[ ]
    )\Z""",
    re.VERBOSE,
)
_BEFORE_AN_OPERATOR = re.compile(
    rf"""
      \^ | :\d | \([-\w]\W | [ ]* (?: [√π×÷±∓≤≥≠] | \\[A-Za-z] | (?:pi|sqrt)\b )
    | (?! x[ ](?:\w+er|more|less|as)\b | [ap]\.?m\b | p\b ) {_VARIABLE} | [ ][xyz](?![\w-])
    | (?: [-−+*/·<>] | [ ][-−+*/·<>]=?[ ] ) \(? (?: {_VARIABLE} (?![ ][a-z]{{2}}) )
    | (?: [+*/·<>] | [ ][-−+*/·<>]=?[ ] ) [($]? \d
    | \$? [ ]or[ ] \$? -? \d | [ ]*,[ ]* [-+]? (?:∞|\\infty) | [ ](?:squared|cubed|factorial)\b
    """,
    re.VERBOSE,
)
_IN_A_TUPLE = re.compile(r"(?:[\d∞π}]|\\infty|\\pi|[(\[][a-z]) *, *\Z")
_CLOSES_A_TUPLE = re.compile(r" *\\?[)\]}]")

_SUPERSCRIPTS = re.compile("[⁻⁺]?[⁰¹²³⁴-⁹]+")
_ON_THE_LINE = str.maketrans("⁻⁺⁰¹²³⁴⁵⁶⁷⁸⁹", "-+0123456789")
_VULGAR_FRACTION = re.compile(r"(?:(?<=\d)( ?))?([¼-¾⅐-⅞])")
_FRACTION_PART = r"\s*(?:\{\s*(-?[\d.]+)\s*\}|(\d))"
_LATEX_FRACTION = re.compile(rf"(?:(?<=\d)( ?))?\\[cdt]?frac{_FRACTION_PART}{_FRACTION_PART}")
_LATEX_TEXT = re.compile(
    r"\\(?:text\w*|math(?:rm|bf|it)|mbox|boldsymbol|bm)\s*\{((?:[^{}]|\{[^{}]*\})*+)\}"
)
_LATEX_SIGNS = {
    **dict.fromkeys((r"\!", r"\left", r"\right", r"\displaystyle"), ""),
    **dict.fromkeys((r"\,", r"\;", r"\:", "\\ ", r"\quad", r"\qquad", "\\\\"), " "),
    **dict.fromkeys((r"\(", r"\)", r"\[", r"\]", r"\therefore", r"\checkmark"), " "),
    **dict.fromkeys((r"\to", r"\rightarrow", r"\Rightarrow", r"\implies"), "→"),
    **dict.fromkeys((r"^\circ", r"^{\circ}", r"\degree"), "°"),
    r"\approx": "≈",
    r"\sim": "~",
    r"\times": "×",
    r"\cdot": "·",
    r"\%": "%",
    r"\$": "$",
    r"\mu": "µ",
    r"\Omega": "Ω",
    "{,}": ",",
}
_LATEX_SIGN = re.compile(r"\^\\circ|\^\{\\circ\}|\{,\}|\\(?:[A-Za-z]+|.)")
# Tags, the edges of LaTeX's displays, and GSM8K's notes for a calculator.
_MARKUP = re.compile(r"</?[A-Za-z]\w*>|\\(?:begin|end)\{(?:align|equation)\w*\*?\}|<<[^<>\n]*>>")


class Quantity(NamedTuple):
    """A number, and where it is in its text."""

    value: Decimal
    start: int
    end: int
    stands_alone: bool
    """False for the 2 of `√2`, `x > 2`, `(1, 2)` or `1:2`."""
    ends_a_list: bool
    """True for the 3 of `1,2,3`."""


def without_markup(text: str) -> str:
    """Return the text with LaTeX's and Unicode's ways of writing numbers in plain characters."""
    if not text.isascii():
        text = _VULGAR_FRACTION.sub(_plain_fraction, plain_powers(text)).replace("⁄", "/")
    if "\\" in text or "{" in text:
        text = text.replace(",\\! ", ",")
        text = _LATEX_SIGN.sub(lambda found: _LATEX_SIGNS.get(found[0], found[0]), text)
        text = _LATEX_FRACTION.sub(_plain_latex_fraction, _LATEX_TEXT.sub(r"\1", text))
    return _MARKUP.sub(" ", text) if "<" in text or "\\" in text else text


def plain_powers(text: str) -> str:
    """Return the text with `10⁻⁸` as `10^{-8}`."""
    return _SUPERSCRIPTS.sub(lambda found: f"^{{{found[0].translate(_ON_THE_LINE)}}}", text)


def quantities(text: str) -> Iterator[Quantity]:
    """Yield each number of a text that is `without_markup`, from the last to the first."""
    for match in reversed(list(_NUMBER.finditer(text))):
        if found := _quantity(match):
            yield found


def quantity_at(text: str, start: int) -> Quantity | None:
    """Return the number that starts at this position, if one does."""
    match = _NUMBER.match(text, start)
    return _quantity(match) if match else None


def _plain_fraction(found: re.Match[str]) -> str:
    return " " * (found[1] is not None) + unicodedata.normalize("NFKC", found[2])


def _plain_latex_fraction(found: re.Match[str]) -> str:
    return " " * (found[1] is not None) + f"{found[2] or found[3]}/{found[4] or found[5]}"


def _quantity(match: re.Match[str]) -> Quantity | None:
    if (value := _value(match)) is None:
        return None
    text, (start, end) = match.string, match.span()
    before = text[max(0, start - _NEARBY) : start]
    digits = re.sub(_GAP, "", match["digits"] or "")
    has_comma = "," in digits and not _COMMAS_GROUP.fullmatch(digits)
    ends_a_list = has_comma and not _COMMA_IS_POINT.fullmatch(digits)
    follows_an_item = _IN_A_TUPLE.search(before) or (has_comma and before.endswith(("(", "[", "{")))
    is_a_part = (
        _AFTER_AN_OPERATOR.search(before)
        or _BEFORE_AN_OPERATOR.match(text, end)
        or (follows_an_item and _CLOSES_A_TUPLE.match(text, end))
    )
    return Quantity(value, start, end, not is_a_part, ends_a_list)


def _value(match: re.Match[str]) -> Decimal | None:
    """Return `None` for digits that make no number, such as the version 1.2.3."""
    digits = match["digits"] or "1"
    is_negative = bool(match["minus"] or match["late_minus"])
    if not digits.isdecimal():
        digits = re.sub(_GAP, "", digits)
        if _COMMAS_GROUP.fullmatch(digits):
            digits = digits.replace(",", "")
        elif not _PLAIN.fullmatch(digits) and _COMMA_IS_POINT.fullmatch(digits):
            digits = digits.replace(".", "").replace(",", ".")
        elif "," in digits:  # A list, such as 1,2,3.
            is_negative, digits = False, digits.rpartition(",")[2]
        if digits.count(".") > 1:
            return None
    power = (match["power"] or match["bare_power"] or "0").replace("−", "-")
    number = Decimal(f"{digits}e{power}")
    if match["divisor"]:
        divisor = Decimal(match["divisor"])
        number = ARITHMETIC.divide(
            ARITHMETIC.fma(int(match["whole"] or 0), divisor, number), divisor
        )
    for word in re.findall(_SCALE, match["scales"]) if match["scales"] else ():
        number = ARITHMETIC.multiply(number, SCALES[word.casefold().removesuffix("s")])
    if letter := match["scale_letter"]:
        number = ARITHMETIC.multiply(number, _SCALE_LETTERS[letter.casefold()])
    return number.copy_negate() if is_negative else number
