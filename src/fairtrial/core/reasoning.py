"""Separate a model's reasoning from its answer, where both arrive as one text."""

import re
from collections.abc import Iterator

from fairtrial.core.jsontext import from_json

# Each mark that opens reasoning, with the one that closes it, in lower case.
_CLOSED_BY = {
    **{f"<{tag}>": f"</{tag}>" for tag in ("think", "thinking", "thought", "reasoning")},
    "<seed:think>": "</seed:think>",
    "[think]": "[/think]",  # Magistral
    "◁think▷": "◁/think▷",  # Kimi
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|start_thinking|>": "<|end_thinking|>",  # Command
    "<|channel>thought": "<channel|>",  # Gemma
    "<|channel|>analysis<|message|>": "<|end|><|start|>assistant<|channel|>final<|message|>",
}
# These are also ordinary elements of an XML answer, so they count only at its start.
_ONLY_AT_THE_START = ("<thought>", "<reasoning>")
_MARK = re.compile(
    "|".join(map(re.escape, (*_CLOSED_BY, *_CLOSED_BY.values()))), re.IGNORECASE | re.ASCII
)
# The characters on either side of a mark that is being talked about: "the </think> tag".
_MENTIONED = re.compile(r""".?([`'"])\0\1|.?`\0|\w \0(?: [a-z]|[.,;:?])""", re.DOTALL)


def split_reasoning(text: str) -> tuple[str, str]:
    """Return the reasoning and the answer in a model's text.

    Reasoning is a block such as `<think>...</think>`, or all that precedes a lone closing tag,
    since many chat templates write the opening one themselves. A text that opens a block and
    never closes it was cut off, and has no answer. Tags in code or JSON are part of the answer.

    >>> split_reasoning("<think>Could be Nice. No.</think>Lyon")
    ('Could be Nice. No.', 'Lyon')
    """
    if not ("<" in text or "[" in text or "◁" in text) or not _MARK.search(text) or _is_json(text):
        return "", text
    thoughts: list[str] = []
    kept: list[str] = []
    done = 0
    for start, inside, end in _blocks(text):
        if start is None:  # A lone closing tag.
            thoughts += (*kept, text[done : inside.stop])
            kept = []
        else:
            thoughts.append(text[inside])
            kept.append(text[done:start])
        done = end
    if not thoughts:
        return "", text
    reasoning = "\n\n".join(filter(None, map(str.strip, thoughts)))
    return reasoning, "".join((*kept, text[done:])).strip()


def _blocks(text: str) -> Iterator[tuple[int | None, slice, int]]:
    """Yield the start, contents and end of each block. A lone closing tag has no start."""
    passed_over: set[str] = set()
    done = counted = fences = 0
    at_start = True
    for mark in _MARK.finditer(text):
        name, start = mark[0].lower(), mark.start()
        if start < done:
            continue
        between = text[counted:start]
        at_start = at_start and not between.strip()
        fences, counted = fences + between.count("```"), start
        around = f"{text[max(start - 2, 0) : start]}\0{text[mark.end() : mark.end() + 2]}"
        is_quoted = not at_start and bool(fences % 2 or _MENTIONED.match(around))
        if name not in _CLOSED_BY:
            if not is_quoted and name not in passed_over:
                yield None, slice(done, start), (done := mark.end())
                counted, at_start = done, True
            continue
        closing = _CLOSED_BY[name]
        may_open = at_start or not (is_quoted or name in _ONLY_AT_THE_START)
        end = None
        if may_open and (at_start or closing not in passed_over):
            end = re.compile(re.escape(closing), re.IGNORECASE).search(text, mark.end())
        if end:
            yield start, slice(mark.end(), end.start()), (done := end.end())
            counted = done
        elif at_start:
            yield start, slice(mark.end(), None), len(text)
            return
        elif not is_quoted:
            passed_over.add(closing)


def _is_json(text: str) -> bool:
    try:
        from_json(text)
    except ValueError:
        return False
    return True
