"""Sandboxed Jinja2 templates, and the variables that they need."""

import json
import re
import traceback
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cache
from typing import Any

import jinja2
from jinja2 import defaults, filters, meta, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment, safe_range

from fairtrial.core.errors import InputError, describe

# A placeholder of `str.format`, such as {name}, {name.key} or {name:.2f}; not `\boxed{x}`.
_SINGLE_BRACES = re.compile(r"(\\\w+)?\{ *(\w+)(?:\.\w+|\[\w+\])*(?:![rs])?(?::[^\s{}'\"]+)? *\}")


class _Environment(ImmutableSandboxedEnvironment):
    def getattr(self, obj: Any, attribute: str) -> Any:
        """Prefer a dict's key to a method, so that `order.items` reads the case's `items`."""
        if isinstance(obj, dict) and attribute in obj:
            return obj[attribute]
        return super().getattr(obj, attribute)


def _written(value: Any) -> str:
    if isinstance(value, str):
        return value
    if value is None or isinstance(value, jinja2.Undefined):
        return "" if value is None else str(value)  # An undefined variable raises here.
    return _to_json(value)


@jinja2.pass_environment
def _join(
    environment: jinja2.Environment, items: Iterable[Any], d: str = "", attribute: Any = None
) -> str:
    """Join as Jinja's `join` does, but write objects as JSON and not as Python."""
    if attribute is not None:
        items = map(filters.make_attrgetter(environment, attribute), items)
    return items if isinstance(items, str) else str(d).join(map(_written, items))


def _to_json(value: Any, indent: int | None = None) -> str:
    """Return JSON for a model. Jinja's own `tojson` would sort keys and escape for HTML."""
    return json.dumps(value, indent=indent, ensure_ascii=False, default=_other_value)


def _other_value(value: Any) -> Any:
    if callable(value) and not isinstance(value, jinja2.Undefined):
        raise TypeError("this is a method, not a field of the case")
    # What filters such as `map` give is an iterator. An undefined value raises in `str`.
    return list(value) if isinstance(value, Iterator | range) else str(value)


@cache
def _environment() -> _Environment:
    environment = _Environment(
        undefined=jinja2.StrictUndefined, keep_trailing_newline=True, finalize=_written
    )
    environment.filters.update(tojson=_to_json, join=_join, string=_written)
    # `namespace` and `range` are likely names of fields, so only a call reaches Jinja's own.
    environment.globals.clear()
    return environment


class Template:
    """A compiled template. `name` and `first_line` say where its text came from."""

    def __init__(self, text: str, name: str | None, first_line: int) -> None:
        self._name = name
        self._first_line = first_line
        try:
            tree = _environment().parse(text)
            self._refuse_other_files(tree)
            functions = _functions_called(tree)
            used = frozenset(meta.find_undeclared_variables(tree)).difference(functions)
            self.required = used.intersection(_unguarded(tree, frozenset()))
            self.optional = used - self.required
            self._compiled = _environment().from_string(text, globals=functions)
        except jinja2.TemplateSyntaxError as error:
            raise self._error(
                f"the template is not valid: {(error.message or '').rstrip('.')}. Correct it, "
                "or put literal braces between {% raw %} and {% endraw %}.",
                error.lineno,
            ) from None
        except (RecursionError, SyntaxError):
            raise self._error("the template is nested too deeply. Simplify it.", 1) from None
        self._comments: list[tuple[int, str]] = []
        self._braced: dict[str, int] = {}
        self._note_likely_slips(text)

    def refuse_single_braces(self, fields: Collection[str]) -> None:
        """Raise `InputError` if single braces hold any of these names, outside `{% raw %}`."""
        for name, line in self._braced.items():
            if name in fields:
                raise self._error(
                    f"{{{name}}} in this prompt would be sent unfilled. A field takes two braces: "
                    f"write {{{{ {name} }}}}, or put literal braces between {{% raw %}} and "
                    "{% endraw %}.",
                    line,
                )

    def comment_notice(self) -> str | None:
        """Return a notice that shows the text which `{# ... #}` keeps from being sent, if any."""
        if not self._comments:
            return None
        shown = (f"{{#{text[:80]}{'...' * (len(text) > 80)}#}}" for _, text in self._comments[:3])
        more = f" and {len(self._comments) - 3} more" if len(self._comments) > 3 else ""
        problem = (
            f"the prompt is sent without its comments: {' '.join(', '.join(shown).split())}{more}. "
            "To send such text, put it between {% raw %} and {% endraw %}."
        )
        return str(self._error(problem, self._comments[0][0]))

    def _note_likely_slips(self, text: str) -> None:
        if "{#" not in text and not _SINGLE_BRACES.search(text):
            return
        previous = ""
        for line, kind, value in _environment().lex(text):
            if kind == "comment":
                self._comments.append((line, value))
            elif kind == "data" and previous != "raw_begin":
                for found in _SINGLE_BRACES.finditer(value):
                    if not found[1]:
                        at = line + value.count("\n", 0, found.start())
                        self._braced.setdefault(found[2], at)
            previous = kind

    def render(self, values: Mapping[str, Any]) -> str:
        try:
            return self._compiled.render(values)
        except Exception as error:  # A template's expressions can raise anything.
            frames = traceback.extract_tb(error.__traceback__)
            lines = [frame.lineno for frame in frames if frame.filename == "<template>"]
            if isinstance(error, jinja2.UndefinedError):
                problem = f"{error}. Add it to the case, or give it a `| default(...)`."
            else:
                problem = f"{describe(error).rstrip('.')}. Correct the template or the case."
            line = (lines[-1] if lines else None) or 1
            raise self._error(f"the template cannot be filled in: {problem}", line) from None

    def _refuse_other_files(self, tree: nodes.Template) -> None:
        for node in tree.find_all((nodes.Include, nodes.Extends, nodes.Import, nodes.FromImport)):
            raise self._error("a template cannot use other files. Paste the text in.", node.lineno)

    def _error(self, problem: str, line: int) -> InputError:
        place = f"{self._name}:{self._first_line + line - 1}" if self._name else None
        return InputError(problem, place)


def _functions_called(tree: nodes.Template) -> dict[str, Any]:
    called = {call.node.name for call in tree.find_all(nodes.Call) if type(call.node) is nodes.Name}
    functions: dict[str, Any] = {**defaults.DEFAULT_NAMESPACE, "range": safe_range}
    return {name: function for name, function in functions.items() if name in called}


def _unguarded(node: nodes.Node, known: frozenset[str]) -> Iterator[str]:
    """Yield the names read under `node` that neither a `default` nor an `is defined` protects."""
    match node:
        case nodes.Name(name=name, ctx="load") if name not in known:
            yield name
        case nodes.Test(name="defined" | "undefined", node=nodes.Name()):
            pass
        case nodes.Filter(name="default" | "d", node=nodes.Name()):
            for child in node.iter_child_nodes(exclude=("node",)):
                yield from _unguarded(child, known)
        case nodes.And() | nodes.Or():
            yield from _unguarded(node.left, known)
            reached_when = isinstance(node, nodes.And)
            yield from _unguarded(node.right, known | _defined(node.left, reached_when))
        case nodes.CondExpr():
            yield from _unguarded(node.test, known)
            yield from _unguarded(node.expr1, known | _defined(node.test, True))
            if node.expr2:
                yield from _unguarded(node.expr2, known | _defined(node.test, False))
        case nodes.If():
            for branch in (node, *node.elif_):
                yield from _unguarded(branch.test, known)
                for child in branch.body:
                    yield from _unguarded(child, known | _defined(branch.test, True))
                known |= _defined(branch.test, False)
            for child in node.else_:
                yield from _unguarded(child, known)
        case _:
            for child in node.iter_child_nodes():
                yield from _unguarded(child, known)
                if isinstance(child, nodes.Assign) and isinstance(child.target, nodes.Name):
                    known |= {child.target.name}


def _defined(test: nodes.Node, outcome: bool) -> frozenset[str]:
    """Return the names that must be defined for `test` to have this outcome."""
    match test:
        case nodes.Test(name="defined" | "undefined", node=nodes.Name(name=name)):
            return frozenset([name] if outcome == (test.name == "defined") else [])
        case nodes.Filter(name="default" | "d", node=nodes.Name(name=name)) if outcome:
            return frozenset([name])
        case nodes.Not():
            return _defined(test.node, not outcome)
        case nodes.And() | nodes.Or() if outcome == isinstance(test, nodes.And):
            return _defined(test.left, outcome) | _defined(test.right, outcome)
    return frozenset()
