"""Rank a run's variants, and say which to use."""
