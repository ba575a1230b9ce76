"""Tell the tools that only read from those that change something."""

import re
from functools import lru_cache
from pathlib import Path
from typing import Literal

from fairtrial.core.errors import InputError
from fairtrial.formats.text import read_text

Kind = Literal["read", "write", "generic"]

_READS = "get list read search find fetch lookup look query view show describe grep glob ls check"
_WRITES = (
    "set create write edit update delete remove add replace change modify patch apply book cancel"
    " send post put insert save move rename open close exchange return pay refund"
)
_VERBS: dict[str, Kind] = {
    **dict.fromkeys(_READS.split(), "read"),
    **dict.fromkeys(_WRITES.split(), "write"),
}
_CATEGORIES: dict[str, Kind] = {"READ": "read", "WRITE": "write", "GENERIC": "generic"}


def kind_by_name(tool: str) -> Kind:
    """Classify a tool by the first known verb in the name. A shell is neither read nor write."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", tool.rpartition("__")[2])
    kinds = (_VERBS[word] for word in map(str.lower, words) if word in _VERBS)
    return "generic" if "todo" in tool.lower() else next(kinds, "generic")


def kinds_in_notes(path: Path) -> dict[str, Kind]:
    """Read each tool's `Category` from a Markdown table, whose first column names the tool."""
    try:
        changed = path.stat().st_mtime_ns
    except OSError:
        changed = 0  # Reading it will say what is wrong.
    return _read_notes(path, changed)


@lru_cache(maxsize=8)
def _read_notes(path: Path, changed: int) -> dict[str, Kind]:
    kinds: dict[str, Kind] = {}
    column, tools_level = None, 0
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if heading := re.match(r"(#+)\s+(.*)", line):
            if "tools" in heading[2].lower():
                tools_level = min(tools_level or 6, len(heading[1]))
            elif len(heading[1]) <= tools_level:
                tools_level = 0
        cells = [cell.strip(" \t`*") for cell in re.split(r"(?<!\\)\|", line.strip().strip("|"))]
        if len(cells) < 2 or not tools_level:
            column = None
        elif column is None:
            titles = [cell.lower() for cell in cells]
            column = titles.index("category") if "category" in titles else None
        elif cells[0].strip(":-"):
            category = "".join(cells[column : column + 1]).upper()
            if category not in _CATEGORIES:
                problem = f'the category of "{cells[0]}" is "{category}".'
                raise InputError(f"{problem} Use READ, WRITE or GENERIC.", f"{path}:{number}")
            kinds[cells[0].partition("(")[0].strip()] = _CATEGORIES[category]
    if not kinds:
        problem = 'no table with a "Category" column is under a "## Tools" heading. Add one.'
        raise InputError(problem, str(path))
    return kinds
