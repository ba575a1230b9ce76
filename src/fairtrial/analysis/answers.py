"""Find what a side was asked and what it answered, to show beside a case that got worse."""

from contextlib import suppress

from fairtrial.analysis.sides import Side
from fairtrial.core.case import last_said
from fairtrial.core.errors import InputError
from fairtrial.core.jsontext import as_text
from fairtrial.store.run import StoredRun
from fairtrial.store.runs import Store
from fairtrial.store.tallies import position_of, worst_trace

_LONGEST = 1000


def answer_of(side: Side, metric: str, case_id: str, position: int) -> str | None:
    """The answer of the case's worst repeat, cut short; `None` if the store does not have it."""
    if isinstance(side.source, StoredRun):
        return _answer_in(side.source, side.variant, metric, position)
    if side.store is None:
        return None
    with suppress(InputError), Store(side.store) as store:  # The run may be gone, or elsewhere.
        run = store.find(side.source.record.run)
        if (place := position_of(run, case_id)) is not None:
            return _answer_in(run, side.variant, metric, place)
    return None


def input_of(side: Side, position: int) -> str | None:
    """What the case asked, cut short; of a chat, its last message."""
    if not isinstance(side.source, StoredRun):
        return None
    asked = last_said(side.source.case(position).input)
    return None if asked is None else _cut(as_text(asked))


def _answer_in(run: StoredRun, variant: str, metric: str, position: int) -> str | None:
    if (trace_id := worst_trace(run, variant, metric, position)) is None:
        return None
    trace = run.trace(trace_id)
    text = as_text(trace.answer)
    if not text and trace.status != "ok" and trace.failures:
        text = f"({trace.status}: {trace.failures[-1].message})"
    return _cut(text)


def _cut(text: str) -> str:
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST - 1]}…"
