"""Decide which column of a row plays which part in its case."""

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fairtrial.core.errors import InputError, did_you_mean
from fairtrial.formats.jsonstream import parse_json
from fairtrial.formats.row import OTHER_ROLE_OF, ROLE_NAMES, ROLE_OF, Row, plain
from fairtrial.formats.text import Notice

MISSING: Any = object()

_OUTPUTS = frozenset({"answer", "contexts", "retrieved"})


@dataclass(frozen=True)
class Layout:
    """How to read every row that has one set of keys."""

    columns: dict[str, str]
    """Each role or field, and the column that it is read from."""
    paths: dict[str, str]
    """Each role or field that is read from inside a column, and its dotted path."""
    notices: tuple[str, ...]
    answer_is_reference: bool | None
    """None where the row has no `answer` to decide about."""
    others: dict[str, str]
    """Each role that is read from a column with Ragas' or DeepEval's name, and that column."""
    copied: tuple[str, ...]
    """Those of the `others` whose column is also a field under its own name."""
    unused: tuple[str, ...]


def with_roles(fields: Mapping[str, str], notice: Notice) -> dict[str, str]:
    """Return `fields` with each role's standard name: `Input` or `question` becomes `input`."""
    named: dict[str, str] = {}
    for key, column in fields.items():
        role = "input" if plain(key) == "question" else plain(key)
        if role in ROLE_NAMES and role in named:
            raise InputError(f"`fields:` names the {role} twice. Remove one.")
        named[role if role in ROLE_NAMES else key] = column
        near = difflib.get_close_matches(role, ROLE_OF, n=1, cutoff=0.8)
        if near and role not in ROLE_NAMES and ROLE_OF[near[0]] not in fields:
            notice(
                f'in `fields:`, "{key}" is an ordinary field. Did you mean "{ROLE_OF[near[0]]}"?'
            )
    return named


def lay_out(keys: Sequence[str], fields: Mapping[str, str], *, has_target: bool) -> Layout:
    """Work out the layout of rows with these keys. `fields` overrides the usual names."""
    columns, paths, notices = {}, {}, []
    for role, name in fields.items():
        if (key := _matching_key(keys, name)) is None:
            paths[role] = name
        else:
            columns[role] = key

    free = [key for key in keys if key not in columns.values()]
    usual: dict[str, list[str]] = {}
    for key in free:
        if (usual_role := ROLE_OF.get(plain(key))) and usual_role not in fields:
            usual.setdefault(usual_role, []).append(key)
    for role, rivals in usual.items():
        if len(rivals) > 1 and role not in rivals:
            raise InputError(f"{_either(rivals, role)}. {_fix(role, rivals[0])}")
        columns[role] = role if role in rivals else rivals[0]
        free.remove(columns[role])
        if len(rivals) > 1:
            notices.append(f'{_either(rivals, role)}; "{role}" was used. {_fix(role, rivals[0])}')

    unused = []
    for key in free:
        # The name is taken, or metrics would read it as the target's output.
        if key in fields or ROLE_OF.get(plain(key)) == "answer":
            unused.append(key)
        else:
            columns[key] = key

    others = _other_tools_columns(columns, paths, notices, has_target=has_target)
    # Prompts and metrics may read these columns by name, so they stay fields. A file of another
    # tool's results is read for its roles alone, so that a case does not change with its answer.
    is_results = "answer" in others
    if is_results:
        columns = {name: key for name, key in columns.items() if name not in others.values()}
    columns |= others

    answer_is_reference = None
    if has_target and ("answer" in columns or "answer" in paths):
        source = columns if "answer" in columns else paths
        answer = source.pop("answer")
        has_reference = "reference" in columns or "reference" in paths
        answer_is_reference = not has_reference and OTHER_ROLE_OF.get(plain(answer)) != "answer"
        if answer_is_reference:
            source["reference"] = answer
        else:
            unused.append(answer)
        # Ragas 0.1 keeps what was retrieved for `answer` in `contexts`, beside `ground_truth`.
        if "reference" in others and "contexts" in columns and "contexts" not in fields:
            unused.append(columns.pop("contexts"))
    entered = {plain(path.partition(".")[0]) for path in paths.values()}
    notices += [
        f'the column "{key}" is not used. To keep it, give it a new name under `fields:`.'
        for key in unused
        if plain(key) not in entered
    ]
    copied = () if is_results else tuple(others)
    return Layout(
        columns, paths, tuple(notices), answer_is_reference, others, copied, tuple(unused)
    )


def _other_tools_columns(
    columns: Mapping[str, str], paths: Mapping[str, str], notices: list[str], *, has_target: bool
) -> dict[str, str]:
    """Find a Ragas or DeepEval column for each role that is still open.

    A target gives its own answer and contexts, so with one the stored outputs play no role.
    """
    taken = {*columns, *paths, *(_OUTPUTS if has_target else ())}
    if taken & {"turns", "goal"}:
        taken.add("input")
    rivals: dict[str, list[str]] = {}
    for name, key in columns.items():
        if name == key and (role := OTHER_ROLE_OF.get(plain(key))) and role not in taken:
            rivals.setdefault(role, []).append(key)
    for role, keys in rivals.items():
        if len(keys) > 1:
            notices.append(f'{_either(keys, role)}; "{keys[0]}" was used. {_fix(role, keys[1])}')
    return {role: keys[0] for role, keys in rivals.items()}


def find(value: Any, path: str) -> Any:
    """Return the value under a column's name or dotted path, or `MISSING`. Keys may hold dots."""
    if isinstance(value, str) and value.startswith(("{", "[")):
        try:
            value = parse_json(value)
        except InputError:
            return MISSING
    end = len(path)
    while end > 0:
        inner = _child(value, path[:end])
        if inner is not MISSING:
            found = inner if end == len(path) else find(inner, path[end + 1 :])
            if found is not MISSING:
                return found
        end = path.rfind(".", 0, end)
    return MISSING


def no_such_column(name: str, option: str, row: Row) -> InputError:
    """Return the error for a column that an option names and no row has. `row` is the first row."""
    choices = list(row.data)
    for _ in range(name.count(".")):
        choices += [
            f"{path}.{key}"
            for path in choices
            if isinstance(inner := find(row.data, path), dict)
            for key in inner
        ]
    listed = ", ".join(f'"{key}"' for key in list(row.data)[:20])
    return InputError(
        f'there is no column "{name}", which `{option}:` names.{did_you_mean(name, choices)} '
        f"The columns are {listed}.",
        row.place,
    )


def _child(value: Any, name: str) -> Any:
    if isinstance(value, dict):
        key = name if name in value else _matching_key(list(value), name)
        return MISSING if key is None else value[key]
    if isinstance(value, list) and name.removeprefix("-").isdecimal():
        return value[int(name)] if -len(value) <= int(name) < len(value) else MISSING
    return MISSING


def _matching_key(keys: Sequence[str], name: str) -> str | None:
    if name in keys:
        return name
    similar = [key for key in keys if plain(str(key)) == plain(name)]
    return similar[0] if len(similar) == 1 else None


def _either(rivals: list[str], role: str) -> str:
    return " and ".join(f'"{key}"' for key in rivals) + f" could each be the {role}"


def _fix(role: str, column: str) -> str:
    return f"Say which, as in `fields: {{{role}: {column}}}`."
