"""Pure statistics on plain numbers, a module per method. See docs/statistics.md."""
