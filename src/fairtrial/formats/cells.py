"""Read one value of a row as what its role needs: text, a list or an object."""

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from typing import Any

from fairtrial.core.errors import InputError
from fairtrial.formats.jsonstream import WrittenFloat, parse_json
from fairtrial.formats.text import MAX_DEPTH, too_deep
from fairtrial.formats.yaml import BooleanText, NumberText

# Not `[1] Smith, 2020` or `[see above]`, which are prose.
_WRITTEN_LIST = re.compile(
    r"""\s*(\[\s*((["'{]|np\.\w+\(|array\().*|[-\d.,\s]*)\]|array\(\[.*\))\s*""", re.DOTALL
)
_PYTHON_TOKEN = re.compile(
    r"""[ub]?(?:'(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+")|[^][\s'"{}(),:=]+|\S""", re.DOTALL
)
_NUMPY_CALL = re.compile(r"array|list|np\.\w+")


def is_blank(value: Any) -> bool:
    """Return whether a value is `None`, white space, or the NaN that pandas writes for a gap."""
    if isinstance(value, str):
        return not value or value.isspace()
    return value is None or (isinstance(value, float) and value != value)


def as_written(value: Any) -> Any:
    """Return a number or a boolean as the file's text, and a list or an object as data."""
    if type(value) is str or value is None:
        return value
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, WrittenFloat):
        return value.text
    if isinstance(value, str | int | float):
        return None if value != value else str(value)
    return as_data(value, numbers=True)


def as_data(value: Any, depth: int = 0, *, numbers: bool = False) -> Any:
    """Convert a value to JSON data. YAML's `9.90` stays as written, or with `numbers` is 9.9."""
    if depth > MAX_DEPTH:
        raise too_deep()
    if isinstance(value, dict):
        return {
            key: item if type(item) is str else as_data(item, depth + 1, numbers=numbers)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [
            item if type(item) is str else as_data(item, depth + 1, numbers=numbers)
            for item in value
        ]
    if numbers and isinstance(value, NumberText):
        return value.number()
    if isinstance(value, BooleanText):
        return value.lower() == "true"
    return float(value) if isinstance(value, WrittenFloat) else value


def as_label(value: Any, role: str) -> str | None:
    """Return an id, a group or a tag as trimmed text, or `None` if the value is blank."""
    if type(value) is str:
        return value.strip() or None
    text = as_written(value)
    if isinstance(text, dict | list):
        raise InputError(f"the {role} must be text or a number. Write it as one value.")
    return None if text is None else str(text).strip() or None


def looks_like_list(text: str) -> bool:
    return bool(_WRITTEN_LIST.fullmatch(text))


def written_list(value: Any, column: str) -> Any:
    """Return the list that a cell holds, or else the value unchanged."""
    if isinstance(value, str) and looks_like_list(value):
        return parsed_cell(value, column)
    return value


def parsed_cell(text: str, column: str) -> Any:
    """Return the JSON in a cell, or the list, dict or NumPy array that pandas wrote there."""
    try:
        return parse_json(text)
    except InputError as error:
        problem = f'in "{column}", {error.problem}'
    tokens = _PYTHON_TOKEN.findall(text)
    if "..." in tokens:
        raise InputError(
            f'in "{column}", NumPy left out the middle of this list and wrote "...". '
            "Export the table again with `to_json` or `to_parquet`."
        )
    # With double quotes alone it was meant as JSON, and the message for that is the right one.
    if "'" in text or '"' not in text:
        with suppress(ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
            tree = ast.parse(" ".join(_with_commas(tokens)), mode="eval")
            return ast.literal_eval(_WithoutNumpy().visit(tree))
    raise InputError(problem)


def _with_commas(tokens: list[str]) -> Iterator[str]:
    """Put in the commas that NumPy leaves out. Python would join `'a' 'b'` into one text."""
    if len(tokens) > 1 and tokens[0] not in ("[", "{", "(", "array"):
        raise ValueError("several values, and no list around them")
    for before, token in pairwise(["[", *tokens]):
        if before not in "[{(,:=" and token not in "]})(,:=":
            yield ","
        yield "None" if token == "nan" else token


class _WithoutNumpy(ast.NodeTransformer):
    """Replaces `array([...], dtype=object)` and `np.str_('a')` with the value inside."""

    def visit_Call(self, node: ast.Call) -> Any:
        if len(node.args) == 1 and _NUMPY_CALL.fullmatch(ast.unparse(node.func)):
            return self.visit(node.args[0])
        return node


def split_cell(value: Any, separator: str) -> Any:
    """Split a cell into trimmed parts, and drop the empty parts."""
    text = as_written(value)
    if not isinstance(text, str):
        return value
    return [part.strip() for part in text.split(separator) if part.strip()]
