"""Read agents' logs as trials. The format is told by content, and memory stays flat."""

from fairtrial.logs.reader import LogSource, Unreadable, read_logs

__all__ = ["LogSource", "Unreadable", "read_logs"]
