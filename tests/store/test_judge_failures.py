"""Whether a judge failed is a field of its score, whatever the reason says."""

import gzip
import sqlite3
from contextlib import closing

import pytest

from fairtrial import evaluate
from fairtrial.core.errors import JudgeError, Unavailable
from fairtrial.core.score import Score
from fairtrial.store.database import DEFAULT_PATH
from fairtrial.store.store import Store
from fairtrial.store.tallies import judge_never_replied
from tests.support.old_store import FOLDER


@pytest.mark.parametrize(
    ("error", "expected"),
    [(JudgeError("its reply is empty"), True), (Unavailable("the judges' table is down"), False)],
)
def test_the_type_of_the_error_decides(project, error, expected):
    def graded(item):
        raise error

    evaluate(cases=[{"input": "1 + 1", "answer": "2"}], metrics=[graded])

    with Store() as store:
        assert judge_never_replied(store.find(), "graded") is expected


@pytest.mark.parametrize(
    ("reason", "expected"), [("the judge gave no reply", True), ("KeyError: 'gold'", False)]
)
def test_an_older_stores_reasons_become_the_field(project, reason, expected):
    DEFAULT_PATH.parent.mkdir()
    DEFAULT_PATH.write_bytes(gzip.decompress((FOLDER / "format-6-damaged.db.gz").read_bytes()))
    with closing(sqlite3.connect(DEFAULT_PATH)) as db, db:
        body = Score(status="error", reason=reason).to_json()
        db.execute("UPDATE scores SET status = 'error', value = NULL, body = ?", (body,))

    with Store() as store:
        (shop,) = store.runs("shop")
        assert judge_never_replied(shop, "exact") is expected
