"""The column names that mean something in a case file."""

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
USUAL_NAMES = frozenset(ROLE_OF)


def plain(name: str) -> str:
    """A column's name without the differences that people do not mean: case and spacing."""
    return " ".join(name.split()).casefold()
