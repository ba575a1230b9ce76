"""Capture the calls of a live application as traces."""
