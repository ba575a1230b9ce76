"""What can be told about users' code by reading it."""

import ast
import functools
import importlib.util
import inspect
import re
import sys
import textwrap
from collections.abc import Callable, Collection, Iterator
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, NamedTuple

from fairtrial.core.jsontext import fingerprint
from fairtrial.core.reads import is_users
from fairtrial.core.usercode import name_of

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
