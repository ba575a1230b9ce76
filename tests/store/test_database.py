import sqlite3
from contextlib import closing

import pytest

from fairtrial import evaluate, load_run
from fairtrial.core.errors import StoreError
from fairtrial.store.runs import Store


def execute(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        return db.execute(statement).fetchall()


def test_a_new_store_keeps_a_write_ahead_log(project):
    assert execute(evaluate(["a"], str).store, "PRAGMA journal_mode") == [("wal",)]


def test_the_environment_can_name_the_store(project, monkeypatch):
    monkeypatch.setenv("FAIRTRIAL_STORE", "other/place.db")

    assert evaluate(["a"], str).store == project / "other/place.db"
    assert [path.name for path in (project / "other").iterdir()] == ["place.db"]


def test_a_newer_format_is_refused(project):
    execute(evaluate(["a"], str).store, "PRAGMA user_version = 999")

    with pytest.raises(StoreError, match="a newer Fairtrial"):
        load_run()


@pytest.mark.parametrize("is_database", [True, False])
def test_another_programs_file_is_refused_and_left_alone(project, is_database):
    path = project / "theirs.db"
    if is_database:
        execute(path, "CREATE TABLE customers (name)")
    else:
        path.write_text("a letter, and not a database " * 20)
    before = path.read_bytes()

    with pytest.raises(StoreError, match="Name another with --store"):
        evaluate(["a"], str, store=path)
    assert path.read_bytes() == before


def test_an_older_store_is_migrated_whole_or_not_at_all(project, monkeypatch):
    folder = project / "migrations"
    folder.mkdir()
    monkeypatch.setattr("fairtrial.store.database._MIGRATIONS", folder)
    (folder / "001.sql").write_text("CREATE TABLE t (a);\nINSERT INTO t VALUES (1);\n")
    Store("s.db", create=True).db.close()

    (folder / "002.sql").write_text("UPDATE t SET a = 2;\nnonsense;\n")
    with pytest.raises(StoreError):
        Store("s.db")
    assert execute("s.db", "SELECT a, user_version FROM t, pragma_user_version") == [(1, 1)]

    (folder / "002.sql").write_text("UPDATE t SET a = a + 1;\n")
    Store("s.db").db.close()
    assert execute("s.db", "SELECT a, user_version FROM t, pragma_user_version") == [(2, 2)]


def test_a_locked_store_can_be_read_and_refuses_a_run_before_any_call(project, monkeypatch):
    monkeypatch.setattr("fairtrial.store.database.LOCK_WAIT_SECONDS", 0.1)
    first, calls = evaluate(["a"], str), []

    with closing(sqlite3.connect(first.store, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        assert load_run().id == first.id
        with pytest.raises(StoreError, match="holds the store's lock"):
            evaluate(["a"], calls.append)
    assert calls == []
