"""Suites, which say what to run: cases, variants, metrics and gates."""
