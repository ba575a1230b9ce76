"""Make a trial of a logged trace: its case, variant, repeat and status."""

import re
from typing import Any

from fairtrial.clients.settings import Prices
from fairtrial.core.case import DEFAULT_VARIANT, Case, Trial
from fairtrial.core.jsontext import as_text, fingerprint
from fairtrial.core.trace import Failure, Status, Trace, TraceBuilder
from fairtrial.logs.values import check_usage

_TIMEOUT = re.compile(r"time[d ]*_?out|deadline.?exceeded", re.IGNORECASE)


def failure_from(message: str, *, recovered: bool = False) -> Failure:
    """Return the failure for a logged error message, as a timeout if the message says so."""
    timed_out = _TIMEOUT.search(message)
    return Failure(kind="timeout" if timed_out else "error", message=message, recovered=recovered)


def status_of(builder: TraceBuilder) -> Status:
    """Return the trace's status, which is `ok` unless a failure was not recovered from."""
    kinds = [failure.kind for failure in builder.failures if not failure.recovered]
    return "ok" if not kinds else "timeout" if kinds[0] == "timeout" else "failed"


def priced(trace: Trace, price: Prices | None = None) -> Trace:
    """Return a logged trace with the cost of each call whose model or `price` is known."""
    if "model_call" not in trace.captured:
        return trace
    from fairtrial.clients.prices import with_costs

    steps = trace.steps
    if price is not None:  # It also takes the place of the price that a recording was made with.
        own = {"price_is_final": False}
        steps = tuple(s.model_copy(update=own) if s.kind == "model_call" else s for s in steps)
    return trace.model_copy(update={"steps": tuple(with_costs(steps, price))})


def at_price(trial: Trial, price: Prices | None) -> Trial:
    """Return a logged trial with its calls at the user's own `price`, if there is one."""
    return trial.model_copy(update={"trace": priced(trial.trace, price)}) if price else trial


def logged_trial(
    trace: Trace,
    place: str,
    *,
    case_id: Any = None,
    variant: Any = None,
    repeat: Any = None,
    **case: Any,
) -> Trial:
    """Return a logged trace as a trial. With no id, the case is named by a hash of its input."""
    for call in trace.model_calls:
        check_usage(call.usage)
    trace = priced(trace)
    if case.get("input") is None:
        case["input"] = next((message.text for message in trace.user_messages), None)
    name = as_text(case_id) or fingerprint(case["input"] or trace.to_json())
    if repeat is not None and (float(repeat) < 0 or float(repeat) % 1):
        raise ValueError(f"the trial number {repeat} is not a whole number from 0")
    models = (call.model for call in trace.model_calls if call.model and call.agent is None)
    return Trial(
        case=Case(id=name, place=place, **case),
        variant=as_text(variant) or next(models, DEFAULT_VARIANT),
        repeat=int(float(repeat or 0)),
        trace=trace,
    )
