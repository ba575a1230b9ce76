"""Settle a run's gates, at its end or as soon as that can be done."""
