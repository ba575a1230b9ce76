"""Find the one JSON object that a judge means, among fences, thinking and prose."""

import json
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from fairtrial.core.errors import JudgeError

_LANDMARK = re.compile(
    r'\{(?=\s*["}])|<(?P<closes>/)?(?P<tag>think|thinking|thought|reasoning)>', re.IGNORECASE
)
# Judges write LaTeX in their reasons without doubling its backslashes. Most of those are no JSON
# escape at all. The rest would be read as control characters: no reason means a backspace or a
# form feed before a word, but it may mean a line break or a tab, so those commands are listed.
_LATEX = (
    "nabla natural ncong ne(?![.]) nearrow neg neq newline nexists ngeq nleq nmid nolimits "
    "nonumber not notin nparallel nsubseteq nu rangle rbrace rceil rfloor rho right right[a-z]+ "
    "rm rvert tag tan tanh tau tbinom text text(?:bf|it|rm|sf|tt|style) tfrac therefore theta "
    "tilde times to top triangle triangle(?:q|left|right)"
)
_BACKSLASH = re.compile(
    rf"""\\(?:
        (?P<latex>[bf][a-z]|(?:{"|".join(_LATEX.split())})(?![A-Za-z]))
        | (?P<escape>["\\/bfnrt]|u[0-9a-fA-F]{{4}})
        | (?P<apostrophe>')
    )?""",
    re.VERBOSE,
)
# Each false start costs a pass over the reply, so a babbling judge must not have endless ones.
_MOST_FALSE_STARTS = 200


@dataclass(frozen=True, slots=True)
class _Found:
    value: dict[str, Any]
    source: str


def find_object(
    reply: str, keys: Collection[str] | None = None, judged: Sequence[str] = ()
) -> dict[str, Any]:
    """Return the reply's JSON object. Raises `JudgeError` where picking one would be a guess.

    With `keys`, objects that have none of them are passed over if any has one. An object that
    was copied from one of the `judged` texts is not the judge's own.
    """
    if not reply.strip():
        raise JudgeError("it is empty", reply)
    try:
        pieces = _outside_thinking(_BACKSLASH.sub(_as_meant, reply))
    except JudgeError as error:
        raise JudgeError(str(error), reply) from None
    found = [piece for piece in pieces if isinstance(piece, _Found)]
    prose = " ".join(piece for piece in pieces if isinstance(piece, str))

    # A broken object can hold whole ones, such as a verdict that it quotes.
    key = r'[^"\n]+' if keys is None else "|".join(map(re.escape, keys))
    if re.search(rf"""\{{\s*"|["'](?:{key})["']\s*:""", prose):
        raise JudgeError("its JSON is broken or unfinished", reply)
    if not found:
        raise JudgeError("it holds no JSON object", reply)

    candidates = [one for one in found if keys is None or one.value.keys() & keys] or found[:1]
    first = candidates[0]
    if any(other.value != first.value for other in candidates[1:]):
        raise JudgeError("it holds two JSON objects that differ", reply)
    if keys and not first.value:
        raise JudgeError("its JSON object is empty", reply)
    source = _squeezed(first.source)
    if any("{" in text and source in _squeezed(text) for text in judged):
        raise JudgeError("its JSON is copied from the text being judged", reply)
    return first.value


def _as_meant(backslash: re.Match[str]) -> str:
    """Return a JSON escape as it is, and any other backslash escaped so that it is kept."""
    return backslash[0] if backslash["escape"] else backslash["apostrophe"] or f"\\{backslash[0]}"


def _outside_thinking(reply: str) -> list[str | _Found]:
    """Split the reply into prose and outermost objects, leaving out thinking blocks."""
    pieces: list[str | _Found] = []
    thinking_from: int | None = None
    prose_from = position = false_starts = 0
    while landmark := _LANDMARK.search(reply, position):
        position = landmark.end()
        if landmark["tag"]:
            pieces.append(reply[prose_from : landmark.start()])
            if landmark["closes"]:
                # Some chat templates write the opening tag themselves, so it may never show.
                del pieces[thinking_from or 0 :]
                thinking_from = None
            elif thinking_from is None:
                thinking_from = len(pieces)
        else:
            try:
                value, position = _DECODER.raw_decode(reply, landmark.start())
            except (ValueError, RecursionError):
                false_starts += 1
                if false_starts > _MOST_FALSE_STARTS:
                    raise JudgeError("its JSON is broken or unfinished") from None
                continue
            pieces.append(reply[prose_from : landmark.start()])
            pieces.append(_Found(value, reply[landmark.start() : position]))
        prose_from = position
    if thinking_from is not None:
        raise JudgeError("it ends inside a thinking block")
    return [*pieces, reply[prose_from:]]


def _squeezed(text: str) -> str:
    return "".join(text.replace("\\", "").split())


def _one_value_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs) and any(found[key] != value for key, value in pairs):
        raise ValueError("a key has two values")
    return found


def _no_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


# Not strict, since models put real line breaks inside strings.
_DECODER = json.JSONDecoder(
    strict=False, object_pairs_hook=_one_value_each, parse_constant=_no_constant
)
