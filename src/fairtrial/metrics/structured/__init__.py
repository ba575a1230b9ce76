"""Metrics of structured output."""

from fairtrial.metrics.structured.grading import fields

__all__ = ["fields"]
