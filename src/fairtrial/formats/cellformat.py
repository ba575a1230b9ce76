"""Write a spreadsheet's number, date or boolean as its number format shows it."""

import calendar
import datetime
import re
from decimal import ROUND_HALF_UP, Context, Decimal
from fractions import Fraction
from typing import Any

from fairtrial.core.errors import InputError

_TOKEN = re.compile(
    r'"[^"]*"|\[[^\]]*\]|[\\_*].|general|am/pm|a/p|e[+-]|y+|m+|d+|h+|s+|.', re.IGNORECASE
)
_DIGITS = ("0", "#", "?")
_EXACT = Context(prec=700, rounding=ROUND_HALF_UP)
# These follow the settings of whichever machine shows them, so they are written as ISO 8601.
_LOCAL_FORMATS = {"mm-dd-yy": "yyyy-mm-dd", "m/d/yy h:mm": "yyyy-mm-dd hh:mm"}
_DAY_ZERO = datetime.datetime(1899, 12, 31)


def shown(value: Any, number_format: str | None) -> str:
    """The text of a cell, in English conventions. A format we cannot follow is an error."""
    if isinstance(value, bool):
        return "TRUE" if value else "FALSE"
    code = number_format or "General"
    sections: list[list[str]] = [[]]
    for token in _TOKEN.findall(_LOCAL_FORMATS.get(code, code)):
        if token == ";":
            sections.append([])
        elif token.startswith(("[<", "[>", "[=")):
            raise _unsupported(code)
        else:
            sections[-1].append(token)
    if not isinstance(value, int | float):
        return _moment(value, sections[0]).strip()

    number = Decimal(value if isinstance(value, int) else f"{value:.15g}")
    if number < 0 and len(sections) > 1 and sections[1] != ["@"]:
        return _number(-number, sections[1], code).strip()
    tokens = sections[2] if number == 0 and len(sections) > 2 else sections[0]
    text = _number(abs(number), tokens, code).strip()
    return f"-{text}" if number < 0 and re.search("[1-9]", text) else text


def _number(number: Decimal, tokens: list[str], code: str) -> str:
    places = [index for index, token in enumerate(tokens) if token in _DIGITS]
    if not places:
        general = f"{number.normalize(_EXACT):f}"
        return "".join(general if t.lower() in ("general", "@") else _literal(t) for t in tokens)
    start = places[0] - (tokens[places[0] - 1 : places[0]] == ["."])
    end = places[-1] + 1
    number *= 100 ** tokens.count("%")
    if "/" in tokens[start : end + 1]:
        return _fraction(number, "".join(map(_literal, tokens)), code)
    while tokens[end : end + 1] == [","]:  # Each comma after the digits stands for a thousand.
        number /= 1000
        tokens = tokens[:end] + tokens[end + 1 :]

    middle = tokens[start:end]
    mark = next((i for i, token in enumerate(middle) if token.lower() in ("e+", "e-")), None)
    if mark is None:
        digits = _fixed(number, middle)
    else:
        digits = _scientific(number, middle[:mark], middle[mark], len(middle) - mark - 1)
    return "".join([*map(_literal, tokens[:start]), digits, *map(_literal, tokens[end:])])


def _fixed(number: Decimal, tokens: list[str]) -> str:
    point = tokens.index(".") if "." in tokens else len(tokens)
    before, after = tokens[:point], [token for token in tokens[point:] if token in _DIGITS]
    rounded = number.quantize(Decimal(1).scaleb(-len(after)), context=_EXACT)
    whole, _, decimals = f"{rounded:f}".partition(".")
    whole = whole.lstrip("0").zfill(before.count("0"))
    decimals = decimals.rstrip("0").ljust(after.count("0"), "0")
    if "," in before:
        whole = re.sub(r"\B(?=(\d{3})+$)", ",", whole)
    else:  # The digits fill their places from the right, around any text such as `000-0000`.
        left, filled = whole, ""
        for token in reversed(before):
            if token in _DIGITS:
                left, filled = left[:-1], left[-1:] + filled
            else:
                filled = _literal(token) + filled
        whole = left + filled
    return f"{whole}.{decimals}" if "." in tokens else whole


def _scientific(number: Decimal, mantissa: list[str], mark: str, width: int) -> str:
    step = max(1, len("".join(mantissa).partition(".")[0]))
    exponent = number.adjusted() // step * step if number else 0
    if Decimal(_fixed(number.scaleb(-exponent), mantissa).replace(",", "") or 0) >= 10**step:
        exponent += step
    sign = "-" if exponent < 0 else mark[1].strip("-")
    return f"{_fixed(number.scaleb(-exponent), mantissa)}{mark[0]}{sign}{abs(exponent):0{width}}"


def _fraction(number: Decimal, pattern: str, code: str) -> str:
    form = re.fullmatch(r"\s*([#0] +)?[?#0]+/([?#]+|[1-9]\d*)\s*", pattern)
    if not form:
        raise _unsupported(code)
    if form[2].isdigit():
        bottom = int(form[2])
        top = int((number * bottom).to_integral_value(ROUND_HALF_UP))
    else:
        top, bottom = Fraction(number).limit_denominator(10 ** len(form[2]) - 1).as_integer_ratio()
    if not form[1]:
        return f"{top}/{bottom}"
    whole, top = divmod(top, bottom)
    return f"{whole or ''} {top}/{bottom}" if top else str(whole)


def _moment(value: Any, tokens: list[str]) -> str:
    if isinstance(value, datetime.timedelta):
        moment = _DAY_ZERO + abs(value)
    elif isinstance(value, datetime.time):
        moment = datetime.datetime.combine(_DAY_ZERO, value)
    elif isinstance(value, datetime.datetime):
        moment = value
    else:
        moment = datetime.datetime.combine(value, datetime.time())
    lowered = [token.lower() for token in tokens]
    units = [(i, token.strip("[")[0]) for i, token in enumerate(lowered) if _is_unit(token)]
    if not units:
        return str(value)
    if "0" not in tokens:
        moment += datetime.timedelta(milliseconds=500)

    parts = _date_parts(moment, twelve_hours="am/pm" in lowered or "a/p" in lowered)
    texts = [parts.get(low, _literal(token)) for low, token in zip(lowered, tokens, strict=True)]
    for at, (index, _) in enumerate(units):  # An `m` beside hours or seconds is minutes.
        before = units[at - 1][1] if at else ""
        after = units[at + 1][1] if at + 1 < len(units) else ""
        if lowered[index] in ("m", "mm") and (before == "h" or after == "s"):
            texts[index] = str(moment.minute).zfill(len(lowered[index]))
    decimals = iter(f"{moment.microsecond:06}")
    text = "".join(
        next(decimals, "0") if t == "0" else x for t, x in zip(tokens, texts, strict=True)
    )
    return f"-{text}" if isinstance(value, datetime.timedelta) and value.days < 0 else text


def _is_unit(token: str) -> bool:
    return bool(re.fullmatch(r"y+|m+|d+|h+|s+|\[(h+|m+|s+)\]", token))


def _date_parts(moment: datetime.datetime, *, twelve_hours: bool) -> dict[str, str]:
    elapsed = int((moment - _DAY_ZERO).total_seconds())
    hour = (moment.hour - 1) % 12 + 1 if twelve_hours else moment.hour
    month, weekday = calendar.month_name[moment.month], calendar.day_name[moment.weekday()]
    parts = {"yyyy": str(moment.year), "yy": f"{moment.year % 100:02}"}
    parts |= {"mmm": month[:3], "mmmm": month, "mmmmm": month[0]}
    parts |= {"ddd": weekday[:3], "dddd": weekday}
    parts |= {"am/pm": "AM" if moment.hour < 12 else "PM", "a/p": "A" if moment.hour < 12 else "P"}
    for unit, count in {"m": moment.month, "d": moment.day, "h": hour, "s": moment.second}.items():
        parts |= {unit: str(count), unit * 2: f"{count:02}"}
    for unit, count in {"h": elapsed // 3600, "m": elapsed // 60, "s": elapsed}.items():
        parts |= {f"[{unit}]": str(count), f"[{unit * 2}]": f"{count:02}"}
    return parts


def _literal(token: str) -> str:
    """What a token that is not a digit or a unit shows: nothing, for padding and colours."""
    if token.startswith("[$"):
        return token[2:-1].partition("-")[0]
    if token.startswith(("[", "_", "*")):
        return ""
    return token[1:-1] if token.startswith('"') else token.removeprefix("\\")


def _unsupported(code: str) -> InputError:
    return InputError(f"has the number format {code}, which is not supported. Format it as text.")
