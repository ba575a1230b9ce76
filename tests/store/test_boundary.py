"""Only the store holds SQL or touches a database connection."""

import ast
import re
from pathlib import Path

import pytest

import fairtrial

SOURCE = Path(fairtrial.__file__).parent
# It sorts a log's records in a scratch database of its own.
EXEMPT = {SOURCE / "logs" / "groups.py"}
SQL = re.compile(
    r"\b(SELECT .+ FROM|(INSERT|REPLACE) (OR \w+ )?INTO|UPDATE \S+ SET|DELETE FROM|CREATE TABLE)\b"
)


def database_uses(source):
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Attribute(attr="db") | ast.alias(name="sqlite3"):
                yield node.lineno
            case ast.ImportFrom(module="sqlite3"):
                yield node.lineno
            case ast.Constant(value=str(text)) if SQL.search(text):
                yield node.lineno


@pytest.mark.parametrize(
    "source", ["run.db", "import sqlite3", "from sqlite3 import connect", "'DELETE FROM runs'"]
)
def test_each_kind_of_use_is_noticed(source):
    assert list(database_uses(source)) == [1]


def test_no_module_outside_the_store_uses_the_database():
    outside = set(SOURCE.rglob("*.py")) - set((SOURCE / "store").rglob("*.py")) - EXEMPT
    uses = [
        f"{path.relative_to(SOURCE)}:{line}"
        for path in sorted(outside)
        for line in database_uses(path.read_text(encoding="utf-8"))
    ]
    assert uses == []


def test_every_insert_into_trials_names_its_columns():
    store = "".join(path.read_text(encoding="utf-8") for path in (SOURCE / "store").glob("*.py"))
    assert set(re.findall(r"INTO (?:\w+\.)?trials\b\W*?([(\w])", store)) == {"("}
