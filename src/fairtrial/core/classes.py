"""The names of classes, and of the figures that follow from the metric `classification`."""

import functools
import re
import unicodedata
from typing import Any

from fairtrial.core.case import Case
from fairtrial.core.jsontext import as_text

MACRO_F1 = "macro_f1"
RECALL = "recall."

_WRAPPED = re.compile(r"""(\*{1,2}|`|"|')(.+)\1|[“‘](.+)[”’]""")
_JOINER = re.compile(r"(?<=[^\W\d_])(?:_| ?- ?)(?=[^\W\d_])")
_WHOLE = re.compile(r"(-?\d+)\.0+")


def class_key(label: Any) -> str:
    """Return the form in which two spellings of a class are equal. A blank gives empty text.

    Case, spaces, quotes and a closing full stop make no difference, and nor does `_` or `-`
    between letters. Signs that may be meant stay, as in `C++`, `A-` and `1.10`.
    """
    if isinstance(label, list | tuple) and len(label) <= 1:
        label = label[0] if label else None
    return "" if label is None else _key_of_text(as_text(label))


def class_of(case: Case, metric: str) -> str:
    """Return the key of the class that a metric expects of a case, or of the metric's turn."""
    for number, turn in enumerate(case.turns, start=1):
        options = (own for each in turn.metrics if isinstance(each, dict) for own in each.values())
        names = (str(own.get("as")) for own in options if isinstance(own, dict))
        if metric.startswith(f"turn{number}.") or metric in names:
            return class_key(case.at_turn(number).reference)
    return class_key(case.at_turn(None).reference)


@functools.lru_cache(maxsize=4096)
def _key_of_text(text: str) -> str:
    text = _without_full_stop(" ".join(unicodedata.normalize("NFC", text.casefold()).split()))
    for _ in range(2):  # As in **"billing"**.
        if wrapped := _WRAPPED.fullmatch(text):
            text = _without_full_stop((wrapped[2] or wrapped[3]).strip())
    whole = _WHOLE.fullmatch(text)
    return whole[1] if whole else _JOINER.sub(" ", text)


def _without_full_stop(text: str) -> str:
    return text.rstrip(".。") or text
