"""The damaged store was written by format 6 with ACCOUNT_KEY=123456789012, PIN_TOKEN=333333333333
and BUILD_TOKEN=nightly-build-7 set.

In the run "shop" the target returned the account as a number, and a metric gave 1/3. The run
"gated" has the account in its case and `min: 0.3333333333333` in its gate.
"""

import gzip
import sqlite3
from contextlib import closing

import pytest

from fairtrial.core.trace import Trace
from fairtrial.store.database import DEFAULT_PATH
from fairtrial.store.repair import repair_store
from fairtrial.store.store import Store
from tests.support.cli import fairtrial
from tests.support.old_store import FOLDER


@pytest.fixture(autouse=True)
def damaged(project):
    DEFAULT_PATH.parent.mkdir()
    DEFAULT_PATH.write_bytes(gzip.decompress((FOLDER / "format-6-damaged.db.gz").read_bytes()))


def test_a_store_that_redaction_damaged_is_mended_on_opening():
    with closing(sqlite3.connect(DEFAULT_PATH)) as db:
        assert db.execute("SELECT sum(json_valid(body)), count(*) FROM traces").fetchone() == (0, 2)

    with Store() as store:
        gated, shop = store.runs()
        assert gated.case(0).metadata == {"account": "[redacted]"}

    first, second = fairtrial("export", shop.id, "--format", "jsonl").lines
    assert first["trace"]["output"] == {
        "answer": "ok",
        "account": "[redacted]",
        "path": "C:[redacted]",
        "rows": ["-[redacted]3.5"],
    }
    assert (first["scores"]["exact"]["value"], second["scores"]["exact"]["value"]) == (1, 0)
    assert first["scores"]["third"]["value"] == 1 / 3
    assert first["scores"]["third"]["reason"] == "one of three"
    assert fairtrial("show", shop.id, "--json").json["run"] == shop.id


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ('{"output":{"answer":"ok"},"duration_ms":0.3[redacted]4}', "ok"),
        ('{"output":{"answer":"ok"},"[redacted]":2}', "ok"),
        ('{"output":{"answer":[redacted]"}}', "unavailable"),
    ],
)
def test_what_cannot_be_mended_is_unknown(body, status):
    with Store() as store:
        store.db.execute("UPDATE traces SET body = ?", (body,))
        repair_store(store.db)
        trace = Trace.from_json(store.db.execute("SELECT body FROM traces").fetchone()[0])

    assert (trace.status, trace.duration_ms) == (status, None)
    assert trace.answer == ("ok" if status == "ok" else None)


def test_a_judges_reply_is_kept_and_an_embedding_that_lost_a_number_is_not():
    replies = {
        "json": '{"n": [redacted]}',
        "words": "It is [redacted].",
        "vector": "[0.[redacted]]",
    }
    with Store() as store:
        store.db.executemany("INSERT INTO replies VALUES (?, 0, ?)", replies.items())
        repair_store(store.db)
        kept = store.find().cached_replies(replies)

    assert kept == {"json": '{"n": "[redacted]"}', "words": "It is [redacted]."}
