"""Read and apply unified diffs as models write them.

Models miscount lines, so a hunk is placed by its context. Its line number only chooses between
places that fit equally well.
"""

import re
from dataclasses import dataclass, field

from fairtrial.core.errors import CallFailed

_START = re.compile(r"@@+ *(?:-(\d+)(?:,(\d+))?)?")
_NO_FILE = "/dev/null"
# What may stand between two files' diffs, or around them all.
_BETWEEN = re.compile(
    r"diff |index |Index: |={10}|```|(new|deleted) file|(old|new) mode|rename |sim"
)


@dataclass(slots=True)
class Hunk:
    line: int | None
    """Where it says it starts in the old file, from 1."""
    lines: list[tuple[str, str]] = field(default_factory=list)
    """Each one's sign and text."""
    ends_unterminated: bool = False
    old_ends_unterminated: bool = False


@dataclass(slots=True)
class Patch:
    """One file's part of a diff. A path is `None` for /dev/null."""

    old: str | None
    new: str | None
    hunks: list[Hunk] = field(default_factory=list)


def parse_diff(diff: str) -> list[Patch]:
    """Return each file's patch. Raises `CallFailed` unless the diff changes at least one file."""
    lines = diff.replace("\r\n", "\n").rstrip("\n").split("\n")
    patches: list[Patch] = []
    hunk: Hunk | None = None
    index = 0
    while index < len(lines):
        line = lines[index]
        if _starts_a_file(lines, index, in_hunk=hunk is not None):
            patches.append(_patch(line, lines[index + 1]))
            hunk = None
            index += 1
        elif patches and (start := _START.match(line)):
            hunk = Hunk(int(start[1]) if start[1] else None)
            patches[-1].hunks.append(hunk)
        elif _BETWEEN.match(line):
            hunk = None
        elif hunk is not None:
            _add_line(hunk, line)
        elif patches and line.startswith(("+", "-")):
            raise CallFailed(f"this line is in no hunk, as no @@ line comes before it: {line}")
        index += 1
    if not patches:
        raise CallFailed("this is not a unified diff: it has no `---` line followed by `+++`")
    for patch in patches:
        if not patch.hunks and patch.old == patch.new:
            raise CallFailed(f"the diff of {patch.old} has no hunk, which starts with @@")
    return patches


def apply_hunks(text: str, patch: Patch) -> str:
    """Return the patched text, keeping line endings. Raises `CallFailed` if a hunk fails."""
    ending = "\r\n" if "\r\n" in text else "\n"
    lines = re.findall(r"[^\n]*\n|[^\n]+", text)
    bare = [line.rstrip("\r\n") for line in lines]
    result: list[str] = []
    done = 0
    unterminated = bool(text) and not text.endswith("\n")
    for number, hunk in enumerate(patch.hunks, 1):
        while hunk.lines and hunk.lines[-1] == ("", ""):  # Blank lines after it are not context.
            hunk.lines.pop()
        at = _place(hunk, bare, done, f"hunk {number} of {patch.old or patch.new}")
        result += lines[done:at]
        for sign, line in hunk.lines:
            if sign != "-":
                result.append(line + ending if sign == "+" else lines[at])
            at += sign != "+"
        done = at
        if hunk.ends_unterminated or hunk.old_ends_unterminated:
            unterminated = hunk.ends_unterminated
    result += lines[done:]
    whole = "".join(line if line.endswith("\n") else line + ending for line in result)
    return whole.removesuffix(ending) if unterminated else whole


def _starts_a_file(lines: list[str], index: int, *, in_hunk: bool) -> bool:
    first, second, third = [*lines[index : index + 3], "", ""][:3]
    is_header = first.startswith("--- ") and second.startswith("+++ ")
    # Inside a hunk, those could be a removed "-- comment" and an added "++ line".
    return is_header and (not in_hunk or third.startswith("@@") or _NO_FILE in first + second)


def _patch(old_line: str, new_line: str) -> Patch:
    old, new = (line[4:].partition("\t")[0].strip().strip('"') for line in (old_line, new_line))
    if old == new == _NO_FILE:
        raise CallFailed("the diff names no file")
    if old.startswith(("a/", _NO_FILE)) and new.startswith(("b/", _NO_FILE)):
        old, new = old.removeprefix("a/"), new.removeprefix("b/")
    return Patch(None if old == _NO_FILE else old, None if new == _NO_FILE else new)


def _add_line(hunk: Hunk, line: str) -> None:
    if line.startswith("\\"):
        last_sign = hunk.lines[-1][0] if hunk.lines else " "
        hunk.old_ends_unterminated |= last_sign != "+"
        hunk.ends_unterminated |= last_sign != "-"
    elif line[:1] in ("+", "-", " ", ""):  # An empty context line often loses its space.
        hunk.lines.append((line[:1], line[1:]))
    else:
        raise CallFailed(f"a hunk's lines start with a space, + or -, and this does not: {line}")


def _place(hunk: Hunk, lines: list[str], earliest: int, name: str) -> int:
    expected = [line for sign, line in hunk.lines if sign != "+"]
    if not expected:  # With no context, the number is that of the line before the new ones.
        if not lines:
            return 0
        if hunk.line is None or not earliest <= hunk.line <= len(lines):
            raise CallFailed(f"{name} has no context lines, and no line number within the file")
        return hunk.line
    fits = _fits(expected, lines, earliest) or _fits(
        [line.rstrip() for line in expected], [line.rstrip() for line in lines], earliest
    )
    if len(fits) == 1:
        return fits[0]
    if not fits:
        raise CallFailed(f"{name} does not fit: the file lacks its context. Read the file again")
    if hunk.line is not None and hunk.line - 1 in fits:
        return hunk.line - 1
    raise CallFailed(f"{name} fits in {len(fits)} places. Give it more context")


def _fits(expected: list[str], lines: list[str], earliest: int) -> list[int]:
    return [
        at
        for at in range(earliest, len(lines))
        if lines[at] == expected[0] and lines[at : at + len(expected)] == expected
    ]
