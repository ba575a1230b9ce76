"""Detect an agent that abandons its task."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from fairtrial.core.patterns import search
from fairtrial.core.trace import Message, Trace
from fairtrial.metrics.agent.events import check_patterns, missing, share
from fairtrial.metrics.definition import EvalContext, Item, metric, not_applicable

if TYPE_CHECKING:
    import regex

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


def _check(phrases: list[str] | None = None, unless: list[str] | None = None, **_: Any) -> None:
    check_patterns([*(phrases or []), *(unless or [])])


@metric(needs=("trace",), per_event=True, higher_is_better=False, check=_check, version=2)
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
    texts = [said for said in trace.messages if said.role == "assistant" and said.text.strip()]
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
