"""The addresses of the views. Names that users chose go in the query, where any text is safe."""

from typing import Any
from urllib.parse import urlencode

from fairtrial.store.rows import Slot
from fairtrial.store.stored_run import StoredRun


def link(path: str, /, **query: Any) -> str:
    given = {name: value for name, value in query.items() if value not in (None, "")}
    return f"{path}?{urlencode(given, safe=':', errors='replace')}" if given else path


def run_link(run: StoredRun, view: str = "", /, **query: Any) -> str:
    return link(f"/runs/{run.id}/{view}".removesuffix("/"), **query)


def trial_link(run: StoredRun, slot: Slot, /, **query: Any) -> str:
    variant = slot.variant if len(run.record.variants) > 1 else None
    which = {"variant": variant, "repeat": slot.repeat or None}
    return run_link(run, f"trials/{slot.position}", **which, **query)
