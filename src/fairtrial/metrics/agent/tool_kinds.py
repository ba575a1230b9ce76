"""Tell what a tool call is for: reading or writing, and in a shell, which programs are run."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from fairtrial.core.errors import InputError
from fairtrial.core.trace import ToolCall
from fairtrial.formats.text import read_text
from fairtrial.logs.values import first_of
from fairtrial.metrics.binding import read_once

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
    return read_once(_read_notes, path)


def _read_notes(path: Path) -> dict[str, Kind]:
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


_SHELL_TOOL = re.compile(r"bash|shell|terminal|exec|command|cmd", re.IGNORECASE)
_SHELL_WRAPPER = re.compile(r"\S*\b(ba|z|da)?sh\s+-l?c\s+(?=['\"])")
_HERE_DOCUMENT = re.compile(r"<<-?\s*['\"]?(\w+)['\"]?(.*)\n(?s:.*?)^\1$", re.MULTILINE)
_QUOTED = r"""'[^']*'|"(?:\\.|[^"\\])*\""""
_REDIRECTION = re.compile(rf"({_QUOTED})|\d?>&\d|[\d&]?>>?\s*[^\s;&|]+")
_SUBSTITUTION = re.compile(r"\$\([^()]*\)")
_WORD = re.compile(rf"(?:{_QUOTED}|[^\s;&|])+|[;&|\n]+")
_LAUNCHERS = re.compile(r"\w+=.*|sudo|env|time|timeout|\d+s?|npx|bunx|uvx?|poetry|run|exec")

# Programs whose exit code 1 means "no": no match, not equal, not installed.
_QUESTIONS = re.compile(
    r"(e?grep|rg|diff|cmp|test|\[\[?|which|command|pgrep|lsof|git (grep|diff|check-ignore)"
    r"|gh pr checks)( |$)"
)
_LOOK_UPS = re.compile(
    r"(cd|ls|cat|head|tail|sed|awk|find|wc|stat|file|pwd|echo|printf|sort|uniq|cut|tr|tee|jq|true"
    r"|sleep|export|source|(get|select|test)-\w+|git (status|log|show|branch|remote|rev-parse)"
    r"|git worktree list)"
    r"( |$)",
    re.IGNORECASE,
)
_CHECKS = {
    "test": re.compile(r"(py|vi)?tests?\b|unittest|jest|mocha|rspec|tox\b"),
    "lint": re.compile(r"\w*-?lint|clippy|ruff|flake8|vet\b"),
    "build": re.compile(r"build|compile|tsc\b|typecheck|mypy|pyright|check\b"),
}


@dataclass(frozen=True, slots=True)
class Command:
    """A command line, as the programs that it runs. Each is a list of words, without flags."""

    programs: list[list[str]]

    @property
    def actions(self) -> list[list[str]]:
        """Return the programs that do more than look something up."""
        return [
            words
            for words in self.programs
            if not _LOOK_UPS.match(text := " ".join(words)) and not _QUESTIONS.match(text)
        ]

    @property
    def checks(self) -> set[str]:
        """Return which of tests, a linter and a build the command runs."""
        names = [word for words in self.actions for word in words[:2]]
        return {kind for kind, name in _CHECKS.items() if any(map(name.match, names))}

    @property
    def ends_in_a_question(self) -> bool:
        return any(_QUESTIONS.match(" ".join(words)) for words in self.programs[-1:])

    def retries(self, failed: "Command") -> bool:
        """Return whether this command does the job of one that failed, perhaps corrected."""
        if failed.checks:
            passed = self.checks | {"build"} if "test" in self.checks else self.checks
            return bool(failed.checks & passed)
        return any(_alike(one, other) for one in failed.actions for other in self.actions)


def command_of(call: ToolCall) -> Command | None:
    """Return the command that a call runs, or `None` if its tool is no shell."""
    given = call.arguments
    if isinstance(given, dict):
        given = first_of(given, "command", "cmd")
    if isinstance(given, list):
        given = shlex.join(map(str, given))
    if not isinstance(given, str) or not _SHELL_TOOL.search(call.name):
        return None
    return Command([words for words in map(_program, _split(given)) if words])


def _split(line: str) -> list[list[str]]:
    if wrapper := _SHELL_WRAPPER.match(line):
        try:
            line = shlex.split(line[wrapper.end() :])[0]
        except ValueError:  # Its quotes do not match, so it is read as it stands.
            line = line[wrapper.end() + 1 :]
    programs: list[list[str]] = [[]]
    line = _SUBSTITUTION.sub("_", _HERE_DOCUMENT.sub(r"\2", line))
    for word in _WORD.findall(_REDIRECTION.sub(r"\1", line)):
        if word[0] in ";&|\n":
            programs.append([])
        else:
            programs[-1].append(word)
    return programs


def _program(words: list[str]) -> list[str]:
    """Return the words that name a job: `FOO=1 /bin/python3 -u a.py` gives `python a.py`."""
    kept = [word for word in words if not word.startswith("-") and not _LAUNCHERS.fullmatch(word)]
    if not kept or kept[0].startswith("#"):
        return []
    return [kept[0].rpartition("/")[2].rstrip("0123456789."), *kept[1:]]


def _alike(failed: list[str], later: list[str]) -> bool:
    """Return whether the two start alike, or differ only in their program or their subject."""
    if failed[:2] == later[:2] or (len(failed) > 1 and failed[1:] == later[1:]):
        return True
    names_a_file = any(re.search(r"[./'\"]", word) for word in failed[1:2])
    return failed[0] == later[0] and (names_a_file or len(failed) == 1)
