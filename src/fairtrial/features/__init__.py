"""Optional features, one folder each. They plug in through `core/hooks.py`."""
