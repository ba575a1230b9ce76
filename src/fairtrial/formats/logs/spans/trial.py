"""Make a trial of the spans of one trace."""

from collections.abc import Sequence
from typing import Any

from fairtrial.core.builder import TraceBuilder
from fairtrial.core.trial import Trial
from fairtrial.formats.logs.span import Span
from fairtrial.formats.logs.spans.steps import add_spans
from fairtrial.formats.logs.trials import logged_trial, status_of
from fairtrial.formats.logs.values import first_of

_OPERATION_KEYS = ("gen_ai.operation.name", "llm.request.type", "openinference.span.kind")


def span_trial(spans: Sequence[Span], place: str, answer: Any = None) -> Trial | None:
    """The trial of one trace's spans; `None` if none of them is about a model or a tool."""
    builder = TraceBuilder()
    documents = add_spans(builder, spans)
    if not builder.steps and not documents and all(map(_is_plain, spans)):
        return None
    if not any(step.kind == "message" for step in builder.steps):
        builder.captured.discard("message")

    start, end = min(span.start_ns for span in spans), max(span.end_ns for span in spans)
    output = {"answer": answer, "contexts": documents or None}
    trace = builder.build(
        status_of(builder),
        output={key: value for key, value in output.items() if value is not None},
        started_at=start / 1e9 or None,
        duration_ms=(end - start) / 1e6 if start and end else None,
        metadata={"spans": len({span.span_id for span in spans})},
    )
    # The name that was asked for, since a failed call has no other.
    in_order = sorted(spans, key=lambda span: (span.start_ns, span.span_id))
    variant = next(filter(None, map(_requested_model, in_order)), None)
    return logged_trial(trace, place, case_id=spans[0].trace_id, variant=variant)


def _requested_model(span: Span) -> Any:
    if "embedding" in str(first_of(span.attributes, *_OPERATION_KEYS)).lower():
        return None
    return first_of(span.attributes, "gen_ai.request.model", "llm.model_name")


def _is_plain(span: Span) -> bool:
    return not any(key.startswith(("gen_ai.", "llm.")) for key in span.attributes)
