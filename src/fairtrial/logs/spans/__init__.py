"""Logs of spans: a module for each exporter's shape, and for each convention of attributes."""

from fairtrial.logs.spans.exports import holds_spans, raw_spans, read_span
from fairtrial.logs.spans.steps import span_trial

__all__ = ["holds_spans", "raw_spans", "read_span", "span_trial"]
