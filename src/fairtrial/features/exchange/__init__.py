"""Runs to and from other formats and platforms."""
