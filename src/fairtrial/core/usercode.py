"""Find users' own functions by name."""

import functools
import importlib
import importlib.util
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from fairtrial.core.errors import InputError, describe, did_you_mean
from fairtrial.core.jsontext import fingerprint
from fairtrial.core.reads import listen

# The folders that users' code has been loaded from.
_folders: set[Path] = set()


def load_function(name: str, folder: Path) -> Callable[..., Any]:
    """The callable named `file.py:name` or `module:name`, looked for from `folder`."""
    source, _, attribute = name.rpartition(":")
    if not source or not attribute:
        raise InputError(f'"{name}" does not name a function. Write file.py:name or module:name.')
    listen()
    try:
        found: Any = _import(source, folder.resolve())
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f'importing "{source}" failed with {describe(error)}') from error
    for part in attribute.split("."):
        if not hasattr(found, part):
            raise InputError(f'"{source}" has no "{part}".{did_you_mean(part, dir(found))}')
        found = getattr(found, part)
    if not callable(found):
        raise InputError(f'"{name}" is a {type(found).__name__}. Name a function.')
    return found  # type: ignore[no-any-return]


def file_of(function: Any, folder: Path) -> str | None:
    """Return the file in which a loaded function, or the module in its name, is written."""
    if isinstance(function, str):
        source = function.rpartition(":")[0]
        if source.endswith(".py"):
            return str((folder / source).resolve())
        return getattr(sys.modules.get(source), "__file__", None)
    defined = inspect.unwrap(getattr(function, "func", function))
    try:
        return inspect.getfile(defined if inspect.isroutine(defined) else type(defined))
    except (TypeError, OSError):  # It is built in, or was typed at a prompt.
        return None


def name_of(function: Callable[..., Any]) -> str:
    """A callable's own name, through any `functools.partial`."""
    while isinstance(function, functools.partial):
        function = function.func
    return getattr(function, "__name__", type(function).__name__)


def _import(source: str, folder: Path) -> ModuleType:
    if not source.endswith(".py"):
        _put_on_path(folder)
        return importlib.import_module(source)
    path = (folder / source).resolve()
    if not path.is_file():
        nearby = did_you_mean(path.name, (file.name for file in path.parent.glob("*.py")))
        raise InputError(f'there is no file "{source}" in {folder}.{nearby}')
    _put_on_path(path.parent)
    return _import_file(path, path.read_bytes())


@functools.cache
def _import_file(path: Path, source: bytes) -> ModuleType:
    """Run a file once for each version of its text, so that a notebook sees edits."""
    # It takes its plain name if that is free, so that a neighbour's `import app` shares it.
    name = path.stem
    known = sys.modules.get(name)
    if known is not None and getattr(known, "__file__", None) == str(path):
        if not hasattr(known, "__fairtrial_loaded__"):
            known.__dict__["__fairtrial_loaded__"] = True
            return known
    elif known is not None or name in sys.stdlib_module_names:
        name = f"{name}_{fingerprint(str(path))}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    module.__dict__["__fairtrial_loaded__"] = True
    try:
        exec(compile(source, path, "exec"), module.__dict__)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def modules_in(folder: Path) -> set[str]:
    """The names that `import` would find in a folder."""
    return {
        path.stem
        for path in folder.iterdir()
        if path.suffix == ".py" or (path.is_dir() and next(path.glob("*.py"), None))
    }


def _put_on_path(folder: Path) -> None:
    """As `python app.py` would, so that the file imports its own neighbours.

    Two versions of a system may each have a `helper.py`, and Python would give the second the
    first's. So a module that came from another of these folders gives way to this one's.
    """
    _folders.add(folder)
    if others := _folders - {folder}:
        for name in modules_in(folder) & sys.modules.keys():
            module = sys.modules[name]
            file = next(iter(getattr(module, "__path__", ())), None) or vars(module).get("__file__")
            if file and Path(file).parent in others:
                for loaded in [each for each in sys.modules if each.partition(".")[0] == name]:
                    del sys.modules[loaded]
    if str(folder) in sys.path:
        sys.path.remove(str(folder))
    sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
