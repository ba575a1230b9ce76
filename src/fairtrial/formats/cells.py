"""Read one value of a row as what its role needs: text, a list or an object."""

import ast
import re
from typing import Any

from fairtrial.core.errors import InputError
from fairtrial.formats.jsonstream import WrittenFloat, parse_json
from fairtrial.formats.limits import MAX_DEPTH, too_deep
from fairtrial.formats.yamlvalues import BooleanText, NumberText

# Not `[1] Smith, 2020` or `[see above]`, which are prose.
_WRITTEN_LIST = re.compile(r"""\s*\[\s*(["'{].*|[-\d.,\s]*)\]\s*""", re.DOTALL)
_PYTHON_NEIGHBOURS = re.compile(r"""['"]\s+['"]""")


def is_blank(value: Any) -> bool:
    """Nothing, white space, or the NaN that pandas writes for a missing value."""
    if isinstance(value, str):
        return not value or value.isspace()
    return value is None or (isinstance(value, float) and value != value)


def as_written(value: Any) -> Any:
    """A number or a boolean as the text that the file has; a list or an object as data."""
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
    """A value as plain JSON data. YAML's `9.90` stays as written, or with `numbers` is 9.9."""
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
    """An id, a group or a tag: text without space around it, or None if blank."""
    if type(value) is str:
        return value.strip() or None
    text = as_written(value)
    if isinstance(text, dict | list):
        raise InputError(f"the {role} must be text or a number. Write it as one value.")
    return None if text is None else str(text).strip() or None


def looks_like_list(text: str) -> bool:
    return bool(_WRITTEN_LIST.fullmatch(text))


def written_list(value: Any, column: str) -> Any:
    """The list, if the value is a cell that holds one; otherwise the value."""
    if isinstance(value, str) and looks_like_list(value):
        return parsed_cell(value, column)
    return value


def parsed_cell(text: str, column: str) -> Any:
    """The JSON in a cell, or the Python list or dict that pandas writes there."""
    try:
        return parse_json(text)
    except InputError as error:
        problem = f'in "{column}", {error.problem}'
    try:
        # numpy prints no commas, and Python would join `'a' 'b'` into one text.
        if "'" in text and not _PYTHON_NEIGHBOURS.search(text):
            return ast.literal_eval(text.strip())
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        pass
    raise InputError(problem)


def split_cell(value: Any, separator: str) -> Any:
    """The parts of a cell, without space around them or empty ones."""
    text = as_written(value)
    if not isinstance(text, str):
        return value
    return [part.strip() for part in text.split(separator) if part.strip()]
