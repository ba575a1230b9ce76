"""Cache the replies, and record the cost, of model calls that belong to no run."""

from collections.abc import Sequence
from contextlib import nullcontext

from fairtrial.core.usage import Replies, Spending, Usage
from fairtrial.store.database import transaction, translate_store_errors
from fairtrial.store.rows import write_replies, write_spending
from fairtrial.store.store import Store

# Runs' keys start at 1. Under this key, the `payee` of a row of `spending` is the calls' purpose.
_NO_RUN = 0


class StoredReplies:
    """A `ReplyCache` that commits each reply at once, with its cost under a named purpose."""

    def __init__(self, store: Store, purpose: str) -> None:
        self._store = store
        self._purpose = purpose

    def looking_up(self, keys: Sequence[str]) -> nullcontext[Replies]:
        query = "SELECT key, body FROM replies WHERE key = ?"
        rows = (row for key in keys for row in self._store.db.execute(query, (key,)))
        return nullcontext(dict(rows))

    async def put(self, replies: Replies, spent: Usage) -> None:
        db, spending = self._store.db, Spending()
        spending.add(spent)
        with translate_store_errors(self._store.path), transaction(db):
            write_replies(db, replies)
            write_spending(db, _NO_RUN, self._purpose, spending)

    def get(self, key: str) -> str | None:
        with self.looking_up([key]) as found:
            return found.get(key)

    def note(self, key: str, text: str) -> None:
        """Keep a text that no call was paid for, such as the reason why a question was given up."""
        with translate_store_errors(self._store.path), transaction(self._store.db):
            write_replies(self._store.db, {key: text})


def spending_outside_runs(store: Store) -> dict[str, Spending]:
    """Return what the calls outside runs have cost, by purpose."""
    rows = store.db.execute("SELECT * FROM spending WHERE run = ?", (_NO_RUN,))
    return {purpose: Spending(*counts) for _, purpose, *counts in rows}
