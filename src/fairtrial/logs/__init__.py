"""Read agents' logs as trials. The format is told by content, and memory stays flat."""
