"""Read `.env` files, to set the variables that the environment lacks and to hide their secrets."""

import io
import logging
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from fairtrial.core.errors import InputError
from fairtrial.core.secrets import register_secrets_in
from fairtrial.core.usercode import project_folders
from fairtrial.formats.text import read_text

_ENV_TEMPLATES = (".example", ".sample", ".template", ".dist")
# Commands that read no suite must find the same store.
_NEVER_SET = ("FAIRTRIAL_STORE",)

loaded: dict[str, tuple[str, Path]] = {}
"""Each variable that `load_env_files` set, with its value and the file that gave it."""


def env_files(folder: Path) -> list[Path]:
    """Return the `.env` files beside a suite and at its project's root, nearest first."""
    if os.environ.get("PYTHON_DOTENV_DISABLED", "").lower() in ("1", "true", "t", "yes", "y"):
        return []
    return [each / ".env" for each in _folders_around(folder) if (each / ".env").is_file()]


def load_env_files(folder: Path) -> None:
    """Set the variables of a suite's `.env` files that are not set, and hide the files' secrets.

    The variables that an earlier call set give way, so that a second suite in the same process, or
    an edited file, gets its own values.
    """
    register_env_file_secrets(folder)
    earlier = {name for name, (value, _) in loaded.items() if os.environ.get(name) == value}
    environment = {name: value for name, value in os.environ.items() if name not in earlier}
    found: dict[str, tuple[str, Path]] = {}
    for path in reversed(env_files(folder)):
        outer = {name: value for name, (value, _) in found.items()}
        try:
            values = read_env_file(path, environment, outer, warn=True)
        except InputError as error:
            _warn(f"{error} No variable is set from it.")
        else:
            found |= {_settable(name): (_settable(value), path) for name, value in values.items()}
    loaded.clear()
    loaded.update({name: found[name] for name in found.keys() - {*environment, *_NEVER_SET}})
    for name in earlier - loaded.keys():
        del os.environ[name]
    os.environ.update({name: value for name, (value, _) in loaded.items()})


def read_env_file(
    path: Path,
    environment: dict[str, str] | None = None,
    defaults: dict[str, str] | None = None,
    *,
    warn: bool = False,
) -> dict[str, str]:
    """Return a `.env` file's variables, as python-dotenv reads them. Raises `InputError`.

    Args:
        path: The file.
        environment: The values for `${NAME}` that win over the file's own.
        defaults: The values for `${NAME}` that the file's own win over.
        warn: Whether to log each line that is left out.
    """
    from dotenv.parser import parse_stream
    from dotenv.variables import parse_variables

    values: dict[str, str] = {}
    for line in parse_stream(io.StringIO(read_text(path), newline=None)):
        name, value = line.key, line.value
        if name is not None and value is not None and "=" not in name and "\0" not in name + value:
            known = {**(defaults or {}), **values, **(environment or {})}
            values[name] = "".join(part.resolve(known) for part in parse_variables(value))
        elif warn and (line.error or value is not None or (name and not name.isidentifier())):
            text = line.original.string
            number = line.original.line + text.count("\n", 0, len(text) - len(text.lstrip()))
            _warn(f"{path}:{number}: this line is left out. Write it as NAME=value.")
    return values


def register_env_file_secrets(folder: Path) -> None:
    """Register the secrets in every `.env` and `.env.*` around a folder and in the working folder.

    A command, a server or a settings library may read them without changing our environment.
    """
    folders = {*_folders_around(folder), Path.cwd()}
    for path in (path for each in folders for path in each.glob(".env*")):
        with suppress(InputError, OSError):
            if path.is_file() and not path.name.endswith(_ENV_TEMPLATES):
                for name, value in read_env_file(path).items():
                    register_secrets_in({name: value}, path.name)


def _folders_around(folder: Path) -> list[Path]:
    """Return a folder and its project's roots, which by default is the working folder."""
    folders, here = project_folders(folder.resolve()), Path.cwd()
    is_unmarked = len(folders) == 1 and not (folder / ".git").exists()
    return [*folders, here] if is_unmarked and here in folders[0].parents else folders


def _settable(text: str) -> str:
    """Return text that the environment can hold: as UTF-8, if the locale's encoding cannot."""
    try:
        os.fsencode(text)
    except UnicodeEncodeError:
        return os.fsdecode(text.encode())
    return text


@cache
def _warn(message: str) -> None:
    logging.getLogger("fairtrial").warning("%s", message)
