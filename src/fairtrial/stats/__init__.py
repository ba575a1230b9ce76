"""Pure statistics on plain numbers, a module per method. See docs/reference/statistics.md."""
