"""What can be told about users' code by reading it."""

import ast
import functools
import inspect
import textwrap
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

from fairtrial.core.jsontext import fingerprint
from fairtrial.core.usercode import name_of

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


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
