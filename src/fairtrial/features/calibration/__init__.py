"""Measure judges against labels, from stored runs or from recorded verdicts."""
