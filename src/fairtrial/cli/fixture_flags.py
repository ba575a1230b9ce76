"""The flags of `fairtrial run` that are for fixture folders alone."""

import math
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])


class FixtureFlags(NamedTuple):
    cli: list[str] | None
    grader_cli: list[str] | None
    timeout: float | None
    grader_timeout: float | None
    list_tags: bool
    quiet: bool
    verbose: bool


def _words(_: click.Context, __: click.Parameter, given: str | None) -> list[str] | None:
    try:
        words = None if given is None else shlex.split(given)
    except ValueError as error:
        raise click.BadParameter(f"{str(error).lower()}. Quote it as for a shell.") from None
    if words == []:
        raise click.BadParameter("it is empty. Give a command.")
    return words


def _seconds(_: click.Context, __: click.Parameter, given: float | None) -> float | None:
    if given is not None and not 0 < given < math.inf:
        raise click.BadParameter("give a number of seconds above 0.")
    return given


def options(command: F) -> F:
    program: dict[str, Any] = {"metavar": "CMD", "callback": _words}
    time: dict[str, Any] = {"metavar": "SECONDS", "type": float, "callback": _seconds}
    switch: dict[str, Any] = {"is_flag": True}
    declared = {
        "--cli": (program, "the command that gets each prompt on stdin."),
        "--grader-cli": (program, "the judge of prose; by default claude -p --model haiku."),
        "--timeout": (time, "the command's time limit; by default 120."),
        "--grader-timeout": (time, "the grader's time limit; by default 60."),
        "--list-tags": (switch, "count the cases of each tag, and run nothing."),
        "--quiet": (switch, "leave out the passes, or with no --cli the prompts."),
        "--verbose": (switch, "also print each prompt and reply."),
    }
    for flag, (kind, about) in reversed(declared.items()):
        command = click.option(flag, help=f"Fixtures: {about}", **kind)(command)
    return command


def take_flags(given: dict[str, Any]) -> FixtureFlags:
    """Remove these flags from a command's options."""
    return FixtureFlags(*map(given.pop, FixtureFlags._fields))


def is_meant(path: Path, flags: FixtureFlags) -> bool:
    """Whether the path is to be run as fixtures. For a suite, their flags are refused."""
    used = [name for name, value in flags._asdict().items() if value]
    is_file = path.is_file() or path.suffix in (".yaml", ".yml")
    has_suite = is_file or (path / "suite.yaml").is_file()
    if has_suite and not used:
        return False
    from fairtrial.formats.fixtures import is_fixture_folder

    if not is_file and is_fixture_folder(path):
        return True
    if has_suite:
        flag = "--" + used[0].replace("_", "-")
        raise click.UsageError(f"{flag} is for a folder of fixtures, and {path} is a suite.")
    return bool(used)
