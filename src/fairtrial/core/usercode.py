"""Load users' own functions by name, fingerprint their code, and copy their arguments."""

import ast
import functools
import importlib
import importlib.util
import inspect
import sys
import textwrap
from collections import deque
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from fairtrial.core.errors import InputError, describe, did_you_mean
from fairtrial.core.jsontext import fingerprint
from fairtrial.core.reads import listen

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)

# The folders that users' code has been loaded from.
_folders: set[Path] = set()


def load_function(name: str, folder: Path) -> Callable[..., Any]:
    """Import the callable named `file.py:name` or `module:name`, searching from `folder`."""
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
    """Return the source file of a function, or of the module in a `module:name` string."""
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
    """Return a callable's name, looking through any `functools.partial`."""
    while isinstance(function, functools.partial):
        function = function.func
    return getattr(function, "__name__", type(function).__name__)


def own_copy(value: Any) -> Any:
    """Copy the lists, dicts and sets in a value, so that a user's function may mutate the copy.

    Any other object, such as an SDK's client, is meant to be shared and is left as it is.
    """
    if isinstance(value, dict) and type(value).__module__ in ("builtins", "collections"):
        copied = value.copy()
        for key, item in value.items():
            copied[key] = own_copy(item)
        return copied
    if type(value) in (list, tuple):
        return type(value)(map(own_copy, value))
    return value.copy() if type(value) in (set, bytearray, deque) else value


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
    """Execute a file once for each version of the source, so that a notebook sees edits."""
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
    """Return the module names that `import` would find in a folder."""
    return {
        path.stem
        for path in folder.iterdir()
        if path.suffix == ".py" or (path.is_dir() and next(path.glob("*.py"), None))
    }


def _put_on_path(folder: Path) -> None:
    """Put a folder first on `sys.path`, as `python app.py` would.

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


def code_fingerprint(function: Callable[..., Any], *, alone: bool = False) -> str:
    """Hash a function's source and, unless `alone`, the definitions used from the same file."""
    if isinstance(function, functools.partial):
        return fingerprint([code_fingerprint(function.func), function.args, function.keywords])
    defined = inspect.unwrap(function) if inspect.isroutine(function) else type(function)
    try:
        own, file = inspect.getsource(defined), "".join(inspect.findsource(defined)[0])
    except (OSError, TypeError):
        return fingerprint(name_of(function))
    return fingerprint(own if alone else [own, sorted(_statements_used(own, file))])


def _statements_used(source: str, file: str) -> set[str]:
    """Return the file's top-level statements that `source` uses, directly or indirectly."""
    try:
        wanted = _names_in(ast.parse(textwrap.dedent(source)))
        statements = ast.parse(file).body
    except SyntaxError:  # Such as a lambda in the middle of a longer expression.
        return set()
    lines = file.split("\n")
    used: set[str] = set()
    while found := [each for each in statements if _names_set_by(each) & wanted]:
        for statement in found:
            statements.remove(statement)
            wanted |= _names_in(statement)
            used.add("\n".join(lines[statement.lineno - 1 : statement.end_lineno]))
    return used


def _names_in(tree: ast.AST) -> set[str]:
    """Return the names that a syntax tree reads and does not define."""
    names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
    own = {node.id for node in names if isinstance(node.ctx, ast.Store)}
    own |= {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}
    return {node.id for node in names} - own


def _names_set_by(statement: ast.stmt) -> set[str]:
    if isinstance(statement, _DEFINITIONS):
        return {statement.name}
    names = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
    return {node.id for node in names if isinstance(node.ctx, ast.Store)}
