"""Find users' own functions by name."""

import ast
import functools
import importlib
import importlib.util
import inspect
import re
import sys
import textwrap
from collections.abc import Callable, Collection, Iterator
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from fairtrial.core.errors import InputError, describe, did_you_mean
from fairtrial.core.jsontext import fingerprint
from fairtrial.core.reads import is_users, listen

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


_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_ENVIRONMENT = re.compile(r"(environ|environ\.get|getenv)$")
_FILE_NAME = re.compile(r"[\w./-]{1,200}\.[A-Za-z]\w{0,9}")
_PACKAGE = "__init__.py"


def code_fingerprint(function: Callable[..., Any], *, alone: bool = False) -> str:
    """Changes with the function's source and, unless `alone`, with what it uses from its file."""
    if isinstance(function, functools.partial):
        return fingerprint([code_fingerprint(function.func), function.args, function.keywords])
    defined = inspect.unwrap(function) if inspect.isroutine(function) else type(function)
    try:
        own, file = inspect.getsource(defined), "".join(inspect.findsource(defined)[0])
    except (OSError, TypeError):
        return fingerprint(name_of(function))
    return fingerprint(own if alone else [own, sorted(_statements_used(own, file))])


def late_imports(file: Path, names: Collection[str]) -> Iterator[tuple[str, int]]:
    """Each of these modules that the file imports inside a function, with the line."""
    try:
        tree = ast.parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError):
        return
    functions = (node for node in ast.walk(tree) if isinstance(node, _DEFINITIONS[:2]))
    for node in (inner for function in functions for inner in ast.walk(function)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            modules = [node.module] if isinstance(node, ast.ImportFrom) else []
            for module in modules or [alias.name for alias in node.names]:
                if (name := (module or "").partition(".")[0]) in names:
                    yield name, node.lineno


class Mentions(NamedTuple):
    """What a module's source names, wherever in the file."""

    modules: list[str]
    """The files of the user's modules that it imports."""
    variables: set[str]
    """The environment variables that it reads."""
    file_names: set[str]
    """Its strings that look like the name of a file."""


def mentions_in(file: Path) -> Mentions:
    """Read a module's imports, variables and file names, without running any of it."""
    found = Mentions([], set(), set())
    try:
        tree = ast.parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError):
        return found
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=names):
                for alias in names:
                    found.modules.extend(_files_of(alias.name.split("."), None, file))
            case ast.ImportFrom(module=module, names=names, level=level):
                start = [str(file.parents[level - 1])] if 0 < level <= len(file.parents) else None
                package = module.split(".") if module else []
                for alias in names:
                    found.modules.extend(_files_of([*package, alias.name], start, file))
            case (
                ast.Call(func=source, args=[ast.Constant(value=str(name)), *_])
                | ast.Subscript(value=source, slice=ast.Constant(value=str(name)))
            ) if name.isupper() and _ENVIRONMENT.search(ast.unparse(source)):
                found.variables.add(name)
            case ast.Constant(value=str(text)) if _FILE_NAME.fullmatch(text):
                found.file_names.add(text)
    return found


def _files_of(parts: list[str], folders: list[str] | None, importer: Path) -> Iterator[str]:
    """Yield the user's files that importing a dotted name runs: each package's, then its own."""
    for part in parts:
        try:
            if folders is not None:
                spec = PathFinder.find_spec(part, folders)
            elif part in sys.stdlib_module_names:
                return
            else:  # A script that runs as a command finds its neighbours first.
                spec = PathFinder.find_spec(part, [str(importer.parent)])
                if (spec is None or spec.origin is None) or (importer.parent / _PACKAGE).exists():
                    spec = importlib.util.find_spec(part) or spec
        except (ImportError, ValueError, AttributeError, KeyError):
            return
        if spec is None or (spec.origin and not is_users(spec.origin)):
            return
        if spec.origin:
            yield spec.origin
        folders = list(spec.submodule_search_locations or ())


def _statements_used(source: str, file: str) -> set[str]:
    """The file's top-level definitions and assignments that the source leads to."""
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
    """The names that it reads, but for those that it sets for itself."""
    names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
    own = {node.id for node in names if isinstance(node.ctx, ast.Store)}
    own |= {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}
    return {node.id for node in names} - own


def _names_set_by(statement: ast.stmt) -> set[str]:
    if isinstance(statement, _DEFINITIONS):
        return {statement.name}
    names = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
    return {node.id for node in names if isinstance(node.ctx, ast.Store)}
