"""Read agents' logs as trials. The format is told by content, and memory stays flat."""

from fairtrial.formats.logs.files import Unreadable, read_logs
from fairtrial.formats.logs.source import LogSource

__all__ = ["LogSource", "Unreadable", "read_logs"]
