"""Rows, which are a file's records before their columns have roles, and the roles' names."""

from typing import Any, NamedTuple


class ErrorText(str):
    """What a workbook shows in place of a value that it could not work out, such as `#N/A`."""

    __slots__ = ()


class Row(NamedTuple):
    """One record. `place` is `file:line`.

    `from_table` says that an empty text is a blank cell, and `from_yaml` that a number may be
    text which was left unquoted.
    """

    place: str
    data: dict[str, Any]
    from_table: bool = False
    from_yaml: bool = False


ROLE_NAMES = {
    "id": ("id",),
    "input": ("input", "question", "prompt", "query"),
    "reference": ("reference", "ideal", "expected", "target"),
    "answer": ("answer",),
    "turns": ("turns",),
    "files": ("files",),
    "metrics": ("metrics",),
    "group": ("group",),
    "tags": ("tags",),
    "metadata": ("metadata",),
    # These two stay among the case's fields, but are known in any letter case.
    "contexts": ("contexts",),
    "setup_context": ("setup_context",),
}
ROLE_OF = {name: role for role, names in ROLE_NAMES.items() for name in names}
# What Ragas and DeepEval call them. Such a column plays a role only if no other column does.
OTHER_NAMES = {
    "input": ("user_input",),
    "reference": (
        *("ground_truth", "ground_truths"),
        *("expected_output", "expectedoutput", "expected_answer"),
    ),
    "gold": ("reference_context_ids",),
    "answer": ("response", "actual_output", "actualoutput"),
    "contexts": ("retrieved_contexts", "retrieval_context", "retrievalcontext"),
    "retrieved": ("retrieved_context_ids",),
}
OTHER_ROLE_OF = {name: role for role, names in OTHER_NAMES.items() for name in names}
USUAL_NAMES = frozenset({*ROLE_OF, *OTHER_ROLE_OF})


def is_frame(value: Any) -> bool:
    """Return whether a value is a data frame of pandas or Polars, without importing either."""
    return any(kind.__name__ == "DataFrame" for kind in type(value).__mro__) and (
        hasattr(type(value), "iloc") or hasattr(type(value), "iter_rows")
    )


def plain(name: str) -> str:
    """Normalise the letter case and spacing of a column's name."""
    return " ".join(name.split()).casefold()
