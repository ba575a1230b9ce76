"""The criteria that code measures, each against the best of the variants that finished."""

from collections.abc import Callable, Sequence

from fairtrial.core.trace import Trace

# Nobody notices a difference below this, and a ratio of two such times is only noise.
_INSTANT_MS = 100.0


def _tokens(trace: Trace) -> float | None:
    usage = trace.usage
    if usage.input_tokens is None or usage.output_tokens is None:
        return None
    return usage.input_tokens + usage.output_tokens or None  # No answer is made of no tokens.


def _iterations(trace: Trace) -> float | None:
    counts = [call.calls for call in trace.model_calls]
    return None if None in counts else sum(filter(None, counts)) or None


def _time(trace: Trace) -> float | None:
    return None if trace.duration_ms is None else max(trace.duration_ms, _INSTANT_MS)


MEASURES: dict[str, Callable[[Trace], float | None]] = {
    "token_usage": _tokens,
    "iterations": _iterations,
    "response_time": _time,
}


def measured(criterion: str, own: Trace | None, finished: Sequence[Trace]) -> float | None:
    """The least that any of the finished spent, over what `own` did; 0 if it did not finish.

    If one of them is unknown it is `None` for all, so that all are weighed on the same criteria.
    """
    measure = MEASURES[criterion]
    amounts = [measure(trace) for trace in finished]
    if None in amounts:
        return None
    spent = own and measure(own)
    return min(filter(None, amounts)) / spent if spent else 0.0
