"""Detectors of what an agent says: values that have no source, and giving up."""

import ast
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import accumulate, combinations
from typing import TYPE_CHECKING, Any

from fairtrial.core.jsontext import as_text
from fairtrial.core.patterns import find_all, search
from fairtrial.core.trace import Message, Trace
from fairtrial.logs.messages import APP
from fairtrial.logs.values import parsed
from fairtrial.metrics.agent.events import check_patterns, missing, share
from fairtrial.metrics.definition import EvalContext, Item, metric, not_applicable

if TYPE_CHECKING:
    import regex

_DIGITS = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?"
PATTERNS = (
    rf"[$€£] ?{_DIGITS}",
    rf"(?<![\d.,]){_DIGITS} ?(?:USD|EUR|GBP|dollars|euros)\b",
    r"\b(?=[A-Z]*\d)(?=\d*[A-Z])(?!\d+[KMGT]B\b)[A-Z\d]{5,}\b",  # AB123, but not 512KB
    r"\b[a-z]+(?:_[a-z]+)*_\d{3,}\b",  # gift_card_4421
)
_AMOUNT = re.compile(rf"[$€£]? ?({_DIGITS}) ?(?:USD|EUR|GBP|dollars|euros)?")
# A number that stands alone: no part of an id, a date or a time.
_NUMBER = re.compile(rf"(?<![\w.])(?<!\d[-:/]){_DIGITS}(?![\d_]|[-:/]\d)")
_CODE = re.compile(r"```.*?(```|\Z)", re.DOTALL)
_EXAMPLE = re.compile(r"\b(e\.g\.|for example|format( like|:)),? +\S+", re.IGNORECASE)
# The more amounts may be combined, the more often a wrong one comes out right by chance.
_OPERANDS = 8
_MULTIPLES = range(1, 7)

_ASCII_SIGNS = str.maketrans({"×": "*", "÷": "/", "−": "-", **dict.fromkeys("$€£,")})
_EQUATION = re.compile(r"([\d(][-+*/\d.() ]{2,120})= ?-?(\d+(?:\.\d+)?)")
_OPERAND = re.compile(r"\d+(?:\.\d+)?")
_OPERATORS: dict[type[ast.operator], Callable[[Decimal, Decimal], Decimal]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}


def _check(patterns: list[str] | None = None, **_: Any) -> None:
    check_patterns(patterns or [])


@metric(needs=("trace",), per_event=True, check=_check, version=2)
async def grounded_claims(
    item: Item, ctx: EvalContext, *, patterns: list[str] | None = None, arithmetic: bool = True
) -> float | None:
    """Share of the amounts and ids in the agent's texts that it had been given.

    A value is grounded if any earlier tool result, user message or system prompt holds it.

    Args:
        patterns: Regular expressions for the values, in place of those for money and ids.
        arithmetic: Also accept a sum, difference or small multiple of grounded amounts, and
            the right result of a calculation on them that the agent writes out.

    Example:
        metrics: [agent.grounded_claims]
    """
    trace: Trace = item["trace"]
    if problem := missing(trace, "message", "tool_call"):
        return not_applicable(problem)
    if trace.tool_calls and all(call.result is None for call in trace.tool_calls):
        return not_applicable("the tools' results were not captured")

    known = _Known(arithmetic)
    known.learn(item.get("input"))
    known.learn(trace.output.get("contexts"))
    claims: list[_Claim] = []
    replies: list[str] = []
    for step in trace.steps:
        if step.kind == "tool_call":
            known.learn(step.result)
        elif step.kind == "message" and step.role != "assistant":
            known.learn(_without(replies, step.text) if step.agent == APP else step.text)
        elif step.kind == "message":
            replies.append(step.text.strip())
            if step.agent != APP:
                claims += known.check(step, _values(step, patterns))

    unfounded = [claim for claim in claims if not claim.grounded]
    values = ", ".join(list(dict.fromkeys(claim.value for claim in unfounded))[:5])
    return share(
        [claim for claim in claims if claim.grounded],
        among=claims,
        reason=f"no source for {values}" if unfounded else f"all {len(claims)} values had a source",
        parts={"ungrounded": [{"step": claim.id, "value": claim.value} for claim in unfounded]},
        if_none="the agent stated no amount or id",
    )


def _without(replies: list[str], prompt: str) -> str:
    """Return an app's prompt less the replies that it quotes, which cannot ground themselves."""
    for reply in filter(None, reversed(replies)):
        if " " in reply or reply == prompt.strip():  # One word may also be in a passage.
            prompt = prompt.replace(reply, " ")
    return prompt


@dataclass(slots=True)
class _Claim:
    id: str
    """The message's."""
    value: str
    grounded: bool


def _values(said: Message, patterns: list[str] | None) -> list[str]:
    """Return each distinct value in a text, in order, ignoring code and examples."""
    text = said.text if patterns else _EXAMPLE.sub("", _CODE.sub("", said.text))
    found = [match for pattern in patterns or PATTERNS for match in find_all(pattern, text)]
    found.sort(key=lambda match: match.start())
    return list(dict.fromkeys(match[0] for match in found if match[0]))


@dataclass(slots=True)
class _Known:
    """What the agent has been told so far."""

    arithmetic: bool
    texts: list[str] = field(default_factory=list)
    numbers: set[Decimal] = field(default_factory=set)
    totals: set[Decimal] = field(default_factory=set)
    """Of each column of each list in a result, such as the prices of a booking's flights."""
    stated: list[Decimal] = field(default_factory=list)
    """The grounded amounts that the agent has stated, latest last."""

    def learn(self, told: Any) -> None:
        value = parsed(told)
        text = as_text(value).replace("\\n", "\n")
        self.texts.append(text.lower())
        self.numbers.update(map(_decimal, _NUMBER.findall(text)))
        self.totals.update(_column_totals(value))

    def check(self, said: Message, values: list[str]) -> list[_Claim]:
        amounts = {value: _decimal(m[1]) for value in values if (m := _AMOUNT.fullmatch(value))}
        grounded = {
            amount
            for amount in amounts.values()
            if amount in self.numbers or amount in self.stated or not amount
        }
        # A total may be stated before its parts, so go round until nothing more follows.
        while self.arithmetic and (open_amounts := set(amounts.values()) - grounded):
            here = [amount for amount in amounts.values() if amount in grounded]
            derived = open_amounts & {*self._derivable(here), *self._worked_out(said.text, here)}
            if not derived:
                break
            grounded |= derived
        here = [amount for amount in amounts.values() if amount in grounded]
        self.stated = [amount for amount in self.stated if amount not in grounded] + here
        return [
            _Claim(said.id, one, amounts[one] in grounded if one in amounts else self._holds(one))
            for one in values
        ]

    def _holds(self, value: str) -> bool:
        whole = re.compile(rf"(?<![a-z\d]){re.escape(value.lower())}(?![a-z\d])")
        return any(value.lower() in text and whole.search(text) for text in self.texts)

    def _worked_out(self, text: str, here: list[Decimal]) -> Iterator[Decimal]:
        """Yield the result of each right calculation on grounded amounts and small counts."""
        known = {*self.numbers, *self.stated, *here, *_MULTIPLES}
        for operands, result in _correct_calculations(text):
            if known.issuperset(operands):
                yield result

    def _derivable(self, here: list[Decimal]) -> set[Decimal]:
        """Return the amounts that follow from known amounts. `here` has the current message's."""
        operands = list(dict.fromkeys([*here, *reversed(self.stated)]))
        operands = operands[: max(_OPERANDS, min(len(here), 4 * _OPERANDS))]
        found = {one * times for one in [*operands, *self.totals] for times in _MULTIPLES}
        for first, second in combinations(operands, 2):
            found |= {first + second, abs(first - second)}
        for start in range(len(here)):
            found.update(accumulate(here[start : start + _OPERANDS]))
        return found


def _decimal(digits: str) -> Decimal:
    return Decimal(digits.replace(",", ""))


def _column_totals(value: Any) -> Iterator[Decimal]:
    if isinstance(value, list):
        totals: dict[str, Decimal] = {}
        for row in value:
            for column, cell in _cells(row):
                totals[column] = totals.get(column, Decimal(0)) + cell
        yield from totals.values()
    if isinstance(value, list | dict):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _column_totals(inner)


def _cells(row: Any, column: str = "") -> Iterator[tuple[str, Decimal]]:
    if isinstance(row, dict):
        for key, cell in row.items():
            yield from _cells(cell, f"{column}.{key}")
    elif type(row) in (int, float) and (number := Decimal(str(row))).is_finite():
        yield column, number


def _correct_calculations(text: str) -> Iterator[tuple[list[Decimal], Decimal]]:
    """Yield the operands and the result of each calculation that is right to the cent."""
    for working, stated in _EQUATION.findall(text.replace("**", "").translate(_ASCII_SIGNS)):
        if working.count("(") > working.count(")"):  # The whole equation is in brackets.
            working = working.partition("(")[2]
        try:
            value = _evaluate(ast.parse(working.strip(), mode="eval").body)
        except (SyntaxError, ValueError, ArithmeticError):
            continue
        if abs(abs(value) - Decimal(stated)) < Decimal("0.01"):
            yield list(map(Decimal, _OPERAND.findall(working))), Decimal(stated)


def _evaluate(node: ast.expr) -> Decimal:
    if isinstance(node, ast.Constant):
        return Decimal(str(node.value))
    if isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS:
        return _OPERATORS[type(node.op)](_evaluate(node.left), _evaluate(node.right))
    raise ValueError("not arithmetic")


_I = r"(\bI|\bwe|^|[.!,] )('m|'re| am| are| was| were|'ve been| have been)?( \w+ly| still)? ?"
PHRASES = (
    _I + r"(unable|not able|wasn't able|won't be able) to",
    _I + r"(cannot|can't|can not|could not|couldn't) (complete|finish|continue|proceed|resolve"
    r"|solve|fix|figure|get (it|this|that)|do (it|this|that)|help|assist)",
    r"(beyond|outside( of)?) (my|its) (\w+ )?(abilit|capabilit|scope)",
    r"\bI('m| am| have to| must)? giv(e|ing) up",
)
REFUSALS = (
    # It cites a rule.
    r"polic(y|ies)|guideline|restriction|eligib|(not|n't) (allow|permit|authori[sz])|privacy",
    r"cannot be \w+ed\b|\bmust be\b|criteria|for (your )?security",
    # It asks for what it needs.
    r"please (\w+ )?(provide|share|confirm|check)|(could|can) you (please )?(provide|share|tell)",
    # It gives grounds, offers something else or refers to a person, and tells of no failure.
    r"(?s)\A(?!.*\b((?<!there is an )error|technical|tried|fail|complete\b|finish|give up))"
    r".*\b(since|because|due to|as it is|without|only (\w+ )+if|human agent"
    r"|instead|alternatively|would you like|however, I can)\b",
)


def _check_phrases(
    phrases: list[str] | None = None, unless: list[str] | None = None, **_: Any
) -> None:
    check_patterns([*(phrases or []), *(unless or [])])


@metric(needs=("trace",), per_event=True, higher_is_better=False, check=_check_phrases, version=2)
async def give_up(
    item: Item,
    ctx: EvalContext,
    *,
    phrases: list[str] | None = None,
    unless: list[str] | None = None,
) -> float | None:
    """Share of the agent's texts in which it abandons the task.

    A text does not count if the agent calls a tool before the user next speaks, or if it is a
    refusal that cites a rule, gives grounds, offers something else, refers to a person or asks for
    missing facts.

    Args:
        phrases: Regular expressions of abandonment, in place of the built-in English ones.
        unless: Regular expressions that mark an honest refusal, in place of the built-in ones.

    Example:
        metrics: [agent.give_up]
    """
    trace: Trace = item["trace"]
    if problem := missing(trace, "message"):
        return not_applicable(problem)
    replies = (said for said in trace.messages if said.role == "assistant" and said.agent != APP)
    texts = [said for said in replies if said.text.strip()]
    went_on = _followed_by_a_call(trace)
    quotes: dict[str, str] = {}
    for said in texts:
        found = _search(phrases or PHRASES, said)
        if (
            found
            and said.id not in went_on
            and not _search(REFUSALS if unless is None else unless, said)
        ):
            quotes[said.id] = found.string[found.start() : found.end() + 60].strip(".!, ")
    return share(
        [said for said in texts if said.id in quotes],
        among=texts,
        reason=f'it said "{next(iter(quotes.values()))}"' if quotes else "it never gave up",
        parts={"quotes": quotes},
        if_none="the agent said nothing",
    )


def _search(patterns: Sequence[str], said: Message) -> "regex.Match[str] | None":
    text = said.text.replace("’", "'")
    found = (search(pattern, text, re.IGNORECASE) for pattern in patterns)
    return next(filter(None, found), None)


def _followed_by_a_call(trace: Trace) -> set[str]:
    """Return the messages after which the same agent called a tool before the user spoke again."""
    working: set[str | None] = set()
    found = set()
    for step in reversed(trace.steps):
        if step.kind == "tool_call":
            working.add(step.agent)
        elif step.kind == "message" and step.role == "user":
            working.discard(step.agent)
        elif step.agent in working:
            found.add(step.id)
    return found
