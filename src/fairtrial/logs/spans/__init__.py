"""Logs of spans: the exporters' shapes, the conventions of attributes, and the steps they give."""

from fairtrial.logs.spans.exports import holds_spans, raw_spans, read_span
from fairtrial.logs.spans.steps import span_trial

__all__ = ["holds_spans", "raw_spans", "read_span", "span_trial"]
